"""Tabular problems: models, dynamic programming, sampling and learning."""
