"""How far a policy's weights can be trusted: their concentration, and the mass that they miss.

An estimator rests either on episodes' last weights, `FINAL_WEIGHTS`, or on the weights at every
step, `STEP_WEIGHTS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpolicy.arrays import Floats, divide, range_by
from offpolicy.inference import calibration
from offpolicy.inference.estimate import self_normalised
from offpolicy.inference.long_episodes import (
    final_weight_sums,
    has_horizon,
    have_unequal_lengths,
    last_steps,
    unlogged_leverage,
)
from offpolicy.sums import common
from offpolicy.sums.episodes import discounts
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, derived, statistic
from offpolicy.sums.step_weights import step_weights, weight_powers
from offpolicy.sums.totals import Total


@dataclass(frozen=True)
class Trust:
    """By segment. Sums run over units: clusters if there are any, and else episodes.

    Attributes:
        ess: The effective sample size, (Σw)² / Σw².
        leverage: h = Σw³ / (Σw · Σw²), the share of the weight that a heavy unit has.
        mean_weight: Σw / n, whose expectation is 1.
        z: The standard errors by which the mean weight differs from 1.
        miss: The share of the target's probability for which the log shows no outcome.
        stepwise: Whether these are the worst over the steps, and not the final weights' alone.
        sides: The shares of the leverage that a unit at the low and at the high end can have.
    """

    ess: Floats
    leverage: Floats
    mean_weight: Floats
    z: Floats
    miss: Floats
    stepwise: bool = False
    sides: tuple[Floats | float, Floats | float] = (1.0, 1.0)


@dataclass(frozen=True)
class TrustKind:
    """The weights that an estimator rests on: the sums that describe them, and the trust in them.

    `of` also takes, by segment, the z below which a mean weight under 1 counts as missed mass.
    """

    statistics: Callable[[Case], list[Statistic[Any]]]
    of: Callable[[Sums, Case, Floats], Trust]


def plain_trust(sums: Sums, case: Case, z_floor: Floats) -> Trust:
    """The trust in the final weights, as if there were no longer episodes than the log's."""
    ratios, own = common.final_ratios(sums, case), case.position
    shares, total = ratios.share_products, ratios.total[:, own]
    squares = shares[:, own, own]
    spread = np.maximum(squares - 2 * shares[:, own, 0] + shares[:, 0, 0], 0)
    with np.errstate(divide="ignore"):
        log_mean = np.log(total / ratios.total[:, 0]) + ratios.b_shift[:, own]
    leverage = divide(ratios.cubes[:, own], total**3 * squares, 1.0)
    mean, z = _mean_and_z(
        log_mean, spread * divide(ratios.units, ratios.units - 1), shares[:, 0, 0]
    )
    missed = _missed(mean, z, leverage, z_floor)
    return Trust(divide(1.0, squares), leverage, mean, z, missed, sides=_sides(sums, case))


@derived
def logged_trust(sums: Sums, case: Case) -> Trust:
    return plain_trust(sums, case.logged, np.zeros(len(sums)))


def final_trust(sums: Sums, case: Case, z_floor: Floats) -> Trust:
    trust = plain_trust(sums, case, z_floor)
    if case.one_step:
        return trust
    leverage = np.maximum(trust.leverage, _long_episode(sums, case))
    if not common.rewards_come_last(sums, case):
        # Long episodes then have both the heaviest weights and the most extreme returns.
        leverage = np.maximum(
            leverage, common.largest_share(sums, case) * have_unequal_lengths(sums)
        )
    return replace(trust, leverage=leverage)


def step_trust(sums: Sums, case: Case, z_floor: Floats) -> Trust:
    """The worst over the steps, each scaled by its stake.

    Steps know only episodes, so their concentration is raised by as much as clusters raise that
    of the final weights.
    """
    final = plain_trust(sums, case, z_floor)
    if case.one_step:
        return final
    weights, stakes = step_weights(sums, case.policy), _remaining_stakes(sums, case.logged)
    counts, logged = sums[common.counts()].by_bucket, logged_trust(sums, case.logged)
    total, buckets = counts.sum(axis=1, keepdims=True), counts.shape[1]
    deviations = weights.shares - (counts / total)[:, None, :]
    spread = np.einsum("gtb,gtb->gt", deviations, deviations) * buckets / (buckets - 1)
    mean, z = _mean_and_z(weights.log_total - np.log(total), spread, 1 / logged.ess[:, None])

    def by_unit(by_episode: Floats, of_final: Floats) -> Floats:
        return np.minimum(by_episode * np.maximum(of_final / by_episode[:, -1], 1.0)[:, None], 1.0)

    leverage = by_unit(weights.leverage(), final.leverage)
    inverse_ess = by_unit(weights.inverse_ess(), divide(1.0, final.ess, 1.0))
    unlogged = _long_episode(sums, case) * stakes[np.arange(len(sums)), last_steps(sums)]
    worst = calibration.STEP_SHARE * (stakes * leverage).max(axis=1)
    last_matters = stakes[:, -1] * np.abs(final.mean_weight - 1) >= calibration.ROUNDED_PROPENSITIES
    return replace(
        final,
        ess=np.minimum(1 / (stakes * inverse_ess).max(axis=1), logged.ess),
        leverage=np.max([worst, logged.leverage, unlogged], axis=0),
        miss=(stakes * _missed(mean, z, leverage, z_floor[:, None])).max(axis=1),
        z=np.where(last_matters, final.z, 0.0),
        stepwise=True,
    )


