"""The base of the results that can draw themselves."""

from typing import TYPE_CHECKING, Any

from offpolicy.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plotted(Result):
    """A result that has a table which `main_plot` knows."""

    def plot(self, **options: Any) -> "Figure":
        """The plot that suits this result best. `offpolicy.plot` has the others."""
        from offpolicy.report.plot import main_plot

        return main_plot(self, **options)
