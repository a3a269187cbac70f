"""The report's tables, as rows of text and the places of their interval bars."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from offpolicy.evaluation.options import LOGGED
from offpolicy.evaluation.result import Evaluation
from offpolicy.evaluation.wording import Row, amount, span
from offpolicy.report.inputs import without_credentials
from offpolicy.report.outcomes import (
    INSUFFICIENT,
    OUTCOME,
    POINT,
    judged,
    lifts_of,
    ranked,
    segment_name,
)

MOST_ROWS = 2_000
"""Over all policies; a longer table of segments keeps its two ends."""
_IN_THEIR_OWN_ORDER = 24
_WEAK_SPOTS = 5


@dataclass(frozen=True)
class Bar:
    """A row of an interval table. `places` are its bounds and point, in percent of the width."""

    name: str
    outcome: str
    caution: bool
    number: str = ""
    interval: str = ""
    places: tuple[float, ...] = ()


@dataclass(frozen=True)
class Intervals:
    """Bars on one scale, the place of their reference line, and the rows that were left out."""

    bars: list[Bar]
    reference: float | None
    left_out: int = 0
    unanswered: Sequence[str] = ()


def overall_lifts(result: Evaluation) -> Intervals:
    return _intervals(ranked(_lifts(result)), _policy, 0.0)


def overall_values(result: Evaluation) -> Intervals:
    rows = judged(result.headlines)
    return _intervals(ranked(rows), _policy, rows.filter(policy=LOGGED)[POINT].item())


def by_segment(result: Evaluation) -> dict[str, Intervals]:
    """Each policy's lift in each segment; without a policy, the logger's values."""
    rows, reference = _lifts(result), 0.0
    if is_logger_alone := rows.is_empty():
        rows = judged(result.headlines)
    policies = rows.partition_by("policy", maintain_order=True, as_dict=True)
    return {
        str(name): _segments(
            own,
            result.by,
            max(10, MOST_ROWS // len(policies)),
            None if is_logger_alone else reference,
        )
        for (name,), own in policies.items()
    }


def segment_counts(result: Evaluation) -> pl.DataFrame:
    """In how many segments each policy has each outcome."""
    outcomes = {kind.capitalize(): kind for kind in ("better", "worse", "undecided")}
    outcomes["Too little evidence"] = INSUFFICIENT
    counts = ((pl.col(OUTCOME) == kind).sum().alias(title) for title, kind in outcomes.items())
    return lifts_of(result.comparisons).group_by(Policy="policy", maintain_order=True).agg(counts)


def estimators(result: Evaluation) -> list[dict[str, str | None]]:
    """For each policy that has an answer, its value by each estimator."""
    rows = judged(result.estimates.filter(pl.col("policy") != LOGGED))
    names = rows["estimator"].unique(maintain_order=True)
    table: dict[str, dict[str, str | None]] = {}
    for row in rows.drop_nulls(POINT).iter_rows(named=True):
        cells = table.setdefault(row["policy"], {"Policy": row["policy"], **dict.fromkeys(names)})
        cells[row["estimator"]] = amount(row[POINT]) + ("*" if row["headline"] else "")
    return list(table.values())


def weights_in_figures(result: Evaluation) -> list[dict[str, str | None]]:
    """Each policy's diagnostics; over segments, those of its smallest effective sample."""
    rows = result.diagnostics.filter(pl.col("policy") != LOGGED)
    weakest = rows.filter(
        pl.int_range(pl.len()).over("policy") == pl.col("ess").arg_min().over("policy")
    )
    return [
        {
            "Policy": row["policy"],
            **({"Weakest segment": segment_name(row, result.by)} if result.by else {}),
            "Effective episodes": f"{row['ess']:,.1f} of {row['episodes']:,}",
            "Mean weight": None if row["mean_weight"] is None else f"{row['mean_weight']:.3g}",
            "Heaviest episode": _percent(row["max_weight_share"]),
            "On unseen actions": _percent(row["unseen"]),
        }
        for row in weakest.iter_rows(named=True)
    ]


