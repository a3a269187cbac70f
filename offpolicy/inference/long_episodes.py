"""Widening intervals for episodes longer than any logged, where lengths have no fixed limit.

If weight and return both grow with length, those episodes would move the estimate more than any
logged one.
"""

import numpy as np

from offpolicy.arrays import Floats, Ints, divide
from offpolicy.inference import calibration
from offpolicy.sums.common import lengths, observed_range
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Sums, statistic
from offpolicy.sums.totals import Scaled, rescaling


@statistic
def final_weight_sums(rows: Rows, policy: str, metric: Metric) -> tuple[Scaled, Scaled, Scaled]:
    """Σw by length, and Σw and ΣwG by bucket."""
    episodes, (shift, weights) = rows.episodes, rows.final_weights(policy)
    by_length = episodes.by_length(weights).values
    return (
        Scaled(np.broadcast_to(shift[:, None], by_length.shape).copy(), by_length[..., None]),
        episodes.by_bucket(weights, shift),
        episodes.by_bucket(weights * rows.returns(metric), shift),
    )


def last_steps(sums: Sums) -> Ints:
    """Each segment's greatest t."""
    shorter_by: Ints = (sums[lengths()].values[:, ::-1] > 0).argmax(axis=1)
    return sums.horizon - 1 - shorter_by


def have_unequal_lengths(sums: Sums) -> np.ndarray:
    return np.asarray(np.count_nonzero(sums[lengths()].values, axis=1) > 1)


def has_horizon(sums: Sums) -> np.ndarray:
    """Where all episodes, or many, have the greatest length."""
    at_the_end = sums[lengths()].values[np.arange(len(sums)), last_steps(sums)]
    return np.asarray((at_the_end >= calibration.AT_A_HORIZON) | ~have_unequal_lengths(sums))


def unlogged_leverage(sums: Sums, case: Case, tail: Floats) -> Floats:
    """The leverage of an episode that is longer than any in the log.

    It is a multiple of the largest pull that a logged one has: more if weights grow with length.
    It is 0 if the log shows a horizon, or if the returns look bounded, with their farthest only
    `tail` standard deviations from their mean.
    """
    by_length, weights, earned = sums[final_weight_sums(case.policy, case.metric)]
    growth = _weight_growth(sums[lengths()].values, by_length.logarithms()[..., 0])
    factor = np.interp(growth, *calibration.GROWTH)
    factor = np.where(has_horizon(sums), 0.0, factor * np.interp(tail, *calibration.LONG_TAIL))
    pull = _largest_pull(weights.by_bucket, earned.by_bucket, observed_range(sums, case.metric))
    return np.minimum(factor * pull, 1.0)


def _weight_growth(episodes: Floats, log_weights: Floats) -> Floats:
    """The mean weight of the longest episodes over that of all, from sums by length."""
    longer = episodes[:, ::-1].cumsum(axis=1)[:, ::-1] - episodes
    weights = rescaling(log_weights, log_weights.max(axis=1, keepdims=True))

    def mean(chosen: np.ndarray) -> Floats:
        return divide((weights * chosen).sum(axis=1), (episodes * chosen).sum(axis=1))

    return divide(mean(longer == 0), mean(np.ones_like(episodes)))


def _largest_pull(weights: Floats, earned: Floats, returns: tuple[Floats, Floats]) -> Floats:
    """The leverage at which a pseudo-episode moves `wis` as much as any bucket of episodes does."""
    total = weights.sum(axis=1)
    value = divide(earned.sum(axis=1), total)
    influence = divide(np.abs(earned - value[:, None] * weights).max(axis=1), total)
    return divide(influence, np.maximum(returns[1] - value, value - returns[0]))
