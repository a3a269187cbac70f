"""The tables of estimates, comparisons and diagnostics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from offpolicy.arrays import Flags
from offpolicy.estimators.fitted_q import MOST_BACKUPS, MOST_PAIRS, MOST_STATES
from offpolicy.evaluation.comparisons import compare_all
from offpolicy.evaluation.frames import by_segment
from offpolicy.evaluation.judging import Judge, Judged
from offpolicy.evaluation.plan import Plan

NOT_MARKOV = (
    "The fitted model disagrees with the headline beyond chance, so the state may not be Markov: "
    "it may hide something that affects the outcome. The headline does not assume that it is."
)
_FALSE_ALARMS = 0.001
_NO_Q = (
    f"It needs predictions, or a policy table of at most {MOST_STATES:,} states and "
    f"{MOST_PAIRS:,} pairs."
)
_TOO_LONG = f"The model's values did not settle within {MOST_BACKUPS:,} steps."
_NO_WEIGHT = "No logged episode follows the policy to its end, so there is no weight to divide by."
_OVERFLOW = "The weights are too large for this estimate to be a number."


def _floats(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, pl.Float64)


def _texts(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, pl.String)


def estimates_table(
    policies: Sequence[Judged], judge: Judge, segments: pl.DataFrame, plan: Plan
) -> pl.DataFrame:
    blocks = []
    for policy in policies:
        for estimator in policy.shown:
            block = _estimate_block(policy, estimator, judge)
            if estimator == "model" and policy.name in plan.modelled:
                doubted = _model_disagrees(policy, judge, len(policies), plan.halvings)
                block["reason"] = [
                    NOT_MARKOV if d else r for d, r in zip(doubted, block["reason"], strict=True)
                ]
            blocks.append(block)
    schema = _texts("policy", "estimator") | {"headline": pl.Boolean}
    schema |= _floats("value", "std_error", "lower", "upper") | _texts("verdict", "reason")
    return by_segment(blocks, schema, segments)


def comparisons_table(
    policies: Sequence[Judged], judge: Judge, segments: pl.DataFrame
) -> pl.DataFrame:
    schema = _texts("policy", "baseline", "estimator") | _floats(
        "difference", "std_error", "lower", "upper"
    )
    schema |= _floats("relative", "relative_lower", "relative_upper") | _texts("decision")
    return by_segment(compare_all(policies, judge), schema, segments)


def diagnostics_table(
    policies: Sequence[Judged], judge: Judge, segments: pl.DataFrame
) -> pl.DataFrame:
    totals = judge.totals
    largest_share = np.where(totals.largest_shares > 0, totals.largest_shares, np.nan)
    blocks = [
        {
            "policy": policy.name,
            "episodes": totals.total("episodes"),
            "steps": totals.total("steps"),
            "ess": policy.own.final.ess,
            "mean_weight": np.where(
                policy.own.final.mean_weight < 1e308, policy.own.final.mean_weight, np.nan
            ),
            "max_weight_share": largest_share[:, policy.own.position],
            "unseen": np.nan if policy.own.unseen is None else policy.own.unseen,
            "missed": policy.own.trust(policy.headline).miss,
            "truncated_share": totals.total("truncated") / totals.total("episodes"),
        }
        for policy in policies
    ]
    schema = _texts("policy") | {"episodes": pl.Int64, "steps": pl.Int64}
    schema |= _floats(
        "ess", "mean_weight", "max_weight_share", "unseen", "missed", "truncated_share"
    )
    return by_segment(blocks, schema, segments)


def _estimate_block(policy: Judged, estimator: str, judge: Judge) -> dict[str, Any]:
    estimate = policy.own.estimates.get(estimator)
    block = {
        "policy": policy.name,
        "estimator": estimator,
        "headline": estimator == policy.headline,
    }
    if estimate is None:
        reason = _TOO_LONG if "wdr" in policy.own.estimates else _NO_Q
        numbers = dict.fromkeys(("value", "std_error", "lower", "upper"), np.nan)
        return (
            block | numbers | {"verdict": "insufficient", "reason": [reason] * len(policy.verdicts)}
        )
    defined = np.isfinite(estimate.value)
    undefined = "insufficient", _OVERFLOW if estimator in ("ois", "pdis", "dr") else _NO_WEIGHT
    stands = defined | (~policy.answered & (estimator == policy.headline))
    verdicts = [own if ok else undefined for own, ok in zip(policy.verdicts, stands, strict=True)]
    lower, upper = judge.bounds(policy, estimator)
    return block | {
        "value": estimate.value,
        "std_error": np.where(defined, estimate.std_error, np.nan),
        "lower": lower,
        "upper": upper,
        "verdict": [verdict for verdict, _ in verdicts],
        "reason": [reason for _, reason in verdicts],
    }


def _model_disagrees(policy: Judged, judge: Judge, policies: int, halvings: int) -> Flags:
    """Whether the model lies outside the headline's interval, and further than chance allows.

    If the state is Markov, the difference varies no more than the headline does on a log the
    size of the model's sample.
    """
    model = policy.own.estimates.get("model")
    if model is None:
        return np.zeros(judge.totals.segments, dtype=bool)
    headline = policy.own.estimates[policy.headline]
    lower, upper = judge.bounds(policy, policy.headline)
    z = -float(ndtri(_FALSE_ALARMS / (2 * policies * judge.totals.segments)))
    is_far = np.abs(model.value - headline.value) > z * headline.std_error * 2 ** (halvings / 2)
    return is_far & ((model.value < lower) | (model.value > upper))