@statistic
def ranges_to_go(rows: Rows, metric: Metric) -> tuple[Total, Total]:
    """By step, minus the lowest return from there on, and the highest."""
    episodes, returns = rows.episodes, rows.returns_to_go(metric)
    cell, shape = episodes.by_step.cell, episodes.by_step.shape[:2]
    low, high = (end.reshape(shape) for end in range_by(cell, returns, shape[0] * shape[1]))
    return Total(low, "max"), Total(high, "max")


def _final_statistics(case: Case) -> list[Statistic[Any]]:
    return [] if case.one_step else [final_weight_sums(case.policy, case.metric)]


def _step_statistics(case: Case) -> list[Statistic[Any]]:
    return (
        []
        if case.one_step
        else [*_final_statistics(case), weight_powers(case.policy), ranges_to_go(case.metric)]
    )


FINAL_WEIGHTS = TrustKind(_final_statistics, final_trust)
STEP_WEIGHTS = TrustKind(_step_statistics, step_trust)


@derived
def step_stakes(sums: Sums, case: Case) -> Floats:
    """By segment and step, how much of the return a weight bears on.

    It is γᵗ, or more when rewards come at the end: the share of Σ|γᵗr| that episodes' last steps
    bring from t on.
    """
    if case.one_step:
        return np.ones((len(sums), 1))
    last, early = sums[common.reward_sizes(case.metric)]
    remaining = last.values[:, ::-1].cumsum(axis=1)[:, ::-1]
    share = divide(remaining, remaining[:, :1] + early.values[:, None])
    return np.maximum(common.step_discounts(sums, case), share)


@derived
def _remaining_stakes(sums: Sums, case: Case) -> Floats:
    """The stakes, but where a horizon shows, no more than the range of what is left to earn."""
    stakes, lengths = step_stakes(sums, case), sums[common.lengths()].values
    # An episode that has ended has 0 left.
    floor = np.where(lengths.cumsum(axis=1) > lengths, 0.0, -np.inf)
    negated, highest = (np.maximum(end.values, floor) for end in sums[ranges_to_go(case.metric)])
    spans = np.maximum(highest + negated, 0) * discounts(case.gamma, sums.horizon)
    remaining = np.maximum.accumulate(spans[:, ::-1], axis=1)[:, ::-1]
    shares = divide(remaining, remaining[:, :1], 1.0)
    return np.where(has_horizon(sums)[:, None], np.minimum(stakes, shares), stakes)


def _sides(sums: Sums, case: Case) -> tuple[Floats, Floats]:
    """If only returns of 0 were sampled down, a unit at another end lacks their sample weight."""
    rewarded, unrewarded = (each.values for each in sums[common.sampling(case.metric)])
    logged = common.final_ratios(sums, case)
    heavy = divide(logged.cubes[:, 0], logged.total[:, 0] ** 2 * logged.share_products[:, 0, 0])
    are_apart = (rewarded > 0) & (rewarded < -unrewarded) & np.isfinite(unrewarded)
    share = np.where(are_apart & (not case.clustered), np.minimum(divide(rewarded, heavy), 1), 1.0)
    lowest, highest = common.observed_range(sums, case.metric)
    return np.where(lowest < 0, share, 1.0), np.where(highest > 0, share, 1.0)


def _long_episode(sums: Sums, case: Case) -> Floats:
    mean = self_normalised(sums, case.logged)
    lowest, highest = common.observed_range(sums, case.metric)
    deviation = mean.std_error * np.sqrt(logged_trust(sums, case.logged).ess)
    tail = divide(np.maximum(highest - mean.value, mean.value - lowest), deviation)
    return unlogged_leverage(sums, case, np.nan_to_num(tail))


def _mean_and_z(log_mean: Floats, variance: Floats, per_unit: Floats) -> tuple[Floats, Floats]:
    """`variance` is relative. Unseen zeros could explain a mean above 1, so theirs is added."""
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        mean, excess = np.exp(log_mean), -np.expm1(-log_mean)
        z = excess / np.sqrt(variance + np.maximum(excess, 0) * per_unit)
    z[np.abs(mean - 1) < calibration.ROUNDED_PROPENSITIES] = 0.0
    return np.minimum(mean, np.finfo(np.float64).max), z


def _missed(mean: Floats, z: Floats, leverage: Floats, z_floor: Floats) -> Floats:
    """The mean weight's distance from 1, if it is beyond chance or heavy weights may lack."""
    is_short = (z < z_floor) | (leverage > calibration.HEAVY_LEVERAGE)
    shortfall = np.where(is_short, np.maximum(1 - mean, 0.0), 0.0)
    return np.where(
        z > -np.minimum(z_floor, -calibration.Z_LIMIT), 1 - 1 / np.maximum(mean, 1), shortfall
    )
