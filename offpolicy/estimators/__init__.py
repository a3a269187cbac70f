"""The estimators, one in each module.

Their formulas use the ratio ρₜ of the target's probability of the logged action to the logger's,
the weight wₜ = ρ₀ ⋯ ρₜ, an episode's last weight w and its return G, and the number n of episodes.
"""

from typing import Literal, TypeAlias

from offpolicy.estimators.base import Estimator
from offpolicy.estimators.dr import DR
from offpolicy.estimators.magic import MAGIC
from offpolicy.estimators.model import MODEL
from offpolicy.estimators.ois import OIS
from offpolicy.estimators.pdis import PDIS
from offpolicy.estimators.wdr import WDR
from offpolicy.estimators.wis import MEAN, WIS
from offpolicy.estimators.wpdis import WPDIS

__all__ = ["ESTIMATORS", "MEAN", "MODEL", "WDR", "WIS", "WPDIS", "Estimator", "EstimatorName"]

EstimatorName: TypeAlias = Literal["ois", "wis", "pdis", "wpdis", "dr", "wdr", "model", "magic"]
ESTIMATORS = {each.name: each for each in (OIS, WIS, PDIS, WPDIS, DR, WDR, MODEL, MAGIC)}
