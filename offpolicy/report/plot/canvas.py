"""What all plots share: figures, panels, colours, labels and the tables that they read."""

import io
import math
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from offpolicy.errors import OptionError, counted, listed
from offpolicy.policy.kinds import LOGGED
from offpolicy.report.outcomes import visible
from offpolicy.report.wording import Terms
from offpolicy.result import Result

Plottable: TypeAlias = Result | pl.DataFrame
OwnAxes: TypeAlias = Axes | Sequence[Axes] | np.ndarray | None

MOST_PANELS, MOST_LINES = 12, 20
GREY, FAINT = "#6b7280", "#d1d5db"
PALETTE = (
    *("#0b63b0", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#6a3d9a", "#8c564b", "#9a9a00", "#e7298a"),
)
_DASHES = ("-", "--")


class Chart(Figure):
    """A figure that Jupyter shows although pyplot has never heard of it."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=180)
        return image.getvalue(), {"width": round(90 * self.get_figwidth())}


def panels(
    count: int, ax: OwnAxes, size: tuple[float, float], across: int = 3, **options: Any
) -> list[Axes]:
    """The user's axes, or those of a new figure with `count` panels of `size` inches each."""
    if ax is not None:
        own = list(np.ravel(np.array(ax, dtype=object)))
        if len(own) != count:
            raise OptionError(
                f"This plot has {counted(count, 'panel')}, and ax has {len(own)}. Match them."
            )
        return own
    if count > MOST_PANELS:
        raise OptionError(
            f"This plot would have {count:,} panels, and {MOST_PANELS} is the most. Filter the "
            "result's table, and plot that."
        )
    rows = math.ceil(count / across)
    columns = math.ceil(count / rows)
    figure = Chart(size[0] * columns, size[1] * rows)
    return [figure.add_subplot(rows, columns, 1 + place, **options) for place in range(count)]


def figure_of(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def label(text: object, longest: int = 36) -> str:
    """A user's text as a label: never read as mathematics, and cut in the middle if long."""
    words = visible(text)
    if len(words) > longest:
        words = f"{words[: longest // 2]}…{words[1 - longest // 2 :]}"
    return words.replace("$", r"\$")


def titled(axes: Axes, text: object) -> None:
    axes.set_title(label(text, 32), loc="left", fontsize="medium", fontweight="bold")


def tidy(axes: Axes, xlabel: str, ylabel: str = "") -> Axes:
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    return axes


def line_styles(names: Sequence[Any]) -> dict[Any, dict[str, Any]]:
    """A colour and a dash for each name; the logger is always grey."""
    others = [name for name in names if name != LOGGED]
    if len(others) > MOST_LINES:
        raise OptionError(
            f"This plot would have {len(others):,} lines, and {MOST_LINES} is the most. Filter "
            "the result's table, and plot that."
        )
    return {LOGGED: {"color": GREY, "linestyle": "-"}} | {
        name: {
            "color": PALETTE[place % len(PALETTE)],
            "linestyle": _DASHES[place // len(PALETTE)],
        }
        for place, name in enumerate(others)
    }


def marker_key(marker: str, color: str, *, hollow: bool = False) -> Line2D:
    face = "white" if hollow else color
    return Line2D([], [], marker=marker, markersize=5, linestyle="", color=color, mfc=face)


def legend_above(axes: Axes, entries: Sequence[tuple[Artist, object]]) -> None:
    """A legend that covers no data, in as many columns as fit. It pushes the title up."""
    texts = [label(name, 30) for _, name in entries]
    inches = axes.get_position().width * figure_of(axes).get_figwidth()
    widths = sorted((0.35 + 0.062 * len(text) for text in texts), reverse=True)
    columns = max(1, int(np.searchsorted(np.cumsum(widths), inches)))
    legend = axes.legend(
        [handle for handle, _ in entries],
        texts,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0,
        columnspacing=1,
        handlelength=1.5,
    )
    if title := axes.get_title("left"):
        pad = 4 + 72 * legend.get_window_extent().height / figure_of(axes).dpi
        axes.set_title(title, loc="left", fontsize="medium", fontweight="bold", pad=pad)


@runtime_checkable
class _Evaluated(Protocol):
    """An evaluation, whose class lies above the plots that it offers."""

    unit: str
    terms: Terms


def unit_of(result: Plottable) -> str:
    """What the result calls an episode, such as row or list. A bare table does not tell."""
    return result.unit if isinstance(result, _Evaluated) else "episode"


def measure_of(result: Plottable) -> str:
    """What follows "Value" or "Lift" on an axis, such as " per row". A bare table does not tell."""
    if not isinstance(result, _Evaluated):
        return ""
    terms = result.terms
    return f"{', as a share' * terms.is_rate} {label(terms.measure, 40)}"


def table_of(source: Plottable, name: str, *columns: str) -> pl.DataFrame:
    """A result's table of that name, or a frame that stands for it."""
    table = source.tables().get(name) if isinstance(source, Result) else source
    if not isinstance(table, pl.DataFrame):
        raise OptionError(
            f"This plot needs a result that has the table {name!r}, or that table as a Polars "
            f"frame, not a {type(source).__name__}."
        )
    if missing := [column for column in columns if column not in table]:
        raise OptionError(
            f"The {name} table lacks {listed(missing)}. Found: {listed(table.columns)}."
        )
    if table.is_empty():
        raise OptionError(f"There is nothing to plot: the {name} table has no rows.")
    return table
