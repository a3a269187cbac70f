"""Sums of a score over a log's rows, by action, which test whether its mean is what it must be."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from scipy.special import ndtri, stdtrit

from offpolicy.arrays import Floats, Ints, divide, sum_by
from offpolicy.inference import calibration
from offpolicy.keys import KeyIndex
from offpolicy.logs.hints import hint
from offpolicy.sums.episodes import Episodes
from offpolicy.sums.pair_counts import propensities_by_pair
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import segment_codes
from offpolicy.sums.totals import scattered

MOST_ACTIONS = 1024
_MOST_STRATIFIED = 1 << 13
_BUCKETS = 32
_SIZE, _TOTAL, _SQUARES, _MIXED, _SIZE_SQUARES = range(5)


@dataclass(frozen=True)
class Scores:
    """For a score test, with sample weights s and scores x: Σs, Σsx, Σ(sx)², Σs²x and Σs².

    `sums` is by action, stratum, bucket and those five. Independent rows have one bucket.
    It is None if a score did not apply to some batch, as with too many actions.
    """

    actions: pl.DataFrame
    sums: Floats | None

    @classmethod
    def of(
        cls,
        rows: Rows,
        column: str,
        scores: Floats,
        *,
        chosen: Ints | slice = slice(None),
        strata: tuple[Ints, int] | None = None,
        squares: Floats | None = None,
    ) -> Self:
        """The sums over the `chosen` rows. `squares` can stand in for those of the scores."""
        actions, cell = _logged_actions(rows, column)
        episodes, groups = rows.episodes, 1
        if cell is None:
            return cls.none()
        if strata:
            if actions.height * strata[1] > _MOST_STRATIFIED:
                return cls.none()
            cell, groups = cell * strata[1] + strata[0], strata[1]
        bucket, buckets = _buckets(episodes)
        if buckets > 1:
            cell = cell * buckets + episodes.each_row(bucket)
        weights = (
            None if episodes.sample_weight is None else episodes.each_row(episodes.counts)[chosen]
        )
        size = actions.height * groups * buckets
        squares = (scores * scores if squares is None else squares)[chosen]
        sums = _five(cell[chosen], size, weights, scores[chosen], squares).reshape(
            -1, groups, buckets, 5
        )
        logged = np.flatnonzero(sums.any(axis=(1, 2, 3)))
        return cls(actions[logged], sums[logged])

    @classmethod
    def of_propensity(
        cls, rows: Rows, column: str, score: Callable[[Floats], tuple[Floats, Floats]]
    ) -> Self:
        """The sums of a score that, with its square, follows from the propensity alone.

        Where the rows of each state and action share a propensity, they are taken together.
        """
        episodes, listed = rows.episodes, _listed_actions(rows, column)
        is_plain = episodes.sample_weight is None and not episodes.clustered
        if not (is_plain and listed and (by_pair := propensities_by_pair(rows))):
            scores, squares = score(rows.source.propensity)
            return cls.of(rows, column, scores, squares=squares)
        (visits, propensity), actions = by_pair, listed[0]
        cell = np.maximum(rows.source.weighting.indexes[0].action_of, 0)
        count, total, squares = (
            sum_by(cell, visits * each, actions.height) for each in (1.0, *score(propensity))
        )
        logged = np.flatnonzero(count)
        sums = np.stack([count, total, squares, total, count], axis=1)
        return cls(actions[logged], sums[logged, None, None])

    @classmethod
    def of_repeats(cls, rows: Rows, column: str, least: float) -> Self:
        """The sums over later steps of 1/μ where the action repeats, with μ raised to `least`."""
        episodes, (_, codes) = rows.episodes, _logged_actions(rows, column)
        (bucket, buckets), everyone = _buckets(episodes), pl.DataFrame({"action": [0]})
        if codes is None:
            return cls.none()
        if episodes.is_one_step:
            return cls(everyone, np.zeros((1, 1, buckets, 5)))
        is_repeat = np.append(False, (codes[1:] == codes[:-1]) & episodes.continues)
        later = episodes.lengths.astype(np.float64) - 1
        scores = np.maximum(rows.source.propensity, least)
        means = divide(episodes.total(np.divide(is_repeat, scores, out=scores)), later)
        sums = _five(bucket, buckets, episodes.counted(later), means, means * means)
        return cls(everyone, sums.reshape(1, 1, buckets, 5))

    @classmethod
    def none(cls) -> Self:
        return cls(pl.DataFrame(), None)

    @property
    def of_two(self) -> Floats | None:
        """The sums if there are two actions, apart from a stray missing one."""
        if self.sums is None:
            return None
        sizes = size(self.sums).sum(axis=1)
        is_rare = sizes < calibration.STRAY_ACTIONS * sizes.sum()
        is_stray = self.actions.to_series().is_null().to_numpy() & is_rare
        return self.sums[~is_stray] if (~is_stray).sum() == 2 else None

    def merge(self, other: Self) -> Self:
        if self.sums is None or other.sums is None:
            return self.none()
        if self.actions.equals(other.actions):
            return replace(self, sums=self.sums + other.sums)
        both = KeyIndex.of(pl.concat([self.actions, other.actions], how="vertical_relaxed")).keys
        if both.height > MOST_ACTIONS or both.height * self.sums.shape[1] > _MOST_STRATIFIED:
            return self.none()
        sides = (self.actions, self.sums), (other.actions, other.sums)
        placed = (
            scattered(sums, segment_codes(keys, both), both.height, 0.0) for keys, sums in sides
        )
        return replace(self, actions=both, sums=np.add(*placed))


def _logged_actions(rows: Rows, column: str) -> tuple[pl.DataFrame, Ints | None]:
    """Actions that include a batch's, and each row's place among them; None if too many."""

    def coded() -> tuple[pl.DataFrame, Ints | None]:
        if listed := _listed_actions(rows, column):
            return listed
        logged = hint(rows.source.batch, column).to_frame("action")
        if logged.head(4 * MOST_ACTIONS).n_unique() > MOST_ACTIONS:
            return logged.clear(), None
        own = KeyIndex.of(logged).keys
        return own, segment_codes(logged, own) if own.height <= MOST_ACTIONS else None

    return rows.shared(("actions", column), coded)


def _listed_actions(rows: Rows, column: str) -> tuple[pl.DataFrame, Ints] | None:
    """The same from the policy tables, if those list all the batch's actions."""

    def listed() -> tuple[pl.DataFrame, Ints] | None:
        batch = rows.source.batch
        for index in rows.source.weighting.indexes[:1]:
            keys, codes = index.actions.keys.to_series(), batch.once(index.codes_of).actions
            if keys.dtype == hint(batch, column).dtype and len(keys) <= MOST_ACTIONS:
                return (keys.to_frame("action"), codes) if codes.min() >= 0 else None
        return None

    return rows.shared(("listed actions", column), listed)


