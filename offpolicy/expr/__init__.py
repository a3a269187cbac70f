"""Polars expressions for returns, first visits, importance weights and estimates.

They work on a frame in any row order. `episode` names the columns that identify an episode and
`step` the column that orders it; pass `step=None` if the rows are already in order. They check
nothing: a null or NaN input gives NaN in every row that depends on it, and a null estimate.
`target` is the new policy's probability of the logged action; w is an episode's importance weight,
G its return and n the number of episodes. Formulas follow Sutton & Barto (2018), sections 5.1, 5.5
and 5.9.
"""

from offpolicy.expr.columns import (
    discounted_return,
    first_visit,
    first_visit_pair,
    log_ratio,
    log_weight,
    log_weight_to_go,
    ratio,
    weight,
    weight_to_go,
)
from offpolicy.expr.estimates import ess, ois, pdis, wis
from offpolicy.expr.windows import running_sum

__all__ = [
    "discounted_return",
    "ess",
    "first_visit",
    "first_visit_pair",
    "log_ratio",
    "log_weight",
    "log_weight_to_go",
    "ois",
    "pdis",
    "ratio",
    "running_sum",
    "weight",
    "weight_to_go",
    "wis",
]
