"""The statistics that several estimators and diagnostics share."""

from typing import Any

import numpy as np

from offpolicy.arrays import Floats, divide, max_by, products_by, range_by
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.episodes import discounts
from offpolicy.sums.ratios import Ratios, Term
from offpolicy.sums.rows import SINCE_START, Metric, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, derived, statistic
from offpolicy.sums.totals import Scaled, Total


@statistic
def lengths(rows: Rows) -> Total:
    """The number of episodes, by their last step."""
    return rows.episodes.by_length(None)


@statistic
def cuts(rows: Rows) -> Total:
    """The same for the episodes that were cut off."""
    return rows.episodes.by_length(rows.source.batch.truncated.astype(np.float64))


@statistic
def counts(rows: Rows) -> Scaled:
    """The sample weights by bucket."""
    return rows.episodes.by_bucket(rows.episodes.counts)


@statistic
def extremes(rows: Rows, metric: Metric) -> tuple[Total, Total]:
    """Minus the lowest return, and the highest."""
    returns, weights = rows.returns(metric), rows.episodes.sample_weight
    counted = slice(None) if weights is None else weights > 0
    ends = range_by(rows.episodes.segment[counted], returns[counted], rows.episodes.segments)
    return Total(ends[0], "max"), Total(ends[1], "max")


@statistic
def return_powers(rows: Rows, metric: Metric) -> tuple[Total, ...]:
    """The episodes whose return is not 0, and the sums of G, |G| and G²."""
    episodes, returns = rows.episodes, rows.returns(metric)
    factors = (returns != 0,), (returns,), (np.abs(returns),), (returns, returns)
    weights = () if episodes.sample_weight is None else (episodes.sample_weight,)
    return tuple(
        Total(products_by(episodes.segment, each + weights, episodes.segments)) for each in factors
    )


@statistic
def sampling(rows: Rows, metric: Metric) -> tuple[Total, Total]:
    """The highest sample weight of a return other than 0, and minus the lowest of a return of 0."""
    episodes = rows.episodes
    if episodes.sample_weight is None:
        return (nothing := Total(np.full(episodes.segments, -np.inf), "max")), nothing
    weights, is_zero = episodes.sample_weight, rows.returns(metric) == 0
    sides = (
        np.where(is_zero, -np.inf, weights),
        np.where(is_zero & (weights > 0), -weights, -np.inf),
    )
    return episodes.largest(sides[0]), episodes.largest(sides[1])


@statistic
def reward_sizes(rows: Rows, metric: Metric) -> tuple[Total, Total]:
    """Σ|γᵗr| over episodes' last steps, by step, and over all other steps."""
    episodes = rows.episodes
    sizes = episodes.discounted(np.abs(rows.rewards(metric)))
    last = episodes.by_length(episodes.last(sizes))
    sizes[episodes.ends] = 0
    return last, episodes.by_segment(episodes.total(sizes))


@statistic
def weighted_returns(rows: Rows, policies: tuple[str, ...], metric: Metric) -> UnitSums:
    """Σ wG / Σ w for all policies together, so that any two can be compared."""
    finals = map(rows.final_weights, policies)
    returns = rows.returns(metric)
    return rows.episodes.ratios([Term(w * returns, w, shift, shift) for shift, w in finals])


@statistic
def time_discounts(rows: Rows) -> tuple[Total, Total]:
    """By step, the largest discount, and the sum of those of the episodes that are cut there."""
    episodes, discount = rows.episodes, rows.numbers[SINCE_START]
    cell, shape = episodes.by_step.cell, episodes.by_step.shape[:2]
    largest = max_by(cell, discount, shape[0] * shape[1]).reshape(shape)
    cut = episodes.last(discount) * rows.source.batch.truncated
    return Total(largest, "max"), episodes.by_length(cut)


def step_discounts(sums: Sums, case: Case) -> Floats:
    """γᵗ or, if the discount is by time, the most that it is in the log at each step."""
    if time_discounts() in sums:
        return np.maximum(sums[time_discounts()][0].values, 0.0)
    return discounts(case.gamma, sums.horizon)


def discounted_cuts(sums: Sums, case: Case) -> Floats:
    """By last step, the episodes that were cut off, each times the discount of what it lacks."""
    if time_discounts() in sums:
        return sums[time_discounts()][1].values
    return sums[cuts()].values * (case.gamma * discounts(case.gamma, sums.horizon))


def log_statistics(case: Case) -> list[Statistic[Any]]:
    """What the functions below need, and every evaluation has."""
    wanted = [
        lengths(),
        cuts(),
        extremes(case.metric),
        sampling(case.metric),
        weighted_returns(case.policies, case.metric),
    ]
    return wanted if case.one_step else [*wanted, counts(), reward_sizes(case.metric)]


def final_ratios(sums: Sums, case: Case) -> Ratios:
    """The sums of the final weights, with `case.position` as the policy's place."""
    return sums[weighted_returns(case.policies, case.metric)].ratios


def sample_size(sums: Sums, case: Case) -> Floats:
    """n: the sum of the sample weights."""
    return final_ratios(sums, case).total[:, 0]


def largest_share(sums: Sums, case: Case) -> Floats:
    """The heaviest unit's share of the final weights."""
    ratios = final_ratios(sums, case)
    return divide(ratios.peak[:, case.position], ratios.total[:, case.position])


def episode_counts(sums: Sums) -> Floats:
    total: Floats = sums[lengths()].values.sum(axis=1)
    return total


def step_counts(sums: Sums) -> Floats:
    return sums[lengths()].values @ np.arange(1.0, sums.horizon + 1)


@derived
def observed_range(sums: Sums, metric: Metric) -> tuple[Floats, Floats]:
    """The lowest and the highest return."""
    negated, highest = sums[extremes(metric)]
    return -negated.values, highest.values


def rewards_come_last(sums: Sums, case: Case) -> bool:
    """Whether only episodes' last steps have rewards."""
    return case.one_step or not sums[reward_sizes(case.metric)][1].values.any()


def is_binary(sums: Sums, metric: Metric) -> bool:
    """Whether every return is 0 or 1, so that their mean is a rate."""
    others, total = (each.values.sum() for each in sums[return_powers(metric)][:2])
    return bool(
        observed_range(sums, metric)[1].max() == 1 and abs(others - total) <= 1e-12 * others
    )