def heaviest(result: Evaluation, policy: str) -> list[dict[str, str | None]]:
    table = result.heaviest_episodes
    keys = table.columns[: table.columns.index("policy")]
    return [
        {
            ", ".join(keys): ", ".join(without_credentials(str(row[key])) for key in keys),
            "Share of the weight": _percent(row["weight_share"]),
            "Return": amount(row["return"]),
            "Steps": f"{row['steps']:,}",
        }
        for row in table.filter(policy=policy).head(_WEAK_SPOTS).iter_rows(named=True)
    ]


def unsupported(result: Evaluation, policy: str) -> list[dict[str, str | None]]:
    rows = result.unsupported_states.filter(policy=policy).head(_WEAK_SPOTS)
    states = rows.drop("policy", "visits", "unseen")
    keys = [column.name for column in states if column.null_count() < rows.height]
    return [
        {
            ", ".join(keys) or "State": segment_name(row, keys) or "any",
            "Visits in the log": f"{row['visits']:,}",
            "On unseen actions": _percent(row["unseen"]),
        }
        for row in rows.iter_rows(named=True)
    ]


def _lifts(result: Evaluation) -> pl.DataFrame:
    """The comparisons with the logger, each with the verdict on its policy."""
    keys = [*result.by, "policy"]
    verdicts = result.headlines.select(pl.selectors.by_name(*keys, "verdict"))
    return lifts_of(result.comparisons).join(
        verdicts, on=keys, how="left", nulls_equal=True, maintain_order="left"
    )


def _segments(
    rows: pl.DataFrame, by: Sequence[str], most: int, reference: float | None
) -> Intervals:
    def name(row: Row) -> str:
        return segment_name(row, by)

    if rows.height <= min(most, _IN_THEIR_OWN_ORDER):
        return _intervals(rows, name, reference)
    shown = answered = ranked(rows.drop_nulls(POINT))
    if answered.height > most:
        # Decided segments matter most, then the largest gains and losses.
        place = pl.int_range(pl.len())
        from_an_end = pl.min_horizontal(place, place.reverse())
        rank = (from_an_end + (pl.col(OUTCOME) == "undecided") * pl.len()).rank("ordinal")
        shown = answered.filter(rank <= most)
    table = _intervals(shown, name, reference)
    unanswered = [name(row) for row in rows.filter(pl.col(POINT).is_null()).iter_rows(named=True)]
    return Intervals(table.bars, table.reference, answered.height - shown.height, unanswered)


def _intervals(
    rows: pl.DataFrame, name: Callable[[Row], str], reference: float | None
) -> Intervals:
    ends = [*rows["lower"].drop_nulls(), *rows["upper"].drop_nulls()]
    ends += [] if reference is None else [reference]
    lowest, highest = min(ends, default=0.0), max(ends, default=0.0)

    def place(value: float) -> float:
        return round(3 + 94 * (value - lowest) / (highest - lowest), 2) if highest > lowest else 50

    def bar(row: Row) -> Bar:
        if row[POINT] is None:
            return Bar(name(row), INSUFFICIENT, caution=False)
        is_lift = "difference" in row
        number = amount(row[POINT], row["upper"] - row["lower"], signed=is_lift)
        if row.get("relative_lower") is not None:
            number += f" ({row['relative']:+.1%})"
        places = tuple(place(row[key]) for key in ("lower", POINT, "upper"))
        caution = is_lift and row["verdict"] == "caution"
        return Bar(name(row), row[OUTCOME], caution, number, span(row, signed=is_lift), places)

    bars = [bar(row) for row in rows.iter_rows(named=True)]
    return Intervals(bars, None if reference is None else place(reference))


def _policy(row: Row) -> str:
    return str(row["policy"])


def _percent(share: float | None) -> str | None:
    if share is None:
        return None
    return "under 0.01%" if 0 < share < 1e-4 else f"{100 * share:.3g}%"
