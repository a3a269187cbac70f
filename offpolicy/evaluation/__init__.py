"""An evaluation: its options, its plan, its passes over the log, and its result."""
