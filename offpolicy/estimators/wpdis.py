"""Weighted per-decision importance sampling: Σₜ γᵗ Σ wₜ rₜ / Wₜ (Thomas & Brunskill, 2016).

Wₜ is the sum of the weights at step t, in which a finished episode keeps its last weight. With one
step this is `wis`, and for the logger the mean return.
"""

from typing import Any

import numpy as np

from offpolicy.estimators.base import Estimator
from offpolicy.estimators.wis import WIS
from offpolicy.inference import calibration
from offpolicy.inference.estimate import Estimate, Partials, bucket_mean, self_normalised
from offpolicy.inference.trust import STEP_WEIGHTS, step_stakes
from offpolicy.policy.kinds import LOGGED
from offpolicy.sums.episodes import discounts
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, statistic
from offpolicy.sums.step_weights import step_weights, weight_powers
from offpolicy.sums.totals import Scaled


@statistic
def step_rewards(rows: Rows, policy: str, metric: Metric) -> Scaled:
    return rows.weights(policy).step_sums(rows.rewards(metric))


@statistic
def logged_returns(rows: Rows, metric: Metric) -> Scaled:
    return rows.episodes.by_bucket(rows.episodes.counted(rows.returns(metric)))


def step_means(sums: Sums, case: Case, weighted: Scaled) -> Partials:
    """γᵗ Σ wₜxₜ / Wₜ for each step. One without weight is undefined, unless little is at stake."""
    weights = step_weights(sums, case.policy)
    means, influences = weights.means(weighted, discounts(case.gamma, sums.horizon))
    means[~weights.alive & (step_stakes(sums, case.logged) > 1 / calibration.LEAST_ESS)] = np.nan
    return Partials.of_buckets(means, influences)


def _statistics(case: Case) -> list[Statistic[Any]]:
    if case.one_step:
        return WIS.statistics(case)
    if case.policy == LOGGED:
        return [logged_returns(case.metric)]
    return [weight_powers(case.policy), step_rewards(case.policy, case.metric)]


def per_decision(sums: Sums, case: Case) -> Estimate:
    if case.one_step:
        return self_normalised(sums, case)
    if case.policy == LOGGED:
        return bucket_mean(sums, sums[logged_returns(case.metric)]).total()
    return step_means(sums, case, sums[step_rewards(case.policy, case.metric)]).total()


WPDIS = Estimator("wpdis", _statistics, per_decision, STEP_WEIGHTS, by_default="multi-step")
