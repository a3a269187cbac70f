"""Weighted, or self-normalised, importance sampling: Σ wG / Σ w (Sutton & Barto, 2018, 5.5).

The logger's weights are all 1, which makes this its mean return.
"""

from dataclasses import replace

from offpolicy.estimators.base import Estimator
from offpolicy.inference.estimate import self_normalised
from offpolicy.inference.trust import FINAL_WEIGHTS
from offpolicy.sums.common import weighted_returns

WIS = Estimator(
    name="wis",
    statistics=lambda case: [weighted_returns(case.policies, case.metric)],
    estimate=self_normalised,
    trust=FINAL_WEIGHTS,
)
MEAN = replace(WIS, name="mean")
