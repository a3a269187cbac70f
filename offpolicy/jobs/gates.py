"""Holding an evaluation to a job's gates."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from offpolicy.evaluation.frames import beside
from offpolicy.evaluation.options import LOGGED
from offpolicy.evaluation.result import Evaluation
from offpolicy.jobs.spec import Gate

_SCHEMA = {"policy": pl.String, "gate": pl.String, "found": pl.String, "passed": pl.Boolean}
_FIGURES = {"lift_above": "lift", "value_above": "lower", "ess_above": "ess"}


def judged(gates: Sequence[Gate], result: Evaluation) -> pl.DataFrame:
    """One row for each condition, policy and segment. What cannot be judged has not passed."""
    segments, evidence = _evidence(result)
    tables = [beside(segments.clear(), pl.DataFrame(schema=_SCHEMA), "by")]
    for gate in gates:
        is_meant = (
            evidence["policy"] == gate.policy if gate.policy else evidence["policy"] != LOGGED
        )
        keys = segments.filter(is_meant) if result.by else segments
        for condition, wanted in gate.conditions.items():
            found, passed = _test(condition, wanted)
            name = pl.lit(f"{condition} = {wanted}")
            rows = evidence.filter(is_meant).select("policy", gate=name, found=found, passed=passed)
            tables.append(beside(keys, rows, "by"))
    return pl.concat(tables)


def _evidence(result: Evaluation) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The segment of each headline, and its figures. All tables list them in one order."""
    headlines, lifts = result.headlines, result.comparisons.filter(baseline=LOGGED)
    headlines, diagnostics = (
        table.filter(pl.col("policy") != LOGGED) for table in (headlines, result.diagnostics)
    )
    assert headlines["policy"].equals(lifts["policy"])
    figures = headlines.select("policy", "verdict", "lower").with_columns(
        lift=lifts["lower"], ess=diagnostics["ess"]
    )
    return headlines[:, : len(result.by)] if result.by else pl.DataFrame(), figures


def _test(condition: str, wanted: Any) -> tuple[pl.Expr, pl.Expr]:
    """What was found, in words, and whether that passes."""
    verdict = pl.col("verdict")
    if condition == "least_verdict":
        return verdict, verdict.is_in(["ok", wanted])
    figure = pl.col(_FIGURES[condition])
    if condition != "ess_above":
        figure = pl.when(verdict != "insufficient").then(figure)
    found = figure.round_sig_figs(6).cast(pl.String).fill_null("too little evidence")
    return found, (figure > wanted).fill_null(False)
