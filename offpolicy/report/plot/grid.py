"""Where each state of a table lies on a map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from offpolicy.arrays import Floats, Ints
from offpolicy.errors import OptionError, listed, require_choice
from offpolicy.report.outcomes import segment_name
from offpolicy.report.plot.canvas import OwnAxes, label, panels, titled

MOST_CELLS = 1_000_000
_MOST_TICKS = 12


@dataclass(frozen=True)
class Grid:
    """Panels of rows and columns.

    Attributes:
        levels: The sorted values of the state's columns: of the rows, the columns and any panels.
            Cells that are numbered row by row have none.
        shape: The number of panels, rows and columns.
        cells: Each table row's place in an array of that shape.
    """

    levels: list[pl.Series]
    shape: tuple[int, int, int]
    cells: Ints

    @classmethod
    def of(
        cls,
        table: pl.DataFrame,
        state: Sequence[str],
        shape: tuple[int, int] | None,
        beside: str | None = None,
    ) -> Self:
        """The grid of a table with one row for each state, or for each state and `beside`."""
        state = [state] if isinstance(state, str) else list(state)
        for name in state:
            require_choice("state column", name, table.columns)
        columns = [table[name] for name in state]
        grid = cls._numbered(columns, shape) if shape else cls._of_columns(columns)
        if math.prod(grid.shape) > MOST_CELLS:
            raise OptionError(f"This map would have over {MOST_CELLS:,} cells. Bin the state.")
        keys = pl.DataFrame({"cell": grid.cells, "beside": table[beside] if beside else None})
        if keys.is_duplicated().any():
            raise OptionError(
                f"Several rows fall into one cell of the map of {listed(state)}. Name the column "
                "that tells them apart too, or filter the table."
            )
        return grid

    @classmethod
    def _of_columns(cls, columns: Sequence[pl.Series]) -> Self:
        if len(columns) not in (2, 3):
            raise OptionError(
                f"A map needs a state of two or three columns, not {[c.name for c in columns]}. "
                "Choose them with state=[...], or give shape=(rows, columns) for numbered cells."
            )
        levels = [column.unique().sort(nulls_last=True) for column in columns]
        row, column, *panel = (
            (own.rank("dense") - 1).fill_null(len(known) - 1).to_numpy().astype(np.int64)
            for own, known in zip(columns, levels, strict=True)
        )
        shape = len(levels[2]) if panel else 1, len(levels[0]), len(levels[1])
        return cls(levels, shape, ((panel[0] if panel else 0) * shape[1] + row) * shape[2] + column)

    @classmethod
    def _numbered(cls, columns: Sequence[pl.Series], shape: tuple[int, int]) -> Self:
        last = math.prod(shape) - 1
        if (
            len(columns) != 1
            or not columns[0].dtype.is_integer()
            or not columns[0].is_between(0, last).all(ignore_nulls=False)
        ):
            raise OptionError(f"shape={shape} needs a state of one column, of cells 0 to {last}.")
        return cls([], (1, *shape), columns[0].to_numpy().astype(np.int64))

    @property
    def layout(self) -> dict[str, Any]:
        """How `imshow` is to lay it out: numbered cells start at the top, like text."""
        return {
            "origin": "lower" if self.levels else "upper",
            "aspect": "auto" if self.levels else "equal",
            "interpolation": "nearest",
        }

    def layers(self, values: Floats) -> Floats:
        """The rows' values in their cells, and NaN in the others."""
        layers = np.full(self.shape, np.nan)
        layers.flat[self.cells] = values
        return layers

    def panels(self, ax: OwnAxes, *, surface: bool = False) -> list[Axes]:
        count, rows, columns = self.shape
        size = (5.0 if count == 1 else 4.6), 3.9
        if not self.levels:
            inches = min(0.7, 7 / max(rows, columns))
            size = 1.2 + inches * columns, max(2.0, 0.4 + inches * rows)
        return panels(count, ax, size, projection="3d" if surface else None)

    def describe(self, axes: Axes, layer_number: int) -> None:
        """Name a panel and its axes."""
        if not self.levels:
            axes.set(xticks=[], yticks=[])
        for axis, levels in zip((axes.yaxis, axes.xaxis), self.levels, strict=False):
            most = _MOST_TICKS // 2 if axes.name == "3d" else _MOST_TICKS
            places = range(0, len(levels), math.ceil(len(levels) / most))
            names = [label(_spelled(levels, place), 18) for place in places]
            axis.set_ticks(places, names)
            axis.set_label_text(label(levels.name))
            if axis is axes.xaxis and max(map(len, names)) * len(names) > 36:
                axes.tick_params(axis="x", labelrotation=90)
        for levels in self.levels[2:]:
            titled(axes, f"{levels.name} = {_spelled(levels, layer_number)}")


def _spelled(levels: pl.Series, place: int) -> str:
    value = levels[place]
    return f"{value:g}" if isinstance(value, float) else segment_name({"": value}, [""])
