"""Doubly robust: mean V̂₀ + Σ Σₜ γᵗ wₜ dₜ / n (Jiang & Li, 2016).

The error dₜ = rₜ + γ V̂(sₜ₊₁) − Q̂(sₜ, aₜ) corrects the model, so that it may be wrong.
"""

import numpy as np

from offpolicy.estimators.base import OVERFLOW, Estimator
from offpolicy.inference.estimate import mean_of
from offpolicy.inference.trust import FINAL_WEIGHTS
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.ratios import per_unit
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import statistic
from offpolicy.sums.totals import rescaling


@statistic
def dr_terms(rows: Rows, policy: str, metric: Metric) -> UnitSums:
    episodes, (_, v_hat) = rows.episodes, rows.predictions(policy, metric)
    correction, shift = rows.weights(policy).episode_sums(rows.errors(policy, metric))
    scale = np.maximum(shift, 0.0)
    values = episodes.counted(episodes.first(v_hat)) * per_unit(np.exp(-scale), episodes.segment)
    values += correction * per_unit(rescaling(shift, scale), episodes.segment)
    return episodes.mean(values, scale)


DR = Estimator(
    name="dr",
    statistics=lambda case: [dr_terms(case.policy, case.metric)],
    estimate=lambda sums, case: mean_of(sums[dr_terms(case.policy, case.metric)]),
    trust=FINAL_WEIGHTS,
    undefined=OVERFLOW,
    needs_model=True,
)
