"""Weighted doubly robust: mean V̂₀ + Σₜ γᵗ Σ wₜ dₜ / Wₜ (Thomas & Brunskill, 2016).

It is the model's value, corrected by `wpdis` of the errors dₜ = rₜ + γ V̂(sₜ₊₁) − Q̂(sₜ, aₜ).
"""

from typing import Any

import numpy as np

from offpolicy.arrays import Floats, divide
from offpolicy.estimators.base import Estimator, Forms
from offpolicy.estimators.wpdis import per_decision, step_means
from offpolicy.inference.estimate import Partials, bucket_mean, ratio_estimates
from offpolicy.inference.trust import STEP_WEIGHTS
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.ratios import Term
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, statistic
from offpolicy.sums.step_weights import weight_powers
from offpolicy.sums.totals import Scaled


@statistic
def step_errors(rows: Rows, policy: str, metric: Metric) -> tuple[Scaled, Scaled]:
    """Σ V̂₀ by bucket, and Σ wₜdₜ by step and bucket."""
    episodes, (_, v_hat) = rows.episodes, rows.predictions(policy, metric)
    start = episodes.by_bucket(episodes.counted(episodes.first(v_hat)))
    return start, rows.weights(policy).step_sums(rows.errors(policy, metric))


@statistic
def one_step_errors(
    rows: Rows, policies: tuple[str, ...], metric: Metric, controlled: bool
) -> UnitSums:
    """The mean of V̂, Σ wd / Σ w and perhaps the mean of w, for each policy in turn."""
    episodes, terms = rows.episodes, []
    for policy in policies:
        shift, weights = rows.final_weights(policy)
        terms.append(episodes.mean_term(episodes.counted(rows.predictions(policy, metric)[1])))
        terms.append(Term(weights * rows.errors(policy, metric), weights, shift, shift))
        terms += [episodes.mean_term(weights, shift)] * controlled
    return episodes.ratios(terms)


@statistic
def step_advantages(rows: Rows, policy: str, metric: Metric) -> Scaled:
    """Σ wₜ(Q̂ − V̂) by step and bucket, which has a mean of 0."""
    return rows.weights(policy).step_sums(np.subtract(*rows.predictions(policy, metric)))


@statistic
def one_step_forms(rows: Rows, policy: str, metric: Metric) -> UnitSums:
    """The means of r and V̂, and the weighted ones of r − Q̂, r − V̂ and r."""
    episodes, (shift, weights), rewards = (
        rows.episodes,
        rows.final_weights(policy),
        rows.rewards(metric),
    )
    q_hat, v_hat = rows.predictions(policy, metric)
    means = [episodes.mean_term(episodes.counted(each)) for each in (rewards, v_hat)]
    weighted = (weights * each for each in (rewards - q_hat, rewards - v_hat, rewards))
    return episodes.ratios([*means, *(Term(each, weights, shift, shift) for each in weighted)])


def _statistics(case: Case) -> list[Statistic[Any]]:
    own = case.policy, case.metric
    if case.one_step:
        return [one_step_errors(case.modelled, case.metric, case.controlled), one_step_forms(*own)]
    return [weight_powers(case.policy), step_errors(*own), step_advantages(*own)]


def wdr_forms(sums: Sums, case: Case) -> Forms:
    if case.one_step:
        wanted = one_step_forms(case.policy, case.metric)
        logged, start, by_pair, by_state, sampled = ratio_estimates(sums, wanted, case.clustered)
        return Forms(logged, start.plus(by_pair), start.plus(by_state), sampled)
    robust, advantages = (
        wdr_parts(sums, case).total(),
        sums[step_advantages(case.policy, case.metric)],
    )
    logged, sampled = per_decision(sums, case.logged), per_decision(sums, case)
    return Forms(logged, robust, robust.plus(step_means(sums, case, advantages).total()), sampled)


def wdr_parts(sums: Sums, case: Case) -> Partials:
    """The mean of V̂₀, and then each step's correction."""
    if case.one_step:
        each, everyone = (
            2 + case.controlled,
            ratio_estimates(sums, _statistics(case)[0], case.clustered),
        )
        start, correction, *mean_weight = everyone[each * case.modelled.index(case.policy) :][:each]
        # If the model errs in the heaviest rows, the mean weight tells how many the log has drawn.
        return Partials.of_estimates(
            [start, correction.controlled_by(*mean_weight) if mean_weight else correction]
        )
    starts, errors = sums[step_errors(case.policy, case.metric)]
    return bucket_mean(sums, starts).followed_by(step_means(sums, case, errors))


def misfit(sums: Sums, case: Case) -> Floats:
    """The bias that may be left, on one step, if both the propensities and Q̂ are fitted.

    It is the weights' imbalance in the part of the reward that Q̂ misses, which cannot be seen.
    Their imbalance in Q̂ can: it is the gap between `wis` and `wdr`. The one is taken to be as
    many standard errors as the other.
    """
    forms = wdr_forms(sums, case)
    seen, error = forms.sampled.minus(forms.robust), forms.robust.std_error
    return divide(np.abs(seen.value), np.maximum(seen.std_error, 0.01 * error)) * error


WDR = Estimator(
    name="wdr",
    statistics=_statistics,
    estimate=lambda sums, case: wdr_parts(sums, case).total(),
    trust=STEP_WEIGHTS,
    needs_model=True,
    beside_logger=wdr_forms,
)
