"""Holding an evaluation to a job's gates."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import polars as pl

from offpolicy.evaluation.results.frames import beside
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.jobs.coverage import Coverage
from offpolicy.jobs.spec import Job
from offpolicy.policy.kinds import LOGGED

_SCHEMA = {"policy": pl.String, "gate": pl.String, "found": pl.String, "passed": pl.Boolean}
_FIGURES = {
    "lift_above": "lift",
    "value_above": "lower",
    "ess_above": "ess",
    "episodes_above": "episodes",
}
_IS_WITHHELD, _NO_ANSWER = pl.col("verdict") == "insufficient", "too little evidence"

_Check: TypeAlias = tuple[list[str], str, pl.Expr, pl.Expr]
"""The policies that it applies to, its name, what was found, and whether that passes."""


def gate_outcomes(job: Job, result: Evaluation, coverage: Coverage | None) -> pl.DataFrame:
    """One row for each condition, policy and segment. A withheld estimate passes none."""
    segments, evidence = _evidence(result)
    tables = [beside(segments.clear(), pl.DataFrame(schema=_SCHEMA), "by")]
    for policies, name, found, passed in _checks(job, coverage):
        is_meant = evidence["policy"].is_in(policies)
        keys = segments.filter(is_meant) if result.by else segments
        rows = evidence.filter(is_meant).with_columns(
            gate=pl.lit(name),
            found=pl.when(passed & _IS_WITHHELD).then(pl.lit(_NO_ANSWER)).otherwise(found),
            passed=passed & ~_IS_WITHHELD,
        )
        tables.append(beside(keys, rows.select(*_SCHEMA), "by"))
    return pl.concat(tables)


def _checks(job: Job, coverage: Coverage | None) -> Iterator[_Check]:
    """The job's conditions, and then those of its window's that fail, for every gated policy."""
    gated: set[str] = set()
    own_freshness: set[str] = set()
    for gate in job.gates:
        policies = [gate.policy] if gate.policy else job.policy_names
        gated.update(policies)
        own_freshness.update(policies if gate.newest_within_days is not None else [])
        for condition, wanted in gate.conditions.items():
            yield policies, f"{condition} = {wanted}", *_test(condition, wanted, coverage)
    if coverage is None:
        return
    if coverage.has_stopped:
        found = pl.lit(f"it stops on {coverage.newest}")
        yield [*gated - own_freshness], "the log reaches the window's end", found, pl.lit(False)
    if coverage.leaves_out_most:
        found = pl.lit(f"{coverage.left_out:.0%} are left out")
        yield [*gated], "most of the window's rows count", found, pl.lit(False)


def _evidence(result: Evaluation) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The segment of each headline, and its figures. All tables list them in one order."""
    headlines, lifts = result.headlines, result.comparisons.filter(baseline=LOGGED)
    headlines, diagnostics = (
        table.filter(pl.col("policy") != LOGGED) for table in (headlines, result.diagnostics)
    )
    assert headlines["policy"].equals(lifts["policy"])
    figures = headlines.select("policy", "verdict", "lower").with_columns(
        lift=lifts["lower"],
        ess=diagnostics["ess"],
        episodes=diagnostics["episodes"],
        decision=lifts["decision"],
    )
    return headlines[:, : len(result.by)] if result.by else pl.DataFrame(), figures


def _test(condition: str, wanted: Any, coverage: Coverage | None) -> tuple[pl.Expr, pl.Expr]:
    """What was found, in words, and whether that passes."""
    if coverage and condition == "newest_within_days":
        return pl.lit(str(coverage.silent_days)), pl.lit(coverage.silent_days <= wanted)
    verdict = pl.col("verdict")
    if condition == "least_verdict":
        but = pl.when(decision="worse").then(pl.lit(", but the policy is worse"))
        return verdict + but.otherwise(pl.lit("")), verdict.is_in(["ok", wanted])
    figure = pl.col(_FIGURES[condition])
    if condition == "episodes_above":
        return figure.cast(pl.String), figure > wanted
    if condition != "ess_above":
        figure = pl.when(~_IS_WITHHELD).then(figure)
    found = figure.round_sig_figs(6).cast(pl.String).fill_null(_NO_ANSWER)
    return found, (figure > wanted).fill_null(False)
