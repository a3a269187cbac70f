"""Plots of results, and the HTML report of an evaluation."""
