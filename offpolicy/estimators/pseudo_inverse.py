"""One reward for a list of L slots: Σ (Σₜ ρₜ − L + 1) · G / n (Swaminathan et al., 2017).

It holds if the reward's mean is a sum over the slots, and the logger fills them independently.
The weighted form is `wdr` on the errors G − q̂ₜ, from a start of Σₜ v̂ₜ − (L − 1) · G.
"""

from dataclasses import replace

import numpy as np

from offpolicy.estimators.base import OVERFLOW, Estimator, Forms
from offpolicy.estimators.wdr import WDR, wdr_forms, wdr_parts
from offpolicy.estimators.wpdis import per_decision
from offpolicy.inference.estimate import mean_of
from offpolicy.inference.trust import STEP_WEIGHTS
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Sums, statistic


@statistic
def pi_terms(rows: Rows, policy: str, metric: Metric) -> UnitSums:
    episodes = rows.episodes
    ratios = episodes.total(rows.weights(policy).by_row.bounded)
    weights = ratios - episodes.counts * (episodes.lengths - 1)
    return episodes.mean(weights * rows.returns(metric), np.zeros(episodes.segments))


def _forms(sums: Sums, case: Case) -> Forms:
    if case.one_step:
        return wdr_forms(sums, case)
    own = wdr_parts(sums, case).total()
    return Forms(per_decision(sums, case.logged), own, own, own)


PI = Estimator(
    name="pi",
    statistics=lambda case: [pi_terms(case.policy, case.metric)],
    estimate=lambda sums, case: mean_of(sums[pi_terms(case.policy, case.metric)]),
    trust=STEP_WEIGHTS,
    undefined=OVERFLOW,
)
WPI = replace(WDR, name="wpi", beside_logger=_forms)
