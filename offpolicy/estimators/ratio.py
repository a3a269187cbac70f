"""A ratio of two expected returns: Σ Σₜ γᵗ wₜ rₜ over the same sum for the other outcome.

Its error is by the delta method (Deng, Knoblich & Lu, 2018).
"""

from offpolicy.estimators.base import Estimator
from offpolicy.inference.estimate import Estimate, ratio_estimates
from offpolicy.inference.trust import FINAL_WEIGHTS
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.common import extremes, return_powers
from offpolicy.sums.ratios import Term
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Sums, statistic


@statistic
def ratio_terms(rows: Rows, policies: tuple[str, ...], metric: Metric) -> UnitSums:
    assert metric.per
    terms = []
    for weights in map(rows.weights, policies):
        (a, a_shift), (b, b_shift) = (
            weights.episode_sums(rows.rewards(m)) for m in (metric, metric.per)
        )
        terms.append(Term(a, b, a_shift, b_shift))
    return rows.episodes.ratios(terms)


def _estimate(sums: Sums, case: Case) -> Estimate:
    return ratio_estimates(sums, ratio_terms(case.policies, case.metric), True)[case.position]


RATIO = Estimator(
    name="ratio",
    statistics=lambda case: [
        ratio_terms(case.policies, case.metric),
        *(each(case.metric.per or case.metric) for each in (extremes, return_powers)),
    ],
    estimate=_estimate,
    trust=FINAL_WEIGHTS,
    undefined="The episodes that follow the policy have nothing to divide by.",
)
