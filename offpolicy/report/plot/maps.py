"""Maps of values and policies over states of two or three columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, Normalize, to_rgba
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from offpolicy.errors import OptionError
from offpolicy.policy import PROBABILITY, TRAINED_ON
from offpolicy.report.plot.canvas import (
    FAINT,
    PALETTE,
    OwnAxes,
    Plottable,
    figure_of,
    label,
    legend_above,
    table_of,
)
from offpolicy.report.plot.grid import Grid

_ARROWS = {"left": "←", "up": "↑", "down": "↓", "right": "→"}
_MOST_WRITTEN, _MOST_WRITTEN_ACROSS = 64, 12
_MOST_COLORS = 20
_TIE = 1e-9


def value_map(
    result: Plottable,
    state: Sequence[str] | None = None,
    *,
    shape: tuple[int, int] | None = None,
    surface: bool = False,
    ax: OwnAxes = None,
) -> Figure:
    """The value of each state, on one colour scale. A state without a value is left blank.

    Args:
        result: A result that has `values`, or that table.
        state: The columns for the rows, the columns and the panels; by default, the state's.
        shape: Rows and columns, for a state that is one column of cells numbered row by row.
        surface: Draw the values as a height, on 3D axes.
        ax: Axes to draw on, one for each panel.
    """
    table = table_of(result, "values", "value")
    keys = table.columns[: table.columns.index("value")]
    if state is None and (getattr(result, "of", None) == "action" or "action" in keys):
        raise OptionError("These are values of actions. Plot those of states, or of one action.")
    grid = Grid.of(table, state or keys, shape)
    layers = grid.layers(table["value"].cast(pl.Float64).to_numpy())
    known = layers[np.isfinite(layers)]
    scale = Normalize(known.min(), known.max()) if known.size else Normalize(0, 1)
    axes = grid.panels(ax, surface=surface)
    digits = max(0, 2 - int(np.log10(np.abs(known).max(initial=1e-300))))
    for number, (own, layer) in enumerate(zip(axes, layers, strict=True)):
        if surface:
            _draw_surface(own, layer, scale)
        else:
            image = own.imshow(layer, cmap="viridis", norm=scale, **grid.layout)
            if _has_room(layer):
                _write(image, np.vectorize(_number)(layer, digits))
        grid.describe(own, number)
    if not surface and (ax is None or not _has_room(layers[0])):
        figure_of(axes[0]).colorbar(image, ax=axes, label="Value", shrink=0.85)
    return figure_of(axes[0])


def policy_map(
    result: Plottable,
    state: Sequence[str] | None = None,
    *,
    shape: tuple[int, int] | None = None,
    ax: OwnAxes = None,
) -> Figure:
    """The likeliest action in each state. Where several tie, the cell is grey.

    The arguments are those of `value_map`, for a result that has a `policy`, or a policy table.
    """
    table = table_of(result, "policy")
    *keys, action = (name for name in table.columns if name not in (PROBABILITY, TRAINED_ON))
    if "action" in keys:
        keys, action = [name for name in (*keys, action) if name != "action"], "action"
    grid = Grid.of(table, state or keys, shape, beside=action)
    actions, codes, words = _likeliest(table, action, grid)
    colors = [*_colors(actions), FAINT]
    shades, scale = ListedColormap(colors), Normalize(-0.5, len(colors) - 0.5)
    axes = grid.panels(ax)
    for number, own in enumerate(axes):
        image = own.imshow(codes[number], cmap=shades, norm=scale, **grid.layout)
        if _has_room(words[number]):
            _write(image, words[number])
        grid.describe(own, number)
    names = [*map(str, actions), "tie"]
    used = np.unique(codes[np.isfinite(codes)]).astype(int)
    if actions.dtype.is_numeric():
        bar = figure_of(axes[0]).colorbar(image, ax=axes, label=label(action), shrink=0.85)
        ticks = used[:: 1 + len(used) // _MOST_COLORS]
        bar.set_ticks(ticks.tolist(), labels=[names[code] for code in ticks])
        bar.ax.set_ylim(-0.5, used[-1] + 0.5)
    elif not set(actions) <= set(_ARROWS) or not _has_room(codes[0]):
        for own in axes:
            legend_above(own, [(Patch(color=colors[code]), names[code]) for code in used])
    return figure_of(axes[0])


def _likeliest(
    table: pl.DataFrame, action: str, grid: Grid
) -> tuple[pl.Series, np.ndarray, np.ndarray]:
    """The actions that lead somewhere, and for each cell its action's number and its words."""
    probability = table[PROBABILITY] if PROBABILITY in table else np.ones(table.height)
    rows = pl.DataFrame({"cell": grid.cells, "action": table[action], "chance": probability})
    rows = rows.filter(pl.col("chance") >= pl.col("chance").max().over("cell") - _TIE)
    actions = rows["action"].unique().sort()
    numbers = {name: number for number, name in enumerate(actions)}
    codes, words = np.full(grid.shape, np.nan), np.full(grid.shape, "", dtype=object)
    for cell, best in rows.group_by("cell").agg("action").iter_rows():
        codes.flat[cell] = numbers[best[0]] if len(best) == 1 else len(actions)
        if arrows := "".join(arrow for name, arrow in _ARROWS.items() if name in best):
            words.flat[cell] = arrows if len(arrows) == len(best) else ""
        elif actions.dtype.is_numeric() and len(best) == 1:
            words.flat[cell] = f"{best[0]:g}"
    return actions, codes, words


