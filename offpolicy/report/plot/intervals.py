"""Plots of values and lifts with their intervals."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from offpolicy.errors import OptionError, require_choice
from offpolicy.policy.kinds import LOGGED
from offpolicy.report.outcomes import (
    CAUTION,
    COLORS,
    INSUFFICIENT,
    NO_EVIDENCE,
    OUTCOME,
    POINT,
    baseline_of,
    compares,
    extent,
    judged,
    leading,
    lifts_of,
    ranked,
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
    marker_key,
    measure_of,
    panels,
    table_of,
    tidy,
    titled,
)
from offpolicy.report.wording import called
from offpolicy.result import Result

MOST_NAMED_SEGMENTS = 40
_ROW_INCHES = 0.26


def estimates(result: Plottable, *, every_estimator: bool = False, ax: OwnAxes = None) -> Figure:
    """Each policy's headline value and interval, against a line at the logger's."""
    rows, measure = _values(result, every_estimator), measure_of(result)
    if segment_columns(rows):
        if every_estimator:
            raise OptionError("every_estimator needs a result without segments.")
        return _segments(rows, measure, ax)
    names = rows["policy"]
    if every_estimator:
        names += " · " + rows["estimator"]
    logged = rows.filter(policy=LOGGED)[POINT]
    (axes,) = panels(1, ax, (_width(names), _height(rows.height)))
    reference = logged[0] if len(logged) else None
    return figure_of(_draw_rows(axes, rows, names.to_list(), reference, measure))


def lifts(result: Plottable, *, ax: OwnAxes = None) -> Figure:
    """Each policy's gain over the baseline and its interval, the largest first."""
    rows, measure = _lifts(result), measure_of(result)
    if segment_columns(rows):
        return _segments(rows, measure, ax)
    rows = ranked(rows)
    (axes,) = panels(1, ax, (_width(rows["policy"]), _height(rows.height)))
    return figure_of(_draw_rows(axes, rows, rows["policy"].to_list(), 0.0, measure))


def segments(
    result: Plottable, of: Literal["lift", "value"] | None = None, *, ax: OwnAxes = None
) -> Figure:
    """A panel for each policy, with its lift or value in each segment.

    It shows lifts wherever there are any. More than 40 segments are ranked, and not named.
    """
    if of is None:
        table = result.tables().get("comparisons") if isinstance(result, Result) else result
        of = "lift" if table is not None and compares(table) and len(table) else "value"
    require_choice("of", of, ("lift", "value"))
    rows = _lifts(result) if of == "lift" else _values(result)
    if not segment_columns(rows):
        raise OptionError("This result has no segments. Evaluate with by=[...] to get them.")
    return _segments(rows, measure_of(result), ax)


def _values(result: Plottable, every_estimator: bool = False) -> pl.DataFrame:
    columns = "policy", "estimator", "headline", "value", "lower", "upper", "verdict"
    rows = leading(table_of(result, "estimates", *columns))
    return judged(
        rows if every_estimator or not rows["headline"].any() else rows.filter("headline")
    )


def _lifts(result: Plottable) -> pl.DataFrame:
    columns = "policy", "baseline", "difference", "lower", "upper", "decision"
    comparisons = table_of(result, "comparisons", *columns)
    verdicts = result.tables().get("estimates") if isinstance(result, Result) else None
    return table_of(lifts_of(comparisons, verdicts), "comparisons with the logger")


def _segments(rows: pl.DataFrame, measure: str, ax: OwnAxes) -> Figure:
    by, reference = segment_columns(rows), 0.0 if compares(rows) else None
    policies = rows.partition_by("policy", maintain_order=True)
    most = max(own.height for own in policies)
    is_named = most <= MOST_NAMED_SEGMENTS
    names = [
        [segment_name(row, by) for row in own.to_dicts()] if is_named else [] for own in policies
    ]
    width = _width(names[0], 5.6 if len(policies) == 1 else 4.2)
    axes = panels(len(policies), ax, (width, 0.3 + _height(most if is_named else 12)), across=2)
    for own_axes, own, own_names in zip(axes, policies, names, strict=True):
        titled(own_axes, own["policy"][0])
        if is_named:
            _draw_rows(own_axes, own, own_names, reference, measure)
            own_axes.set_ylabel(label(", ".join(by), 6 + 3 * most))
        else:
            _draw_ranking(own_axes, own, reference, measure)
    _share_scale(axes, rows, reference)
    return figure_of(axes[0])


def _width(names: Iterable[str], chart: float = 5.6) -> float:
    return chart + 0.09 * max((len(label(name)) for name in names), default=8)


def _height(rows: int) -> float:
    return 1.1 + _ROW_INCHES * rows


def _draw_rows(
    axes: Axes, rows: pl.DataFrame, names: Sequence[str], reference: float | None, measure: str
) -> Axes:
    _draw_intervals(axes, rows, reference, measure, size=6)
    axes.set_yticks(range(rows.height), [label(name) for name in names])
    axes.tick_params(axis="y", length=0)
    for place in rows[POINT].is_null().arg_true():
        axes.text(
            0.5,
            place,
            NO_EVIDENCE,
            transform=axes.get_yaxis_transform(),
            ha="center",
            va="center",
            color=GREY,
            style="italic",
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
        )
    return axes


def _draw_ranking(axes: Axes, rows: pl.DataFrame, reference: float | None, measure: str) -> None:
    answered = ranked(rows.drop_nulls(POINT))
    _draw_intervals(axes, answered, reference, measure, size=2.5)
    words = f"{answered.height:,} segments, ranked"
    if lacking := rows.height - answered.height:
        words += f"\n({lacking:,} more have {NO_EVIDENCE})"
    axes.set(yticks=[], ylabel=words)


def _draw_intervals(
    axes: Axes, rows: pl.DataFrame, reference: float | None, measure: str, size: float
) -> None:
    point, lower, upper = (rows[key].to_numpy() for key in (POINT, "lower", "upper"))
    caution = rows[CAUTION].to_numpy()
    entries: list[tuple[Artist, object]] = []
    for outcome, color in COLORS.items():
        places = np.flatnonzero(rows[OUTCOME] == outcome)
        if outcome == INSUFFICIENT or not len(places):
            continue
        axes.hlines(
            places,
            lower[places],
            upper[places],
            color=color,
            linewidth=size / 3.5,
            alpha=min(1, size / 5),
        )
        for own, face in ((places[~caution[places]], color), (places[caution[places]], "white")):
            axes.plot(point[own], own, "o", markersize=size, color=color, mfc=face, mew=size / 5)
        entries.append((marker_key("o", color, hollow=outcome == "caution"), outcome))
    if caution.any() and compares(rows):
        entries.append((marker_key("o", GREY, hollow=True), "caution"))
    if reference is not None:
        axes.axvline(reference, color=GREY, linewidth=0.8, zorder=1)
    if entries:
        legend_above(axes, entries)
        axes.locator_params(axis="x", nbins=6)
    else:
        axes.set_xticks([])
    margin = 0.6 + rows.height / 100
    axes.set_ylim(rows.height - 1 + margin, -margin)
    words = f"Value{measure}"
    if compares(rows):
        words = f"Lift{measure}{',' * (',' in measure)} over {label(called(baseline_of(rows)), 60)}"
    tidy(axes, words).spines["left"].set_visible(False)


def _share_scale(axes: Sequence[Axes], rows: pl.DataFrame, reference: float | None) -> None:
    ends = extent(rows, reference)
    if (margin := (ends[1] - ends[0]) / 20) > 0:
        for own in axes:
            own.set_xlim(ends[0] - margin, ends[1] + margin)
