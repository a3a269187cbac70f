"""How far an estimate can be trusted: intervals, comparisons and verdicts."""
