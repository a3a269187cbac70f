"""Plots of results. Each takes a result or its table, and returns a matplotlib figure.

A figure shows itself in Jupyter, and is unknown to pyplot. To draw on axes of your own, pass
`ax`: one, or one for each panel.
"""

from offpolicy.report.plot.intervals import estimates, lifts, segments
from offpolicy.report.plot.main import main_plot
from offpolicy.report.plot.maps import policy_map, value_map
from offpolicy.report.plot.series import history, learning_curve
from offpolicy.report.plot.trust import ess_by_step, weights

__all__ = [
    "ess_by_step",
    "estimates",
    "history",
    "learning_curve",
    "lifts",
    "main_plot",
    "policy_map",
    "segments",
    "value_map",
    "weights",
]
