"""Per-decision importance sampling: Σ Σₜ γᵗ wₜ rₜ / n (Sutton & Barto, 2018, section 5.9)."""

from offpolicy.estimators.base import OVERFLOW, Estimator
from offpolicy.inference.estimate import mean_of
from offpolicy.inference.trust import FINAL_WEIGHTS
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import statistic


@statistic
def pdis_terms(rows: Rows, policy: str, metric: Metric) -> UnitSums:
    return rows.episodes.mean(*rows.weights(policy).episode_sums(rows.rewards(metric)))


PDIS = Estimator(
    name="pdis",
    statistics=lambda case: [pdis_terms(case.policy, case.metric)],
    estimate=lambda sums, case: mean_of(sums[pdis_terms(case.policy, case.metric)]),
    trust=FINAL_WEIGHTS,
    undefined=OVERFLOW,
    by_default="multi-step",
)
