"""Sparse models with labelled states: from tables, logs, Gymnasium or the built-in problems."""
