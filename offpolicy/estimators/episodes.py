"""A batch of episodes as arrays, with the work that all policies share done once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.arrays import Floats, Hashes, Ints, max_by, sum_by
from offpolicy.estimators.clusters import ClusterSums
from offpolicy.estimators.ratios import Ratios, Term, per_unit
from offpolicy.estimators.sums import Scaled, bucket_count

MODERATE_LOG_WEIGHT = 100


@dataclass(frozen=True)
class Grouping:
    """Puts rows or episodes into cells (segment, step), and those into buckets of whole units.

    A slot is (segment, bucket, step), so that an episode's rows add to neighbouring sums.
    """

    cell: Ints
    slot: Ints
    shape: tuple[int, int, int]

    def shifted(self, log_weights: Floats) -> tuple[Floats, Floats]:
        """A shift for each cell, and each weight relative to its cell's; 0 if none is needed."""
        if is_moderate(log_weights):
            return np.zeros(self.shape[:2]), np.exp(log_weights)
        shift, weights = relative_weights(log_weights, self.cell, self.shape[0] * self.shape[1])
        return shift.reshape(self.shape[:2]), weights

    def by_bucket(self, shift: Floats, values: Floats) -> Scaled:
        segments, steps, buckets = self.shape
        sums = sum_by(self.slot, values, shift.size * buckets).reshape(segments, buckets, steps)
        return Scaled.of(shift, np.ascontiguousarray(sums.transpose(0, 2, 1)))

    def by_cell(self, shift: Floats, values: Floats) -> Scaled:
        return Scaled.of(shift, sum_by(self.cell, values, shift.size).reshape(*shift.shape, 1))


@dataclass(frozen=True, eq=False)
class Episodes:
    """Whole episodes, one after another.

    Attributes:
        lengths: Each episode's number of steps.
        steps: Each row's t.
        reward: Each row's reward.
        segment: Each episode's segment, below `segments`.
        unit: The hash of each episode's cluster or else of itself; None if nothing needs it.
        clustered: Whether a unit can have several episodes.
        sample_weight: Each episode's, or None if all are 1.
        bandit: Whether the whole log is known to have one step an episode.
    """

    lengths: Ints
    steps: Ints
    reward: Floats
    gamma: float
    segment: Ints
    segments: int
    unit: Hashes | None
    clustered: bool
    sample_weight: Floats | None
    bandit: bool

    @cached_property
    def ends(self) -> Ints:
        return np.cumsum(self.lengths, dtype=np.int64) - np.int64(1)

    @cached_property
    def starts(self) -> Ints:
        return self.ends - self.lengths + 1

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def counts(self) -> Floats:
        """How many episodes each one stands for."""
        return np.ones(len(self.lengths)) if self.sample_weight is None else self.sample_weight

    @cached_property
    def discounts(self) -> Floats | None:
        """Each row's γᵗ, or None if all are 1."""
        if self.gamma == 1 or self.bandit:
            return None
        return discounts(self.gamma, self.longest).take(self.steps)

    @cached_property
    def discounted_rewards(self) -> Floats:
        return self.reward if self.discounts is None else self.discounts * self.reward

    @cached_property
    def returns(self) -> Floats:
        """G = Σ γᵗ rₜ."""
        return self.total(self.discounted_rewards)

    @cached_property
    def rows(self) -> Grouping:
        """The rows, by their step."""
        cell = self.steps
        if self.segments > 1:
            cell = cell + self.each_row(self.segment * self.longest)
        slot = self.each_row(self._first_slot)
        slot += self.steps
        return Grouping(cell, slot, self._shape)

    @cached_property
    def endings(self) -> Grouping:
        """The episodes, by their last step."""
        cell = self.segment * self.longest + self.lengths - 1
        return Grouping(cell, self._first_slot + self.lengths - 1, self._shape)

    def each_row(self, by_episode: np.ndarray) -> np.ndarray:
        return by_episode if self.bandit else np.repeat(by_episode, self.lengths)

    def first(self, by_row: np.ndarray) -> np.ndarray:
        return by_row if self.bandit else by_row.take(self.starts)

    def last(self, by_row: Floats) -> Floats:
        return by_row if self.bandit else by_row.take(self.ends)

    def total(self, by_row: Floats) -> Floats:
        """Each episode's sum."""
        return by_row if self.longest == 1 else np.add.reduceat(by_row, self.starts)

    def by_segment(self, by_episode: Floats | None) -> Floats:
        return sum_by(self.segment, by_episode, self.segments)

    def by_length(self, by_episode: Floats | None) -> Floats:
        """Sums by segment and last step."""
        sums = sum_by(self.endings.cell, by_episode, self.segments * self.longest)
        return sums.reshape(self.segments, self.longest)

    def by_bucket(self, by_episode: Floats, shift: Floats | None = None) -> Scaled:
        """Sums by segment and bucket, as at a single step."""
        shape = (self.segments, 1, self._shape[2])
        sums = sum_by(self.segment * shape[2] + self._bucket, by_episode, shape[0] * shape[2])
        return Scaled(np.zeros(shape[:2]) if shift is None else shift[:, None], sums.reshape(shape))

    def counted(self, log_weights: Floats) -> Floats:
        """The rows' log-weights with the sample weights multiplied in."""
        if self.sample_weight is None:
            return log_weights
        counted: Floats = log_weights + self.each_row(np.log(self.sample_weight))
        return counted

    def mean_term(self, values: Floats, shift: Floats | None = None) -> Term:
        """The term of Σ values · exp(shift) / n."""
        nothing = np.zeros(self.segments)
        return Term(values, self.counts, nothing if shift is None else shift, nothing)

    def ratios(self, terms: Sequence[Term]) -> Ratios | ClusterSums:
        if self.clustered and self.unit is not None:
            return ClusterSums.of(terms, self.segment, self.unit)
        return Ratios.of(terms, self.segment, self.segments)

    @cached_property
    def _shape(self) -> tuple[int, int, int]:
        return self.segments, self.longest, bucket_count(self.segments, self.longest)

    @property
    def _first_slot(self) -> Ints:
        return (self.segment * self._shape[2] + self._bucket) * self.longest

    @cached_property
    def _bucket(self) -> Ints:
        assert self.unit is not None, "a bandit needs no buckets"
        return (self.unit & np.uint64(self._shape[2] - 1)).view(np.int64)


def is_moderate(log_weights: Floats) -> bool:
    """Whether every weight is 0, or so near 1 that its cube is a float without any shift."""
    if log_weights.max() > MODERATE_LOG_WEIGHT:
        return False
    return log_weights.min() >= -MODERATE_LOG_WEIGHT or bool(
        np.isinf(log_weights[log_weights < -MODERATE_LOG_WEIGHT]).all()
    )


def relative_weights(log_weights: Floats, group: Ints, groups: int) -> tuple[Floats, Floats]:
    """Each group's largest log-weight, and each weight divided by its group's largest."""
    shift = max_by(group, log_weights, groups)
    weights = log_weights - per_unit(np.where(shift == -np.inf, 0.0, shift), group)
    return shift, np.exp(weights, out=weights)


def discounts(gamma: float, steps: int) -> Floats:
    """γᵗ for t = 0, 1, …"""
    return gamma ** np.arange(steps, dtype=np.float64)
