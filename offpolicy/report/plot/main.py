"""The plot that `result.plot()` stands for."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from offpolicy.errors import OptionError
from offpolicy.report.plot.intervals import estimates, lifts
from offpolicy.report.plot.maps import policy_map, value_map
from offpolicy.report.plot.series import learning_curve
from offpolicy.result import Result

_BY_TABLE: dict[str, Callable[..., Figure]] = {
    "comparisons": lifts,
    "estimates": estimates,
    "curve": learning_curve,
    "values": value_map,
    "policy": policy_map,
}


def main_plot(result: Result, **options: Any) -> Figure:
    """The first that the result has of: lifts, estimates, a learning curve, values, a policy."""
    tables = result.tables()
    for name, plot in _BY_TABLE.items():
        if name in tables and tables[name].height:
            return plot(result, **options)
    raise OptionError(f"A {type(result).__name__} has nothing to plot.")
