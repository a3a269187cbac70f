"""Allowing for the longer episodes that a log without a horizon has not shown yet.

If weight and return both grow with length, those episodes would move the estimate more than any
logged one. The constants were chosen by simulation.
"""

import numpy as np

from offpolicy.arrays import Floats, divide
from offpolicy.estimators.sums import rescaling

_LONGEST = 10
_AT_A_HORIZON = 30


def weight_growth(lengths: Floats, log_weights: Floats) -> Floats:
    """The mean weight of the ten longest episodes over that of all, from sums by length."""
    longer = lengths[:, ::-1].cumsum(axis=1)[:, ::-1] - lengths
    weights = rescaling(log_weights, log_weights.max(axis=1, keepdims=True))

    def mean(chosen: np.ndarray) -> Floats:
        return divide((weights * chosen).sum(axis=1), (lengths * chosen).sum(axis=1))

    return divide(mean(longer < _LONGEST), mean(np.ones_like(lengths)))


def largest_pull(weights: Floats, earned: Floats, returns: tuple[Floats, Floats]) -> Floats:
    """The leverage at which a pseudo-episode moves `wis` as much as any bucket of episodes does."""
    total = weights.sum(axis=1)
    value = divide(earned.sum(axis=1), total)
    influence = divide(np.abs(earned - value[:, None] * weights).max(axis=1), total)
    return divide(influence, np.maximum(returns[1] - value, value - returns[0]))


def open_ended_factor(growth: Floats, leverage: Floats, tail: Floats, longest: Floats) -> Floats:
    """The multiple of the largest pull that the pseudo-episode gets.

    It is up to 3.5 if weights grow with length, 2 if they are heavy, and 6 if both. It is 0 if the
    returns look bounded, with a `tail` of under two standard deviations, or if many episodes,
    `longest`, have the greatest length, which shows a horizon.
    """
    heaviness = np.interp(leverage, (2e-3, 6e-3), (0, 1))
    factor = np.maximum(
        np.interp(growth, (2, 8), (0, 3.5)), heaviness * np.interp(growth, (1.5, 4), (2, 6))
    )
    return np.where(longest < _AT_A_HORIZON, factor * np.interp(tail, (2, 3.5), (0, 1)), 0.0)
