"""Plots along time: the runs of a job, and learning curves."""

from collections.abc import Mapping
from datetime import UTC, timedelta

import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from offpolicy.errors import OptionError
from offpolicy.report.outcomes import (
    CAUTION,
    NO_EVIDENCE,
    POINT,
    judged,
    segment_columns,
    segment_name,
)
from offpolicy.report.plot.canvas import (
    GREY,
    OwnAxes,
    Plottable,
    figure_of,
    label,
    legend_above,
    line_styles,
    marker_key,
    measure_of,
    panels,
    table_of,
    tidy,
    titled,
)

_EPISODES = "episodes"
_MEASURES = {
    "rmse": "Root mean squared error",
    "mean_return": "Mean return",
    "start_value": "Estimated value of the start",
}
_MOST_MARKED_RUNS = 40
# The shares of the height for one policy's runs without an answer, and for all policies'.
_LANE, _ALL_LANES = 0.045, 0.3


def history(runs: Plottable, *, ax: OwnAxes = None) -> Figure:
    """Each policy's value and interval over the runs of a job, with a panel for each segment.

    A run with too little evidence breaks the line, and is a cross under the chart. It shows the
    last run's objective and leading metric; for another metric, pass `run.of_metric(name)`.
    """
    everything = history_rows(runs)
    segments = history_panels(everything)
    size = 6.4 if len(segments) == 1 else 4.4, history_height(everything)
    axes = panels(len(segments), ax, size)
    for own, (name, rows) in zip(axes, segments.items(), strict=True):
        titled(own, name)
        draw_history(own, rows, measure_of(runs))
    return figure_of(axes[0])


def history_rows(runs: Plottable) -> pl.DataFrame:
    columns = "finished", "policy", "value", "lower", "upper", "verdict"
    rows = table_of(runs, "history", *columns)
    for name in {"metric", "objective"} & {*rows.columns} if rows.height else ():
        last = rows.filter(finished=rows["finished"].max())[name][0]
        rows = rows.filter(pl.col(name).fill_null(pl.lit(last)).eq_missing(last))
    if "as_of" in rows.columns:
        # The last run for a past date stands at that date, in place of the others for it.
        is_backfill = pl.col("as_of").cast(pl.String) < pl.col("run").str.head(10)
        is_replaced = is_backfill.any() & (pl.col("run") != pl.col("run").last())
        day = pl.col("as_of").cast(rows["finished"].dtype)
        rows = rows.filter(~is_replaced.over("as_of"))
        rows = rows.with_columns(finished=pl.when(is_backfill).then(day).otherwise("finished"))
    return judged(rows).sort("finished", maintain_order=True)


def history_height(rows: pl.DataFrame) -> float:
    """Inches that leave room for the legend."""
    return 2.7 + 0.2 * rows["policy"].n_unique()


