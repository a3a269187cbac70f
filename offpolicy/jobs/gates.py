"""Testing an evaluation against a job's gates, the conditions that set its exit code."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from offpolicy.evaluation.results.frames import beside
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.jobs.coverage import Coverage
from offpolicy.jobs.spec import Job

_SCHEMA = {
    "policy": pl.String,
    "gate": pl.String,
    "found": pl.String,
    "passed": pl.Boolean,
    "metric": pl.String,
}
_IS_WITHHELD, _NO_ANSWER = pl.col("verdict") == "insufficient", "too little evidence"


@dataclass(frozen=True)
class _Check:
    """One condition. If the job has not `asked` for it, it is listed only where it fails."""

    policies: Collection[str]
    metric: str
    name: str
    found: pl.Expr
    passed: pl.Expr
    asked: bool = True


def gate_outcomes(job: Job, result: Evaluation, coverage: Coverage | None) -> pl.DataFrame:
    """One row for each condition, policy and segment. A withheld estimate passes none."""
    segments, evidence = result.headlines[:, : len(result.by)], _evidence(result)
    metrics = result.metrics["metric"].to_list()
    checks = [*_asked(job, metrics[0], coverage), *_of_guardrails(job, metrics)]
    tables = [beside(segments.clear(), pl.DataFrame(schema=_SCHEMA), "by")]
    for check in [*checks, *(_of_window(job, metrics[0], coverage) if coverage else [])]:
        is_meant = pl.col("policy").is_in(list(check.policies)) & (pl.col("metric") == check.metric)
        rows = evidence.filter(is_meant, pl.lit(check.asked) | ~check.passed).with_columns(
            gate=pl.lit(check.name),
            found=pl.when(check.passed & _IS_WITHHELD)
            .then(pl.lit(_NO_ANSWER))
            .otherwise(check.found),
            passed=check.passed & ~_IS_WITHHELD,
        )
        keys = segments[rows["row"]] if result.by else pl.DataFrame()
        tables.append(beside(keys, rows.select(*_SCHEMA), "by"))
    return pl.concat(tables)


def _asked(job: Job, leading: str, coverage: Coverage | None) -> Iterator[_Check]:
    for gate in job.gates:
        for condition, wanted in gate.conditions.items():
            name = f"{condition} = {'true' if wanted is True else wanted}"
            name += f" in {gate.metric}" if gate.metric else ""
            test = _test(condition, wanted, coverage)
            yield _Check(job.gated_by(gate), gate.metric or leading, name, *test)


def _of_guardrails(job: Job, metrics: list[str]) -> Iterator[_Check]:
    """A policy that must beat the baseline must do no proven harm, unless a gate says how much."""
    compared = {
        (policy, gate.metric or metrics[0])
        for gate in job.gates
        for policy in job.gated_by(gate)
        if gate.compares
    }
    for metric in metrics[1:]:
        policies = {policy for policy, _ in compared if (policy, metric) not in compared}
        is_harmed = (pl.col("most_gain") < -pl.col("margin")).fill_null(False)
        found = "the harm is at least " + _figure(-pl.col("most_gain"))
        yield _Check(policies, metric, f"the guardrail {metric} holds", found, ~is_harmed, False)


def _of_window(job: Job, leading: str, coverage: Coverage) -> Iterator[_Check]:
    gated = {policy for gate in job.gates for policy in job.gated_by(gate)}
    if coverage.has_stopped:
        dating = (gate for gate in job.gates if gate.newest_within_days is not None)
        policies = gated.difference(*map(job.gated_by, dating))
        found = pl.lit(f"it stops on {coverage.newest}")
        yield _Check(policies, leading, "the log reaches the window's end", found, pl.lit(False))
    if coverage.leaves_out_most:
        found = pl.lit(f"{coverage.left_out:.0%} are left out")
        yield _Check(gated, leading, "most of the window's rows count", found, pl.lit(False))


def _evidence(result: Evaluation) -> pl.DataFrame:
    """The figures of each headline. A gain is a lift, negated where lower is better."""

    def of(table: pl.DataFrame, keys: list[str], *figures: str | pl.Expr) -> pl.DataFrame:
        # All tables list the segments in one order.
        return table.select(*keys, *figures, segment=pl.int_range(pl.len()).over(keys))

    both, is_turned = ["policy", "metric"], pl.when("lower_is_better")
    lifts = result.lifts.select(*both, "lower", "upper", "decision", "no_worse")
    metrics = result.metrics.select("metric", "lower_is_better", "margin")
    gains = (
        is_turned.then(-pl.col("upper")).otherwise("lower").alias("least_gain"),
        is_turned.then(-pl.col("lower")).otherwise("upper").alias("most_gain"),
    )
    lifts = lifts.join(metrics, "metric", maintain_order="left")
    return (
        of(result.headlines, both, "verdict", "lower", "upper")
        .with_row_index("row")
        .join(of(lifts, both, *gains, "decision", "no_worse", "margin"), [*both, "segment"], "left")
        .join(of(result.diagnostics, ["policy"], "ess", "episodes"), ["policy", "segment"])
        .sort("row")
    )


def _test(condition: str, wanted: Any, coverage: Coverage | None) -> tuple[pl.Expr, pl.Expr]:
    """What was found, in words, and whether that passes."""
    verdict, answered = pl.col("verdict"), pl.when(~_IS_WITHHELD).then
    match condition:
        case "newest_within_days":
            assert coverage
            return pl.lit(str(coverage.silent_days)), pl.lit(coverage.silent_days <= wanted)
        case "episodes_above":
            return pl.col("episodes").cast(pl.String), pl.col("episodes") > wanted
        case "least_verdict":
            but = pl.when(decision="worse").then(pl.lit(", but the policy is worse"))
            return verdict + but.otherwise(pl.lit("")), verdict.is_in(["ok", wanted])
        case "no_worse":
            return _figure(answered("least_gain")), pl.col("no_worse")
        case "value_below":
            return _figure(answered("upper")), (answered("upper") < wanted).fill_null(False)
    figure = {
        "lift_above": answered("least_gain"),
        "value_above": answered("lower"),
        "ess_above": pl.col("ess"),
    }[condition]
    return _figure(figure), (figure > wanted).fill_null(False)


def _figure(number: pl.Expr) -> pl.Expr:
    return number.round_sig_figs(6).cast(pl.String).fill_null(_NO_ANSWER)
