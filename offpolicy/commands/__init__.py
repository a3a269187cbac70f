"""The public calls that put a question to a log, one in each module."""
