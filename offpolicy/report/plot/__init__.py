"""Plots of results. Each takes a result or its table, and returns a matplotlib figure.

A figure shows itself in Jupyter, and is unknown to pyplot. To draw on axes of your own, pass
`ax`: one, or one for each panel.
"""

from offpolicy.report.plot.series import history
from offpolicy.report.plot.trust import ess_by_step, weights

__all__ = ["ess_by_step", "history", "weights"]
