"""The result of an evaluation: its tables, and all its wording."""
