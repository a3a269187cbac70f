"""The report's tables, as rows of text and the places of their interval bars."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from offpolicy.policy.kinds import LOGGED
from offpolicy.report.evaluation_tables import EvaluationTables
from offpolicy.report.outcomes import (
    CAUTION,
    INSUFFICIENT,
    OUTCOME,
    POINT,
    compares,
    extent,
    judged,
    lifts_of,
    ranked,
    segment_columns,
    segment_name,
)
from offpolicy.report.story import guardrail_state, outcomes_of
from offpolicy.report.wording import Row, Terms, amount
from offpolicy.urls import without_credentials

MOST_ROWS = 2_000
"""The most segments in the appendix, over all policies."""
_ROWS_AT_A_GLANCE, _LEAST_ROWS = 24, 10
_HEAVY = 0.01
_WEAK_SPOTS = 5
_GUARDRAIL_COLOURS = {"holds": "better", "fails": "worse", "unproven": "undecided"}


@dataclass(frozen=True)
class Bar:
    """A row of an interval table. `places` are its bounds and point, in percent of the width."""

    name: str
    outcome: str
    caution: bool
    number: str = ""
    relative: str = ""
    interval: str = ""
    places: tuple[float, ...] = ()
    state: str = ""
    note: str = ""


@dataclass(frozen=True)
class Intervals:
    """Bars on one scale, the place of their reference line, and the rows that were left out."""

    bars: list[Bar]
    reference: float | None
    left_out: int = 0


def overall_lifts(result: EvaluationTables) -> Intervals:
    """The best first; a ranking's by its `expected` lift."""
    rows = ranked(_lifts(result), result.terms.lower_is_better)
    if result.ranking is not None and result.ranking["metric"][0] == result.terms.metric:
        places = {name: place for place, name in enumerate(result.ranking["policy"])}
        rows = rows.sort(pl.col("policy").replace_strict(places, default=None), nulls_last=True)
    return _intervals(rows, _policy, result.terms, 0.0)


def scorecard(result: EvaluationTables, policy: str) -> list[Bar]:
    """One policy's lift in each metric. Each has its own scale, with no change in the middle."""
    bars = []
    for place, own in enumerate(result.by_metric()):
        terms, rows = own.terms, _lifts(own).filter(policy=policy)
        reach = max(map(abs, extent(rows, terms.margin))) or 1.0
        (bar,) = _intervals(rows, _policy, terms, 0.0, (-reach, reach)).bars
        state = guardrail_state(rows.row(0, named=True), terms) if place else bar.outcome
        harm, gain = ("rise", "fall") if terms.lower_is_better else ("fall", "rise")
        limit = f"may {harm} by {terms.tolerance}" if terms.margin else f"must not {harm}"
        bars.append(
            replace(
                bar,
                name=terms.metric,
                outcome=_GUARDRAIL_COLOURS.get(state, state),
                number=bar.number and bar.number + " points" * terms.is_rate,
                state=state,
                note=f"guardrail: {limit}" if place else f"goal: to {gain}",
            )
        )
    return bars


def decisions(result: EvaluationTables) -> list[dict[str, str | None]]:
    """Each policy's one decision, and its outcome in each metric."""
    table: dict[str, dict[str, str | None]] = {
        n: {"Policy": n, "Decision": own} for n, own in outcomes_of(result).items()
    }
    for place, own in enumerate(result.by_metric()):
        for row in judged(own.lifts).filter(pl.col("policy").is_in(list(table))).to_dicts():
            table[row["policy"]][repr(row["metric"])] = (
                guardrail_state(row, own.terms) if place else row[OUTCOME]
            )
    return sorted(table.values(), key=lambda row: row["Decision"] != "better")


def models(result: EvaluationTables) -> list[dict[str, str | None]]:
    return [
        {
            "Model of": "the logger's action" if row["model"] == "logger" else repr(row["metric"]),
            "Rows fitted on": f"{row['rows']:,}",
            "Explained, out of fold": f"{max(row['explained'], 0):.1%}",
        }
        for row in ([] if result.models is None else result.models.to_dicts())
    ]


def overlap(result: EvaluationTables, policies: list[str]) -> list[dict[str, str | None]]:
    """For the logged rows and for each of these policies, the share in each band of propensity."""
    if result.overlap is None:
        return []
    table: list[dict[str, str | None]] = []
    for (name,), own in result.overlap.group_by("policy", maintain_order=True):
        bands = [
            f"{100 * a:g} to {100 * b:g}%"
            for a, b in own["propensity_from", "propensity_to"].rows()
        ]
        shown = [*[(LOGGED, "rows")] * (not table), *[(name, "probability")] * (name in policies)]
        table += [
            {"Policy": str(n)} | dict(zip(bands, map(_percent, own[c]), strict=True))
            for n, c in shown
        ]
    return table


def overall_values(result: EvaluationTables) -> Intervals:
    rows = judged(result.headlines)
    return _intervals(
        ranked(rows, result.terms.lower_is_better),
        _policy,
        result.terms,
        rows.filter(policy=result.baseline)[POINT].item(),
    )


