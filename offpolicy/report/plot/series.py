"""Plots along time: the runs of a job, and learning curves."""

from datetime import UTC, timedelta

import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from offpolicy.report.outcomes import (
    NO_EVIDENCE,
    OUTCOME,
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
    legend_above,
    line_styles,
    panels,
    table_of,
    tidy,
    titled,
)

_MOST_MARKED_RUNS = 40
_LANE = 0.045
"""The share of the height that one policy's runs without an answer take."""


def history(runs: Plottable, *, ax: OwnAxes = None) -> Figure:
    """Each policy's value and interval over the runs of a job, with a panel for each segment.

    A run with too little evidence breaks the line, and is a cross under the chart.
    """
    segments = history_panels(history_rows(runs))
    axes = panels(len(segments), ax, (6.4, 3.6) if len(segments) == 1 else (4.4, 3.2))
    for own, (name, rows) in zip(axes, segments.items(), strict=True):
        titled(own, name)
        draw_history(own, rows)
    return figure_of(axes[0])


def history_rows(runs: Plottable) -> pl.DataFrame:
    columns = "finished", "policy", "value", "lower", "upper", "verdict"
    return judged(table_of(runs, "history", *columns)).sort("finished", maintain_order=True)


def history_panels(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The rows of each segment, by its name."""
    by = segment_columns(rows, after="finished")
    segments = rows.partition_by(by, maintain_order=True) if by else [rows]
    return {segment_name(own.row(0, named=True), by): own for own in segments}


def draw_history(axes: Axes, rows: pl.DataFrame) -> Axes:
    styles = line_styles(rows["policy"].unique(maintain_order=True).to_list())
    entries: list[tuple[Artist, object]] = []
    lanes = 0
    for (name,), own in rows.group_by("policy", maintain_order=True):
        entries.append((_draw_runs(axes, own, styles[name]), name))
        if len(unanswered := own.filter(pl.col(POINT).is_null())["finished"]):
            lanes += 1
            place = {"transform": axes.get_xaxis_transform(), "color": styles[name]["color"]}
            axes.plot(unanswered, [_LANE * lanes] * len(unanswered), "x", markersize=4, **place)
    if (rows[OUTCOME] == "caution").any():
        entries.append(
            (Line2D([], [], marker="o", ms=4, mfc="white", ls="", color=GREY), "caution")
        )
    if lanes:
        entries.append((Line2D([], [], marker="x", ms=4, ls="", color=GREY), NO_EVIDENCE))
        lowest, highest = axes.get_ylim()
        kept = max(0.3, 1 - _LANE * (lanes + 1))
        axes.set_ylim(highest - (highest - lowest) / kept, highest)
        ticks = axes.get_yticks() if rows[POINT].count() else []
        axes.set_yticks([tick for tick in ticks if lowest <= tick <= highest])
    _tick_dates(axes, rows["finished"])
    legend_above(axes, entries)
    return tidy(axes, "Run finished (UTC)", "Value per episode")


def _draw_runs(axes: Axes, runs: pl.DataFrame, style: dict[str, str]) -> Line2D:
    when, color = runs["finished"].to_numpy(), style["color"]
    point, lower, upper = (
        runs[key].cast(pl.Float64).to_numpy() for key in (POINT, "lower", "upper")
    )
    marked = runs[POINT].shift(1).is_null() & runs[POINT].shift(-1).is_null()
    marked = (marked | (runs.height <= _MOST_MARKED_RUNS)).to_numpy()
    axes.fill_between(when, lower, upper, color=color, alpha=0.15, linewidth=0)
    axes.vlines(when[marked], lower[marked], upper[marked], color=color, alpha=0.5, linewidth=1)
    (line,) = axes.plot(when, point, color=color, linestyle=style["linestyle"], linewidth=1.3)
    caution = (runs[OUTCOME] == "caution").to_numpy()
    for chosen, face in ((marked & ~caution, color), (caution, "white")):
        axes.plot(when[chosen], point[chosen], "o", markersize=4, color=color, mfc=face)
    return line


def _tick_dates(axes: Axes, finished: pl.Series) -> None:
    first, last = finished[0], finished[-1]
    margin = max((last - first) / 20, timedelta(seconds=2)) if last > first else timedelta(days=2)
    axes.set_xlim(first - margin, last + margin)
    locator = AutoDateLocator(tz=UTC, minticks=3, maxticks=7)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=UTC))
