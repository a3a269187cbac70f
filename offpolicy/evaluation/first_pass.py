"""The first pass over a batch: every sum that needs nothing from the rest of the log."""

from dataclasses import replace
from typing import Any

import numpy as np

from offpolicy.arrays import Floats, max_by
from offpolicy.estimators.episodes import Episodes
from offpolicy.estimators.pair_counts import PairCounts
from offpolicy.estimators.sums import Summary, Total
from offpolicy.estimators.terms import clipped, logged_sums, prediction_sums, sampling_sums
from offpolicy.estimators.transitions import Transitions
from offpolicy.evaluation.activity import Activity
from offpolicy.evaluation.heaviest import Heaviest
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.view import View, episode_hashes
from offpolicy.logs import Batch
from offpolicy.logs.fingerprint import Fingerprint
from offpolicy.logs.probabilities import Probabilities
from offpolicy.logs.window import CLOCK

ACTIVITY = "activity"


def first_pass(batch: Batch, plan: Plan) -> Summary:
    probabilities = Probabilities(batch, plan.weighting)
    view = View.of(batch, plan)
    episodes, cap = view.episodes, plan.options.clip
    logged = logged_sums(episodes)
    sums, paired = logged.sums, logged.paired
    sums["truncated"] = Total(episodes.by_segment(batch.truncated.astype(np.float64)))
    shared = _pair_counts(batch, episodes, probabilities, plan)
    for name in plan.weighting.targets:
        log_ratios = probabilities.log_ratio(name)
        log_weights = batch.running_sum(log_ratios)
        if name in plan.weighting.tables:
            sums[plan.key(name, "largest ratio")] = _largest(episodes, log_ratios)
        if name in plan.predictions:
            q_hat, v_hat = (batch.numbers(column.name) for column in plan.predictions[name])
            sums[plan.key(name, "predictions")] = prediction_sums(
                episodes, log_ratios, q_hat, v_hat
            )
        if cap is not None:
            log_weights, sums[plan.key(name, "clipped")] = clipped(episodes, log_weights, cap)
        own = sampling_sums(episodes, log_weights, plan.estimators)
        sums |= {plan.key(name, quantity): value for quantity, value in own.sums.items()}
        paired += own.paired
        shared[plan.key(name, "heaviest")] = Heaviest.of(batch, episodes, log_weights)
        if name in plan.learned:
            shared[plan.key(name, "fingerprint")] = Fingerprint.of(batch, plan.learned[name])
    sums["paired"] = episodes.ratios(paired)
    if batch.has(CLOCK):
        shared[ACTIVITY] = Activity.of(batch)
    return Summary(view.segments, sums, shared)


def moved(summary: Summary, rows: int, plan: Plan) -> Summary:
    """The summary of the same batch, if it lay so many rows further on in the log."""
    keys = [plan.key(name, "heaviest") for name in plan.weighting.targets] if plan.bandit else []
    tops = {key: replace(summary.shared[key], keys=summary.shared[key].keys + rows) for key in keys}
    return replace(summary, shared=summary.shared | tops)


def _largest(episodes: Episodes, by_row: Floats) -> Total:
    if episodes.segments == 1:
        return Total(by_row.max(keepdims=True), "max")
    return Total(max_by(episodes.each_row(episodes.segment), by_row, episodes.segments), "max")


def _pair_counts(
    batch: Batch, episodes: Episodes, probabilities: Probabilities, plan: Plan
) -> dict[str, Any]:
    """For each index, what tells where the log has support, and what Q̂ is fitted on."""
    shared: dict[str, Any] = {}
    modelled = {plan.weighting.tables[name].index for name in plan.modelled}
    logger = plan.weighting.logger
    for index in plan.indexes:
        codes = probabilities.codes[index]
        logged = None if logger and logger.index is index else probabilities.propensity
        shared[plan.index_key(index, "pairs")] = PairCounts.of(len(index), codes.pairs, logged)
        if index in modelled:
            shared[plan.index_key(index, "transitions")] = Transitions.of(
                episodes,
                episode_hashes(batch),
                codes.states,
                codes.pairs,
                len(index),
                plan.halvings,
            )
    return shared