def segment_intervals(result: EvaluationTables, *, in_full: bool = False) -> dict[str, Intervals]:
    """Each policy's lift by segment, on one scale; without a policy, the logger's values."""
    rows = _lifts(result) if result.comparisons.height else judged(result.headlines)
    policies = rows.partition_by("policy", maintain_order=True)
    most = max(_LEAST_ROWS, (MOST_ROWS if in_full else _ROWS_AT_A_GLANCE) // len(policies))
    shown = [_surest(own, most) for own in policies]
    reference = 0.0 if result.comparisons.height else None
    name, scale = (
        partial(segment_name, by=segment_columns(rows)),
        extent(pl.concat(shown), reference),
    )
    return {
        own["policy"][0]: replace(
            _intervals(kept, name, result.terms, reference, scale),
            left_out=own.height - kept.height,
        )
        for own, kept in zip(policies, shown, strict=True)
    }


def segment_counts(result: EvaluationTables) -> pl.DataFrame:
    """In how many segments each policy has each outcome."""
    outcomes = {kind.capitalize(): kind for kind in ("better", "worse", "undecided")}
    outcomes["Too little evidence"] = INSUFFICIENT
    counts = ((pl.col(OUTCOME) == kind).sum().alias(title) for title, kind in outcomes.items())
    return lifts_of(result.comparisons).group_by(Policy="policy", maintain_order=True).agg(counts)


def estimators(result: EvaluationTables) -> list[dict[str, str | None]]:
    """For each policy that has an answer, its value by each estimator."""
    rows = judged(result.estimates.filter(pl.col("policy") != LOGGED))
    names = rows["estimator"].unique(maintain_order=True)
    table: dict[str, dict[str, str | None]] = {}
    for row in rows.drop_nulls(POINT).iter_rows(named=True):
        cells = table.setdefault(row["policy"], {"Policy": row["policy"], **dict.fromkeys(names)})
        cells[row["estimator"]] = result.terms.number(row[POINT]) + ("*" if row["headline"] else "")
    return list(table.values())


def weights_in_figures(result: EvaluationTables) -> list[dict[str, str | None]]:
    """Each policy's diagnostics; over segments, those of its smallest effective sample."""
    rows = result.diagnostics.filter(pl.col("policy") != LOGGED)
    weakest = rows.filter(
        pl.int_range(pl.len()).over("policy") == pl.col("ess").arg_min().over("policy")
    )
    return [
        {
            "Policy": row["policy"],
            **({"Weakest segment": segment_name(row, segment_columns(rows))} if result.by else {}),
            f"{result.unit.capitalize()}s": f"{row['episodes']:,}",
            "Effective": f"{row['ess']:,.{int(row['ess'] < 100)}f}",
            "Mean weight": None if row["mean_weight"] is None else f"{row['mean_weight']:.3g}",
            f"Heaviest {result.unit}": _percent(row["max_weight_share"]),
            "On unseen actions": _percent(row["unseen"]),
        }
        for row in weakest.iter_rows(named=True)
    ]


def heavy_rows(result: EvaluationTables, policy: str) -> list[dict[str, str | None]]:
    """The policy's episodes that hold a large share of its weight."""
    table = result.heaviest_episodes.filter(pl.col("weight_share") >= _HEAVY)
    keys = segment_columns(table)
    return [
        {
            ", ".join(keys): ", ".join(without_credentials(str(row[key])) for key in keys),
            "Share of the weight": _percent(row["weight_share"]),
            "Return": amount(row["return"]),
            "Steps": f"{row['steps']:,}",
        }
        for row in table.filter(policy=policy).head(_WEAK_SPOTS).iter_rows(named=True)
    ]


def unsupported(result: EvaluationTables, policy: str) -> list[dict[str, str | None]]:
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


def _lifts(result: EvaluationTables) -> pl.DataFrame:
    return lifts_of(result.comparisons, result.estimates)


def _surest(rows: pl.DataFrame, most: int) -> pl.DataFrame:
    """Every segment in its own order, or else the `most` that are surest to be high or low."""
    if rows.height <= most:
        return rows
    # By their bounds: the most extreme points are those of the noisiest segments.
    surety = pl.min_horizontal(pl.col("lower").rank(descending=True), pl.col("upper").rank())
    rank = (surety + (pl.col(OUTCOME) == "undecided") * pl.len()).rank("ordinal")
    return ranked(rows.drop_nulls(POINT)).filter(rank <= most)


def _intervals(
    rows: pl.DataFrame,
    name: Callable[[Row], str],
    terms: Terms,
    reference: float | None,
    scale: tuple[float, float] | None = None,
) -> Intervals:
    lowest, highest = scale or extent(rows, reference)

    is_lift = compares(rows)

    def place(value: float) -> float:
        return round(3 + 94 * (value - lowest) / (highest - lowest), 2) if highest > lowest else 50

    def bar(row: Row) -> Bar:
        if row[POINT] is None:
            return Bar(name(row), INSUFFICIENT, caution=False)
        number = terms.number(row[POINT], row["upper"] - row["lower"], signed=is_lift)
        relative = "" if row.get("relative_lower") is None else f"{row['relative']:+.1%}"
        places = tuple(place(row[key]) for key in ("lower", POINT, "upper"))
        return Bar(
            name(row),
            row[OUTCOME],
            row[CAUTION],
            number,
            relative,
            terms.span(row, signed=is_lift),
            places,
        )

    bars = [bar(row) for row in rows.iter_rows(named=True)]
    return Intervals(bars, None if reference is None else place(reference))


def _policy(row: Row) -> str:
    return str(row["policy"])


def _percent(share: float | None) -> str | None:
    if share is None:
        return None
    return "under 0.01%" if 0 < share < 1e-4 else f"{100 * share:.3g}%"
