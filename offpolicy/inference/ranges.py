"""How far returns can reach: as the user states, or as the log and its tails suggest."""

from typing import Any

import numpy as np

from offpolicy.arrays import Floats, divide, products_by, range_by
from offpolicy.inference import calibration
from offpolicy.inference.long_episodes import has_horizon
from offpolicy.policy.kinds import LOGGED
from offpolicy.sums.common import observed_range, return_powers, rewards_come_last, sample_size
from offpolicy.sums.episodes import discounts
from offpolicy.sums.ratios import per_unit
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, derived, statistic
from offpolicy.sums.totals import Total
from offpolicy.sums.weights import bounded_exp


@statistic
def pulls(rows: Rows, policy: str, metric: Metric) -> tuple[Total, Total]:
    """The largest square, and the sum of the squares, of the episodes' pulls on the lift.

    A pull is (w − 1) · G, and for the logger G. It is the returns' tail that is looked for, and
    heavy weights would pass for one, so w − 1 is capped.
    """
    episodes = rows.episodes
    pull = episodes.counted(rows.returns(metric))
    if policy != LOGGED:
        pull = pull * rows.own(policy, "excess", lambda: _excess(rows, policy))
    farthest = np.maximum(*range_by(episodes.segment, pull, episodes.segments)).clip(0)
    squares = products_by(episodes.segment, (pull, pull), episodes.segments)
    return Total(farthest**2, "max"), Total(squares)


def _excess(rows: Rows, policy: str) -> Floats:
    episodes, (shift, weights) = rows.episodes, rows.final_weights(policy)
    factor = weights * per_unit(bounded_exp(shift), episodes.segment)
    if episodes.sample_weight is not None:
        factor = divide(factor, episodes.sample_weight)
    np.minimum(factor, 1 + calibration.MOST_PULL, out=factor)
    factor -= 1
    return factor


@statistic
def reward_signs(rows: Rows, metric: Metric) -> tuple[Total, Total]:
    """Minus the lowest reward, and the highest."""
    episodes, rewards = rows.episodes, rows.rewards(metric)
    if episodes.segments == 1:
        return Total(-rewards.min(keepdims=True), "max"), Total(rewards.max(keepdims=True), "max")
    lowest, highest = (f.reduceat(rewards, episodes.starts) for f in (np.minimum, np.maximum))
    return episodes.largest(-lowest), episodes.largest(highest)


def range_statistics(case: Case) -> list[Statistic[Any]]:
    own = [pulls(case.policy, case.metric), return_powers(case.metric)]
    return [*own, *[reward_signs(case.metric)] * (not case.one_step)]


@derived
def plausible_range(sums: Sums, case: Case) -> tuple[Floats, Floats]:
    """The stated range of returns, or else the logged one, stretched where a tail is heavy."""
    low, high = _stretched(sums, case)
    if case.policy != LOGGED:
        logged = plausible_range(sums, case.logged)
        low, high = np.minimum(low, logged[0]), np.maximum(high, logged[1])
    return _as_stated(low, high, case.metric)


def allowed_range(sums: Sums, case: Case) -> tuple[Floats, Floats]:
    """What no policy's value can pass. Rewards along the way can add up to more than any return."""
    low, high = plausible_range(sums, case)
    if rewards_come_last(sums, case):
        return low, high
    steps = np.where(has_horizon(sums), discounts(case.gamma, sums.horizon).sum(), 1e100)
    below, above = (np.maximum(end.values, 0) * steps for end in sums[reward_signs(case.metric)])
    return _as_stated(np.minimum(low, -below), np.maximum(high, above), case.metric)


def _as_stated(low: Floats, high: Floats, metric: Metric) -> tuple[Floats, Floats]:
    lowest, highest = metric.bounds
    return np.where(np.isinf(lowest), low, lowest), np.where(np.isinf(highest), high, highest)


def _stretched(sums: Sums, case: Case) -> tuple[Floats, Floats]:
    """The logged range, wider by a multiple of the largest pull's share of the variance.

    That applies to an end which lies far from the mean, unless all returns other than 0 are of
    one size, as clicks are.
    """
    largest, total = (each.values for each in sums[pulls(case.policy, case.metric)])
    n = sample_size(sums, case)
    others, mean, size, square = (each.values / n for each in sums[return_powers(case.metric)])
    have_a_tail = square * others > size**2 * (1 + 1e-9)
    growth = np.interp(divide(largest, total), *calibration.TAIL_GROWTH) * have_a_tail
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    low, high = (
        end
        + (end - mean)
        * growth
        * np.interp(divide(np.abs(end - mean), deviation), *calibration.FAR_END)
        for end in observed_range(sums, case.metric)
    )
    lowest, highest = observed_range(sums, case.metric)
    # Returns that keep to one side of 0 stay there.
    return np.where(lowest < 0, low, lowest), np.where(highest > 0, high, highest)
