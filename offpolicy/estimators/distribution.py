"""Quantiles and tail means, from the weighted distribution function F(x) = Σ w · [G ≤ x] / Σ w.

F is added up on a grid of logged returns (Chandak et al., 2021). A last pass finds the error of F
at the quantile q, or the tail's mean q ± Σ w · (±(G − q))₊ / (share · Σ w) (Rockafellar & Uryasev,
2000).
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints, divide, sum_by
from offpolicy.estimators.base import Estimator
from offpolicy.hashing import mix
from offpolicy.inference.estimate import Estimate, ratio_estimates
from offpolicy.inference.trust import FINAL_WEIGHTS
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.common import observed_range
from offpolicy.sums.ratios import Term
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import (
    Case,
    Statistic,
    Sums,
    derived,
    pooled_statistic,
    segment_codes,
    statistic,
)
from offpolicy.sums.totals import Scaled, rescaling

_MOST_POINTS, _LEAST_POINTS, _MOST_CELLS = 1 << 14, 64, 1 << 22


@dataclass(frozen=True)
class ReturnSample:
    """The distinct returns that hash lowest, in that order."""

    values: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        distinct = pl.Series(values + 0.0).unique().to_numpy()
        hashes = mix(distinct.view(np.uint64))
        kept = np.argpartition(hashes, min(_MOST_POINTS, len(hashes) - 1))[:_MOST_POINTS]
        return cls(distinct[kept[np.argsort(hashes[kept])]])

    def merge(self, other: Self) -> Self:
        return self.of(np.append(self.values, other.values))


@dataclass(frozen=True, eq=False)
class Grid:
    """Rising returns that end with the highest. `is_whole` if the log has no others."""

    points: Floats
    is_whole: bool


@dataclass(frozen=True, eq=False)
class Thresholds:
    """By segment of the whole log and by policy, the return at which its distribution is cut."""

    segments: pl.DataFrame
    values: Floats


@pooled_statistic
def return_sample(rows: Rows, metric: Metric) -> ReturnSample:
    return ReturnSample.of(rows.returns(metric))


@statistic
def histogram(rows: Rows, policy: str, metric: Metric, grid: Grid) -> Scaled:
    """Σw by the first point of the grid that the return does not exceed."""
    episodes, size, (shift, weights) = rows.episodes, len(grid.points), rows.final_weights(policy)
    cell = rows.shared(
        grid, lambda: episodes.segment * size + grid.points[:-1].searchsorted(rows.returns(metric))
    )
    sums = sum_by(cell, weights, episodes.segments * size).reshape(-1, size, 1)
    return Scaled.of(np.repeat(shift[:, None], size, axis=1), sums)


@statistic
def cut_terms(rows: Rows, policies: tuple[str, ...], metric: Metric, cuts: Thresholds) -> UnitSums:
    """For all policies together, the weighted mean of [G ≤ q], or of the tail's term."""
    episodes, returns, terms = rows.episodes, rows.returns(metric), []
    segment = segment_codes(rows.segments, cuts.segments, episodes.segments)[episodes.segment]
    for place, (shift, weights) in enumerate(map(rows.final_weights, policies)):
        cut = cuts.values[:, place].take(segment)
        beyond = np.maximum(metric.tail * (returns - cut), 0) * (metric.tail / tail_share(metric))
        terms.append(
            Term(weights * (cut + beyond if metric.tail else returns <= cut), weights, shift, shift)
        )
    return episodes.ratios(terms)


def tail_share(metric: Metric) -> float:
    """The share of the returns beyond the point: in the tail, or else on its shorter side."""
    assert metric.level
    return {-1: metric.level, 0: min(metric.level, 1 - metric.level), 1: 1 - metric.level}[
        metric.tail
    ]


@derived
def grid_of(sums: Sums, metric: Metric, policies: int) -> Grid:
    size = int(np.clip(_MOST_CELLS // (len(sums) * policies), _LEAST_POINTS, _MOST_POINTS))
    sample, (lowest, highest) = sums[return_sample(metric)].values, observed_range(sums, metric)
    # Many returns are often 0, or at an end.
    atoms = np.clip([-np.inf, 0.0, np.inf], lowest.min(), highest.max())
    return Grid(np.unique(np.append(sample[:size], atoms)), len(sample) < size)


@derived
def distribution(sums: Sums, case: Case) -> Floats:
    """F by segment and point of the grid."""
    logarithms = sums[_histogram(sums, case)].logarithms()[..., 0]
    totals = rescaling(logarithms, logarithms.max(axis=1, keepdims=True)).cumsum(axis=1)
    return divide(totals, totals[:, -1:], 1.0)


def place_of(shares: Floats, level: Floats | float) -> Ints:
    """For each segment, the first point at which F reaches the level."""
    below: Ints = (shares[:, :-1] < np.reshape(level, (-1, 1)) - 1e-12).sum(axis=1)
    return below


@derived
def thresholds(sums: Sums, case: Case) -> Thresholds:
    """Each policy's quantile. F's error is taken at the side of its jump nearer the level."""
    metric, columns = case.metric, []
    assert metric.level
    points = grid_of(sums, metric, len(case.policies)).points
    for policy in case.policies:
        shares = distribution(sums, replace(case, policy=policy))
        place, segment = place_of(shares, metric.level), np.arange(len(sums))
        is_nearer = (
            metric.level - shares[segment, place - 1] < shares[segment, place] - metric.level
        )
        columns.append(points[place - (is_nearer & (place > 0) & (not metric.tail))])
    return Thresholds(sums.segments, np.column_stack(columns))


def at_threshold(sums: Sums, case: Case) -> Estimate:
    """F near the quantile, or the tail's mean."""
    return ratio_estimates(sums, _cut_terms(sums, case), case.clustered)[case.position]


def _quantile(sums: Sums, case: Case) -> Estimate:
    """Its influence is that of F, times the quantile's slope over two standard errors of F."""
    assert case.metric.level
    share, shares = at_threshold(sums, case), distribution(sums, case)
    points, error = (
        grid_of(sums, case.metric, len(case.policies)).points,
        2 * np.nan_to_num(share.std_error),
    )
    low, value, high = (points[place_of(shares, case.metric.level + k * error)] for k in (-1, 0, 1))
    influence = -share.influence * divide(high - low, 2 * error)[:, None]
    return Estimate(np.where(np.isnan(share.value), np.nan, value), influence)


def _histogram(sums: Sums, case: Case) -> Statistic[Scaled]:
    return histogram(case.policy, case.metric, grid_of(sums, case.metric, len(case.policies)))


def _cut_terms(sums: Sums, case: Case) -> Statistic[UnitSums]:
    return cut_terms(case.policies, case.metric, thresholds(sums, case.logged))


def _later(sums: Sums, case: Case) -> list[Statistic[Any]]:
    return [_cut_terms(sums, case)] if (first := _histogram(sums, case)) in sums else [first]


QUANTILE = Estimator(
    "quantile", lambda case: [return_sample(case.metric)], _quantile, FINAL_WEIGHTS, later=_later
)
TAIL_MEAN = replace(QUANTILE, name="cvar", estimate=at_threshold)
