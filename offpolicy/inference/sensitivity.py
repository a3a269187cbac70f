"""How much hidden confounding would overturn a decision that rests on estimated propensities.

In the marginal sensitivity model (Tan, 2006), something unrecorded may multiply or divide the odds
of the logged actions by up to Λ. The true 1/μ − 1 is then within that factor of the estimate. For
any prediction q, a lift can therefore fall by no more than (Λ − 1) · N + (1 − 1/Λ) · P, where P and
N are the means of the positive and negative parts of (π − π₀)(1/μ − 1)(G − q) (Dorn & Guo, 2023).
"""

import numpy as np

from offpolicy.arrays import Floats, divide
from offpolicy.policy.kinds import LOGGED
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import statistic
from offpolicy.sums.totals import Total

PROPENSITY = "propensity"
"""The key of the propensities in `Rows.numbers`."""


@statistic
def exposure(
    rows: Rows, policy: str, baseline: str, metric: Metric, centres: tuple[float, ...]
) -> Total:
    """By segment, choice of q, and sign: ΣP and ΣN. The choices are the centres, and any model."""
    episodes, returns = rows.episodes, rows.returns(metric)

    def weights(name: str) -> Floats | float:
        return 0.0 if name == LOGGED else episodes.last(rows.weights(name).uncapped.bounded)

    with np.errstate(divide="ignore"):
        unlikeliness = -np.expm1(episodes.total(np.log(np.minimum(rows.numbers[PROPENSITY], 1))))
    factor = episodes.counts * (weights(policy) - weights(baseline)) * unlikeliness
    modelled = [name for name in (policy, baseline) if (name, metric) in rows.predictors]
    fitted = [
        episodes.first(rows.predictions(n, metric)[not episodes.is_one_step]) for n in modelled[:1]
    ]
    guesses: list[Floats | float] = [*centres, *fitted]
    terms = [factor * (returns - q) for q in guesses]
    parts = [
        [episodes.by_segment(np.maximum(sign * x, 0)).values for sign in (1, -1)] for x in terms
    ]
    return Total(np.moveaxis(np.array(parts), 2, 0))


def odds_ratio(parts: Floats, lower: Floats, upper: Floats) -> Floats:
    """By segment, the Λ at which an interval reaches 0; 1 if it holds 0, and NaN if there is none.

    `parts` are the means of `exposure`. Each choice of q gives a valid bound, so the best counts.
    """
    room = np.maximum(np.maximum(lower, -upper), 0)[:, None]
    steep, slow = np.moveaxis(np.where((lower > 0)[:, None, None], parts[..., ::-1], parts), 2, 0)
    # The larger root of steep · Λ² − (room + steep − slow) · Λ − slow.
    middle = room + steep - slow
    root = divide(middle + np.sqrt(middle**2 + 4 * steep * slow), 2 * steep, np.inf)
    root = np.where(steep > 0, root, divide(slow, np.maximum(slow - room, 0), np.inf))
    ratio: Floats = np.where(room > 0, root, 1.0).max(axis=1)
    return np.where(np.isnan(lower), np.nan, ratio)
