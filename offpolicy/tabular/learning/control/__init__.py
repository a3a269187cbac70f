"""Control: a better policy, from logs or from a simulator."""