def _colors(actions: pl.Series) -> list[Any]:
    if actions.dtype.is_numeric():
        numbers = actions.cast(pl.Float64).to_numpy()
        if numbers[0] < 0 or not numbers.any():
            return list(colormaps["RdBu_r"](0.5 + 0.45 * numbers / (np.abs(numbers).max() or 1)))
        return list(colormaps["viridis"](np.linspace(0, 1, len(numbers))))
    if len(actions) > _MOST_COLORS:
        raise OptionError(
            f"The policy chooses among {len(actions):,} actions, and colours can tell apart "
            f"{_MOST_COLORS}. Group the actions first."
        )
    shades = [to_rgba(color) for color in PALETTE]
    return [*shades, *(0.55 + 0.45 * np.array(shades))][: len(actions)]


def _number(value: float, digits: int) -> str:
    if np.isnan(value):
        return ""
    return f"{value:z.{digits}f}" if digits <= 3 and abs(value) < 1e4 else f"{value:.0e}"


def _has_room(layer: np.ndarray) -> bool:
    return bool(layer.size <= _MOST_WRITTEN and max(layer.shape) <= _MOST_WRITTEN_ACROSS)


def _write(image: AxesImage, words: np.ndarray) -> None:
    """Write into each cell, in black or white as its colour needs."""
    axes = image.axes
    across = 72 * axes.get_position().width * figure_of(axes).get_figwidth() / words.shape[1]
    size = min(12.0, 1.25 * across / max(2, *map(len, words.flat)))
    brightness = image.to_rgba(np.asarray(image.get_array()))[..., :3] @ [0.3, 0.59, 0.11]
    for (row, column), text in np.ndenumerate(words):
        if text:
            color = "black" if brightness[row, column] > 0.55 else "white"
            axes.text(column, row, text, ha="center", va="center", color=color, fontsize=size)


def _draw_surface(axes: Any, layer: np.ndarray, scale: Normalize) -> None:
    if axes.name != "3d":
        raise OptionError("A surface needs axes that were made with projection='3d'.")
    rows, columns = np.indices(layer.shape)
    axes.plot_surface(columns, rows, layer, cmap="viridis", norm=scale, edgecolor="white", lw=0.2)
    axes.set_zlabel("Value")
    axes.zaxis.get_major_locator().set_params(nbins=4)
    if scale.vmin != scale.vmax:
        axes.set_zlim(scale.vmin, scale.vmax)
    axes.set_box_aspect((4, 4, 2.4), zoom=0.88)
