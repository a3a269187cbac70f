"""How plots and pages read a row of a result, so that both tell the same story."""

import re
from collections.abc import Sequence

import polars as pl

from offpolicy.policy.kinds import LOGGED
from offpolicy.report.wording import Row

# Named so that no column of a user's is likely to be in their way.
POINT, OUTCOME, CAUTION = "point to show", "outcome to show", "caution to show"
INSUFFICIENT = "insufficient"
NO_EVIDENCE = "too little evidence"

# Blue and vermilion stay apart for readers who confuse red and green.
COLORS = {
    "better": "#0b63b0",
    "worse": "#c2410c",
    "undecided": "#6b7280",
    "ok": "#1f2937",
    "caution": "#a16207",
    INSUFFICIENT: "#6b7280",
}

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def compares(table: pl.DataFrame) -> bool:
    """Whether a table holds comparisons, and not estimates."""
    return {"baseline", "difference", "decision"} <= set(table.columns)


def judged(table: pl.DataFrame) -> pl.DataFrame:
    """Estimates or comparisons, with the point to show, its outcome and whether it needs caution.

    A row without an interval has no point: its number is no answer, and must not look like one.
    """
    point, outcome = ("difference", "decision") if compares(table) else ("value", "verdict")
    answered = pl.col("lower").is_not_null()
    return table.with_columns(
        pl.when(answered).then(point).alias(POINT),
        pl.when(answered).then(outcome).otherwise(pl.lit(INSUFFICIENT)).alias(OUTCOME),
        (answered & (pl.col(outcome) == "caution")).alias(CAUTION),
    )


def leading(table: pl.DataFrame) -> pl.DataFrame:
    """The rows of the first metric. Those of old runs in a history name none."""
    names = table.get_column("metric", default=pl.Series()).drop_nulls()
    return table.filter(pl.col("metric").fill_null(names[0]) == names[0]) if len(names) else table


def baseline_of(comparisons: pl.DataFrame) -> str:
    """The policy that most are compared with, which in a whole table is the baseline."""
    counts = comparisons.group_by("baseline", maintain_order=True).len()
    return str(counts["baseline"][counts["len"].arg_max() or 0]) if counts.height else LOGGED


def lifts_of(comparisons: pl.DataFrame, estimates: pl.DataFrame | None = None) -> pl.DataFrame:
    """The first metric's comparisons with the baseline.

    Given the estimates, a lift needs caution if the policy's value or the baseline's does.
    """
    lifts = judged(leading(comparisons).filter(baseline=baseline_of(comparisons)))
    if estimates is None:
        return lifts
    keys = [*segment_columns(lifts), "policy"]
    verdicts = leading(estimates).filter("headline").select(pl.selectors.by_name(keys), "verdict")

    def is_doubted(side: str) -> pl.Series:
        rows = lifts.with_columns(policy=side).select(pl.selectors.by_name(keys))
        found = rows.join(verdicts, keys, "left", nulls_equal=True, maintain_order="left")
        return found["verdict"].eq_missing("caution")

    needs_caution = is_doubted("policy") | is_doubted("baseline")
    return lifts.with_columns((pl.col(POINT).is_not_null() & needs_caution).alias(CAUTION))


def passed_though_worse(gates: pl.DataFrame, decisions: pl.DataFrame) -> list[str]:
    """The policies that passed all their gates, and are worse than the baseline in some segment."""
    worse = decisions.filter(baseline=baseline_of(decisions), decision="worse")["policy"]
    passed = set(gates["policy"]) - set(gates.filter(~pl.col("passed"))["policy"])
    return [name for name in worse.unique(maintain_order=True) if name in passed]


def extent(rows: pl.DataFrame, reference: float | None) -> tuple[float, float]:
    """The ends of a scale that holds all intervals and the reference."""
    ends = [*rows["lower"], *rows["upper"], reference]
    known = [end for end in ends if end is not None] or [0.0]
    return min(known), max(known)


def ranked(rows: pl.DataFrame, lower_is_better: bool = False) -> pl.DataFrame:
    """The best point first, and rows without one last."""
    return rows.sort(POINT, descending=not lower_is_better, nulls_last=True, maintain_order=True)


def segment_columns(table: pl.DataFrame, after: str | None = None) -> list[str]:
    """The `by` columns of a result's table, which stand before `policy`."""
    first = 0 if after is None else table.columns.index(after) + 1
    return table.columns[first : table.columns.index("policy")]


def segment_name(row: Row, by: Sequence[str]) -> str:
    """A row's `by` values as a label."""
    return ", ".join("(missing)" if row[key] is None else str(row[key]) for key in by)


def visible(text: object) -> str:
    """Text in which nothing is hidden or reverses what follows, and that any file can hold."""
    return _UNPRINTABLE.sub("\ufffd", str(text))
