"""Ordinary importance sampling: Σ wG / n (Sutton & Barto, 2018, section 5.5)."""

from offpolicy.estimators.base import OVERFLOW, Estimator
from offpolicy.inference.estimate import mean_of
from offpolicy.inference.trust import FINAL_WEIGHTS
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import statistic


@statistic
def ois_terms(rows: Rows, policy: str, metric: Metric) -> UnitSums:
    shift, weights = rows.final_weights(policy)
    return rows.episodes.mean(weights * rows.returns(metric), shift)


OIS = Estimator(
    name="ois",
    statistics=lambda case: [ois_terms(case.policy, case.metric)],
    estimate=lambda sums, case: mean_of(sums[ois_terms(case.policy, case.metric)]),
    trust=FINAL_WEIGHTS,
    undefined=OVERFLOW,
)
