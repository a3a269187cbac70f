"""The tables of estimates, comparisons and diagnostics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats
from offpolicy.estimators import MODEL, WIS, Estimator
from offpolicy.estimators.distribution import tail_share
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.comparisons import Lift
from offpolicy.evaluation.leading import NOT_MARKOV, Lead
from offpolicy.evaluation.results.frames import by_segment
from offpolicy.inference.estimate import z_limit
from offpolicy.learners.tabular import MOST_PAIRS, MOST_STATES
from offpolicy.sums import common

_OUTSIDE = "By chance this estimate lies outside what the rewards allow. Read the headline."
_NO_Q = (
    f"It needs predictions, features, or a policy table of at most {MOST_STATES:,} states and "
    f"{MOST_PAIRS:,} pairs."
)


def _floats(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, pl.Float64)


def _texts(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, pl.String)


def estimates_table(policies: Sequence[Appraisal], segments: pl.DataFrame) -> pl.DataFrame:
    blocks = [block for policy in policies for block in _estimate_blocks(policy)]
    schema = _texts("policy", "estimator") | {"headline": pl.Boolean}
    schema |= _floats("value", "std_error", "lower", "upper") | _texts(
        "verdict", "reason", "metric"
    )
    return by_segment(blocks, schema, segments)


def comparisons_table(lifts: Sequence[Lift], segments: pl.DataFrame) -> pl.DataFrame:
    schema = _texts("policy", "baseline", "estimator") | _floats(
        "difference", "std_error", "lower", "upper"
    )
    schema |= _floats("relative", "relative_lower", "relative_upper") | _texts("decision", "metric")
    return by_segment([lift.row() for lift in lifts], schema | {"no_worse": pl.Boolean}, segments)


def diagnostics_table(policies: Sequence[Appraisal], segments: pl.DataFrame) -> pl.DataFrame:
    blocks = [_diagnostics_block(policy) for policy in policies]
    schema = _texts("policy") | {"episodes": pl.Int64, "steps": pl.Int64}
    schema |= _floats(
        "ess", "mean_weight", "max_weight_share", "unseen", "missed", "truncated_share"
    )
    return by_segment(blocks, schema, segments)


def _diagnostics_block(policy: Appraisal) -> dict[str, Any]:
    sums, final = policy.sums, policy.trust(WIS)
    episodes, share = common.episode_counts(sums), common.largest_share(sums, policy.case)
    missed = policy.trust(policy.headline).miss
    if policy.lead:
        missed = np.where(policy.lead.leads, policy.lead.answer.thin, missed)
    return {
        "policy": policy.name,
        "episodes": episodes,
        "steps": common.step_counts(sums),
        "ess": policy.ess,
        "mean_weight": np.where(final.mean_weight < 1e308, final.mean_weight, np.nan),
        "max_weight_share": np.where(share > 0, share, np.nan),
        "unseen": policy.unseen,
        "missed": missed,
        "truncated_share": sums[common.cuts()].values.sum(axis=1) / episodes,
    }


def _estimate_blocks(policy: Appraisal) -> list[dict[str, Any]]:
    """A Markov model takes the row of `model`. The average reward has no other."""
    if not (lead := policy.lead):
        return [_estimate_block(policy, each) for each in policy.shown]
    others = [each for each in policy.shown if each is not MODEL and not lead.question.average]
    blocks = [_estimate_block(policy, each) for each in others]
    for block in (block for block in blocks if block["headline"]):
        block["headline"] = ~lead.leads
        # The headline's reason is the one that is read, so it tells why no model stands in.
        for place in np.flatnonzero(~lead.leads & ~policy.answered(policy.headline)):
            if lead.reasons[place] != block["reason"][place]:
                block["reason"][place] += f" Nor can the model answer. {lead.reasons[place]}"
    return [*blocks, _model_block(policy, lead)]


def _model_block(policy: Appraisal, lead: Lead) -> dict[str, Any]:
    estimate, (verdicts, reasons) = lead.answer.estimate, lead.verdicts()
    lower, upper = np.where(lead.stands, lead.bounds(policy.alpha), np.nan)
    return {
        "policy": policy.name,
        "estimator": MODEL.name,
        "headline": lead.leads,
        "metric": policy.case.metric.name,
        "value": np.clip(estimate.value, *lead.allowed),
        "std_error": np.where(np.isfinite(estimate.value), estimate.std_error, np.nan),
        "lower": lower,
        "upper": upper,
        "verdict": verdicts,
        "reason": reasons,
    }


def _estimate_block(policy: Appraisal, estimator: Estimator) -> dict[str, Any]:
    estimate, leads = policy.estimate(estimator), estimator is policy.headline
    block = {"policy": policy.name, "estimator": estimator.name, "headline": leads}
    block["metric"] = policy.case.metric.name
    if estimate is None:
        reason = estimator.undefined if policy.name in policy.case.modelled else _NO_Q
        numbers = dict.fromkeys(("value", "std_error", "lower", "upper"), np.nan)
        return block | numbers | {"verdict": "insufficient", "reason": reason}
    defined = np.isfinite(estimate.value)
    stands = defined | (~policy.answered(policy.headline) & leads)
    verdicts, reasons = np.array(policy.verdicts(policy.headline), dtype=object).T
    verdicts[~stands], reasons[~stands] = "insufficient", estimator.undefined
    is_outside = defined & policy.answered(policy.headline) & ~policy.is_allowed(estimate.value)
    verdicts[is_outside], reasons[is_outside] = "insufficient", _OUTSIDE
    if estimator is MODEL:
        reasons[_model_disagrees(policy, estimate.value)] = NOT_MARKOV
    lower, upper = policy.bounds(estimator)
    return block | {
        "value": estimate.value,
        "std_error": np.where(defined, estimate.std_error, np.nan),
        "lower": lower,
        "upper": upper,
        "verdict": verdicts,
        "reason": reasons,
    }


def _model_disagrees(policy: Appraisal, model: Floats) -> Flags:
    """Whether the model lies outside the headline's interval, and further than chance allows.

    If the state is Markov, the difference varies no more than the headline does on a log the
    size of the model's sample.
    """
    sample = policy.plan.learners[policy.name].markov_sample(policy.case)
    if sample is None:
        return np.zeros(len(model), dtype=bool)
    headline = policy.interval(policy.headline, policy.alpha).estimate
    lower, upper = policy.bounds(policy.headline)
    z = z_limit(len(policy.case.policies) * len(model))
    is_far = np.abs(model - headline.value) > z * headline.std_error / np.sqrt(sample)
    disagrees: Flags = is_far & ((model < lower) | (model > upper))
    return disagrees


def metrics_table(loggers: Sequence[Appraisal]) -> pl.DataFrame:
    """What each metric is, from the logger's appraisal under it."""

    def described(logged: Appraisal) -> tuple[Any, ...]:
        metric, sums = logged.case.metric, logged.sums
        is_rate = (
            metric.level is None
            and not logged.plan.options.is_average
            and all(common.is_binary(sums, m) for m in (metric, metric.per) if m)
        )
        share = metric.level and (tail_share(metric) if metric.tail else metric.level)
        kind = logged.headline.name
        return (
            metric.name,
            kind,
            metric.per and metric.per.name,
            share,
            metric.lower_is_better,
            metric.margin,
            is_rate,
        )

    schema = _texts("metric", "kind", "per") | _floats("share") | {"lower_is_better": pl.Boolean}
    schema |= _floats("margin") | {"is_rate": pl.Boolean}
    return pl.DataFrame(list(map(described, loggers)), schema, orient="row")
