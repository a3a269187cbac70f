"""What the lifts over the baseline say together: across metrics, segments and candidates."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import chdtrc

from offpolicy.arrays import divide
from offpolicy.evaluation.comparisons import Lift
from offpolicy.evaluation.results.frames import by_segment
from offpolicy.policy.kinds import LOGGED

_NAMES = {"policy": pl.String, "baseline": pl.String}


def decisions_table(lifts: Sequence[Lift], segments: pl.DataFrame) -> pl.DataFrame:
    """One decision over all metrics, and the first that holds it back from `better`.

    A policy is better if it is so in the leading metric, and within the margin of every other.
    All must be shown, so no error rate is shared among them (Berger, 1982). It is worse if it is
    so in the leading metric, or beyond the margin of another.
    """
    by_policy: dict[str, list[Lift]] = {}
    for lift in lifts:
        by_policy.setdefault(lift.new.name, []).append(lift)
    blocks = []
    for name, (leading, *guardrails) in by_policy.items():
        outcome = leading.row()["decision"]
        passes = np.array([outcome == "better", *(each.row()["no_worse"] for each in guardrails)])
        fails = np.array([outcome == "worse", *(each.is_beyond_margin for each in guardrails)])
        first = np.where(fails.any(axis=0), fails.argmax(axis=0), passes.argmin(axis=0))
        metrics = np.array([each.new.case.metric.name for each in (leading, *guardrails)], object)
        decision = np.select(
            [fails.any(axis=0), passes.all(axis=0)], ["worse", "better"], "undecided"
        )
        held_by = np.where(decision == "better", None, metrics[first])
        blocks.append(
            {"policy": name, "baseline": leading.old.name, "decision": decision, "held_by": held_by}
        )
    return by_segment(blocks, _NAMES | {"decision": pl.String, "held_by": pl.String}, segments)


def heterogeneity_table(lifts: Sequence[Lift], confidence: float) -> pl.DataFrame:
    """Whether a lift differs between the segments that have an interval, by Cochran's (1954) Q.

    Its errors are those that the intervals imply, so what widens them counts here too.
    """
    rows, policies = [], len({lift.new.name for lift in lifts})
    for lift in lifts:
        error = np.maximum((lift.upper - lift.lower) / (2 * lift.quantile), lift.std_error)
        # Where the two act alike in the log, they may still differ in the next episode.
        one_more = divide(np.ptp(lift.new.returns, axis=0), np.minimum(lift.new.ess, lift.old.ess))
        error = np.where(error == 0, one_more, error)
        known = error > 0
        weights, values, p_value = error[known] ** -2.0, lift.difference[known], None
        if (count := int(known.sum())) > 1:
            p_value = float(
                chdtrc(count - 1, weights @ (values - np.average(values, weights=weights)) ** 2)
            )
        differs = p_value is not None and p_value < (1 - confidence) / policies
        rows.append(
            (lift.new.name, lift.old.name, lift.new.case.metric.name, count, p_value, differs)
        )
    schema = _NAMES | {
        "metric": pl.String,
        "segments": pl.Int64,
        "p_value": pl.Float64,
        "differs": pl.Boolean,
    }
    return pl.DataFrame(rows, schema, orient="row")


def ranking_table(lifts: Sequence[Lift], decisions: pl.DataFrame) -> pl.DataFrame:
    """The candidates by their `expected` lift in one metric, from all its comparisons.

    That is the estimate drawn toward the candidates' mean, by as much as their differences are
    noise (Efron & Morris, 1975), so the first is not flattered by having been picked.
    `decision` is the one over all metrics.
    """
    baseline = lifts[0].old
    own = [each for each in lifts if each.old is baseline and each.new.name != LOGGED]
    places = {each.new.name: place for place, each in enumerate(own)}
    values, noise = np.array([each.difference[0] for each in own]), np.zeros((len(own), len(own)))
    for each in (each for each in lifts if {each.new.name, each.old.name} <= places.keys()):
        noise[places[each.new.name], places[each.old.name]] = each.std_error[0] ** 2
    expected, known = (
        np.full(len(own), np.nan),
        np.flatnonzero([np.isfinite(each.lower[0]) for each in own]),
    )
    if len(known):
        noise = (noise + noise.T)[np.ix_(known, known)]
        # Each one's variance about their mean follows from the variances of the differences.
        variances = np.maximum(noise.mean(axis=1) - noise.mean() / 2, 0)
        mean = np.average(values[known], weights=divide(1.0, variances + values[known].var(), 1.0))
        spread = max(np.mean((values[known] - mean) ** 2 - variances), 0.0)
        expected[known] = mean + (values[known] - mean) * divide(spread, spread + variances, 1.0)
    rows = [each.row() for each in own]
    for row, value in zip(rows, expected, strict=True):
        row["decision"] = decisions.filter(policy=row["policy"])["decision"].item()
        row["expected"] = np.clip(value, row["lower"], row["upper"])
    schema = (
        _NAMES
        | dict.fromkeys(("expected", "difference", "lower", "upper"), pl.Float64)
        | {"decision": pl.String}
    )
    schema |= {"metric": pl.String}
    is_falling = not baseline.case.metric.lower_is_better
    table = by_segment(rows, schema, pl.DataFrame())
    ranked = table.sort(
        "expected", "difference", descending=is_falling, nulls_last=True, maintain_order=True
    )
    return ranked.with_columns(
        rank=pl.when(pl.col("expected").is_not_null()).then(pl.int_range(1, pl.len() + 1))
    )