def history_panels(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The rows of each segment, by its name."""
    by = segment_columns(rows, after="finished")
    segments = rows.partition_by(by, maintain_order=True) if by else [rows]
    return {segment_name(own.row(0, named=True), by): own for own in segments if own.height}


def draw_history(axes: Axes, rows: pl.DataFrame, measure: str) -> Axes:
    styles = line_styles(rows["policy"].unique(maintain_order=True).to_list())
    entries: list[tuple[Artist, object]] = []
    lanes, lane = 0, min(_LANE, _ALL_LANES / len(styles))
    for (name,), own in rows.group_by("policy", maintain_order=True):
        entries.append((_draw_runs(axes, own, styles[name]), name))
        if len(unanswered := own.filter(pl.col(POINT).is_null())["finished"]):
            lanes += 1
            place = {"transform": axes.get_xaxis_transform(), "color": styles[name]["color"]}
            axes.plot(unanswered, [lane * lanes] * len(unanswered), "x", markersize=4, **place)
    if rows[CAUTION].any():
        entries.append((marker_key("o", GREY, hollow=True), "caution"))
    if lanes:
        entries.append((marker_key("x", GREY), NO_EVIDENCE))
        _clear_lanes(axes, lane * (lanes + 1), has_values=rows[POINT].count() > 0)
    _tick_dates(axes, rows["finished"])
    legend_above(axes, entries)
    # The date of the ticks stands at the right.
    tidy(axes, "", f"Value{measure}").set_xlabel("As of (UTC)", loc="left")
    return axes


def _draw_runs(axes: Axes, runs: pl.DataFrame, style: dict[str, str]) -> Line2D:
    when, color = runs["finished"].to_numpy(), style["color"]
    point, lower, upper = (
        runs[key].cast(pl.Float64).to_numpy() for key in (POINT, "lower", "upper")
    )
    alone = runs[POINT].shift(1).is_null() & runs[POINT].shift(-1).is_null()
    marked = (alone | (runs.height <= _MOST_MARKED_RUNS)).to_numpy()
    axes.fill_between(when, lower, upper, color=color, alpha=0.15, linewidth=0)
    axes.vlines(when[marked], lower[marked], upper[marked], color=color, alpha=0.5, linewidth=1)
    (line,) = axes.plot(when, point, color=color, linestyle=style["linestyle"], linewidth=1.3)
    caution = runs[CAUTION].to_numpy()
    for chosen, face in ((marked & ~caution, color), (caution, "white")):
        axes.plot(when[chosen], point[chosen], "o", markersize=4, color=color, mfc=face)
    return line


def _tick_dates(axes: Axes, finished: pl.Series) -> None:
    first, last = finished[0], finished[-1]
    margin = max((last - first) / 20, timedelta(seconds=2)) if last > first else timedelta(days=2)
    axes.set_xlim(first - margin, last + margin)
    locator = AutoDateLocator(tz=UTC, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=UTC))  # type: ignore[no-untyped-call]


def _clear_lanes(axes: Axes, share: float, *, has_values: bool) -> None:
    """Shade the foot of the chart and keep the scale out of it, so no cross reads as a value."""
    lowest, highest = axes.get_ylim()
    axes.set_ylim(highest - (highest - lowest) / (1 - share), highest)
    axes.set_yticks([y for y in axes.get_yticks() if has_values and lowest <= y <= highest])
    axes.add_patch(Rectangle((0, 0), 1, share, transform=axes.transAxes, color="#f0f1f3", zorder=0))


def learning_curve(
    results: Plottable | Mapping[str, Plottable], measure: str | None = None, *, ax: OwnAxes = None
) -> Figure:
    """A measure against the number of episodes, for one result or for several by name.

    Args:
        results: Results that have a `curve`, or those tables. Where a table holds several runs,
            the line is their mean.
        measure: The column to draw: by default `rmse` if there is one, else the mean return,
            else the last.
        ax: Axes to draw on.
    """
    named = results if isinstance(results, Mapping) else {"": results}
    curves = {name: table_of(own, "curve", _EPISODES) for name, own in named.items()}
    if not curves:
        raise OptionError("There is nothing to plot: no result was given.")
    columns = next(iter(curves.values())).columns
    measure = measure or next((name for name in _MEASURES if name in columns), columns[-1])
    (axes,) = panels(1, ax, (6.4, 3.6))
    styles, entries = line_styles(list(curves)), []
    for name, curve in curves.items():
        runs = table_of(curve, "curve", measure).group_by(_EPISODES)
        means = runs.agg(pl.selectors.by_name(measure).mean().alias("mean")).sort(_EPISODES)
        marker = "o" if means.height == 1 else ""
        (line,) = axes.plot(means[_EPISODES], means["mean"], marker=marker, **styles[name])
        entries.append((line, name))
    if isinstance(results, Mapping):
        legend_above(axes, entries)
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.locator_params(axis="x", nbins=6, integer=True)
    return figure_of(tidy(axes, "Episodes", _MEASURES.get(measure, label(measure))))
