"""Prediction: the value of each state, or of each state and action."""