def _buckets(episodes: Episodes) -> tuple[Ints, int]:
    """Sampling by the outcome ties an episode's rows together, as a cluster ties its episodes."""
    if episodes.unit is None or not (episodes.clustered or episodes.sample_weight is not None):
        return np.broadcast_to(0, len(episodes.starts)), 1
    return (episodes.unit % _BUCKETS).view(np.int64), _BUCKETS


def _five(cell: Ints, size: int, s: Floats | None, scores: Floats, squares: Floats) -> Floats:
    if s is None:
        count, total = sum_by(cell, None, size), sum_by(cell, scores, size)
        return np.stack([count, total, sum_by(cell, squares, size), total, count], axis=1)
    parts = s, s * scores, s * s * squares, s * s * scores, s * s
    return np.stack([sum_by(cell, part, size) for part in parts], axis=1)


def as_shares(sums: Floats) -> Floats:
    """By action, the sums of a score that is 0 in the rows of all other actions."""
    shares = sums.copy()
    shares[..., [_SIZE, _SIZE_SQUARES]] = sums[..., [_SIZE, _SIZE_SQUARES]].sum(axis=0)
    return shares


def as_difference(sums: Floats) -> Floats:
    """The sums of a score whose sign is turned in the rows of the second of two actions."""
    signs = np.ones(5)
    signs[[_TOTAL, _MIXED]] = -1
    difference: Floats = sums[0] + signs * sums[1]
    return difference


def size(sums: Floats) -> Floats:
    """Σs, from sums that end with the buckets."""
    total: Floats = sums[..., _SIZE].sum(axis=-1)
    return total


def mean(sums: Floats) -> Floats:
    return divide(sums[..., _TOTAL].sum(axis=-1), size(sums))


def are_constant(sums: Floats) -> bool:
    """Whether each action's score is the same in all its rows."""
    totals = sums.sum(axis=(1, 2))
    products = totals[:, _SQUARES] * totals[:, _SIZE_SQUARES]
    return bool(np.allclose(products, totals[:, _MIXED] ** 2, rtol=1e-9, atol=0))


def excess(sums: Floats, most: float, sign: int = 1) -> Floats:
    """How far `sign` times the mean lies above `most`, in units of what chance allows.

    Chance takes any of the entries past 1 in `calibration.FALSE_ALARMS` of all logs at most.
    """
    null, buckets = sign * most, sums.shape[-2]
    gaps = sign * (sums[..., _TOTAL] - null * sums[..., _SIZE])
    by_row = sums[..., _SQUARES] - 2 * null * sums[..., _MIXED] + null**2 * sums[..., _SIZE_SQUARES]
    variance, chance = by_row.sum(axis=-1), calibration.FALSE_ALARMS / gaps[..., 0].size
    limit = -ndtri(chance)
    if buckets > 1:
        variance = np.maximum(variance, buckets * gaps.var(axis=-1, ddof=1))
        limit = -stdtrit(buckets - 1, chance)
    return divide(gaps.sum(axis=-1), limit * np.sqrt(np.maximum(variance, 0)))
