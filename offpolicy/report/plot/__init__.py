"""Plots of results. Each takes a result or its table, and returns a matplotlib figure.

A figure shows itself in Jupyter, and is unknown to pyplot. To draw on axes of your own, pass
`ax`: one, or one for each panel.
"""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from offpolicy.errors import OptionError
from offpolicy.report.plot.intervals import estimates, lifts, segments
from offpolicy.report.plot.maps import policy_map, value_map
from offpolicy.report.plot.series import history, learning_curve
from offpolicy.report.plot.trust import ess_by_step, weights
from offpolicy.result import Result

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

_BY_TABLE: dict[str, Callable[..., Figure]] = {
    "comparisons": lifts,
    "estimates": estimates,
    "curve": learning_curve,
    "values": value_map,
    "policy": policy_map,
}


def main_plot(result: Result, **options: Any) -> Figure:
    """Draw the first of these that the result has: lifts, estimates, a curve, values, a policy."""
    tables = result.tables()
    for name, plot in _BY_TABLE.items():
        if name in tables and tables[name].height:
            return plot(result, **options)
    raise OptionError(f"A {type(result).__name__} has nothing to plot.")
