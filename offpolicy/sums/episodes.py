"""A batch's episodes as arrays, and the groups by which they are added up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.arrays import Floats, Hashes, Ints, max_by, sum_by
from offpolicy.logs.spans import Spans
from offpolicy.sums.clusters import ClusterSums, UnitSums
from offpolicy.sums.ratios import Known, Ratios, Term
from offpolicy.sums.totals import Scaled, Total


@dataclass(frozen=True)
class Grouping:
    """Puts rows or episodes into cells (segment, step), and those into buckets of whole units.

    A slot is (segment, bucket, step), so that an episode's rows add to neighbouring sums.
    """

    cell: Ints
    slot: Ints
    shape: tuple[int, int, int]

    def by_bucket(self, shift: Floats, values: Floats) -> Scaled:
        segments, steps, buckets = self.shape
        sums = sum_by(self.slot, values, shift.size * buckets).reshape(segments, buckets, steps)
        return Scaled.of(shift, np.ascontiguousarray(sums.transpose(0, 2, 1)))

    def by_cell(self, shift: Floats, values: Floats) -> Scaled:
        return Scaled.of(shift, sum_by(self.cell, values, shift.size).reshape(*shift.shape, 1))


@dataclass(frozen=True, eq=False)
class Episodes(Spans):
    """Whole episodes, one after another.

    Attributes:
        size: The number of rows.
        segment: Each episode's segment, below `segments`.
        unit: The hash of each episode's cluster or else of itself; None for a plain bandit.
        buckets: Into how many buckets the units fall.
        clustered: Whether a unit can have several episodes.
        sample_weight: Each episode's, or None if all are 1.
    """

    starts: Ints
    size: int
    gamma: float
    segment: Ints
    segments: int
    unit: Hashes | None
    buckets: int
    clustered: bool
    sample_weight: Floats | None

    def __len__(self) -> int:
        return self.size

    @cached_property
    def counts(self) -> Floats:
        """How many episodes each one stands for."""
        return np.ones(len(self.starts)) if self.sample_weight is None else self.sample_weight

    @cached_property
    def by_step(self) -> Grouping:
        """The rows, by their step."""
        cell = self.steps
        if self.segments > 1:
            cell = cell + self.each_row(self.segment * self.longest)
        slot = self.each_row(self._first_slot)
        slot += self.steps
        return Grouping(cell, slot, self._shape)

    @cached_property
    def by_last_step(self) -> Grouping:
        """The episodes, by their last step."""
        cell = self.segment * self.longest + self.lengths - 1
        return Grouping(cell, self._first_slot + self.lengths - 1, self._shape)

    def discounted(self, by_row: Floats) -> Floats:
        """Each row's value times γᵗ."""
        return by_row if self.gamma == 1 or self.is_one_step else by_row * self._discounts

    def errors(self, rewards: Floats, q_hat: Floats, v_hat: Floats) -> Floats:
        """dₜ = rₜ + γ V̂(sₜ₊₁) − Q̂(sₜ, aₜ). V̂ is 0 after an episode's last row, even if cut off."""
        errors = rewards - q_hat
        if not self.is_one_step:
            following = self.gamma * v_hat
            following[self.starts] = 0
            errors[:-1] += following[1:]
        return errors

    def counted(self, by_episode: Floats) -> Floats:
        """Each episode's value times its sample weight."""
        return by_episode if self.sample_weight is None else by_episode * self.sample_weight

    def by_segment(self, by_episode: Floats | None) -> Total:
        """Sums by segment, or with None the number of episodes."""
        return Total(sum_by(self.segment, by_episode, self.segments))

    def largest(self, by_episode: Floats) -> Total:
        return Total(max_by(self.segment, by_episode, self.segments), "max")

    def by_length(self, by_episode: Floats | None) -> Total:
        """Sums by segment and last step."""
        cell = self.segment if self.is_one_step else self.by_last_step.cell
        sums = sum_by(cell, by_episode, self.segments * self.longest)
        return Total(sums.reshape(self.segments, self.longest))

    def by_bucket(self, by_episode: Floats, shift: Floats | None = None) -> Scaled:
        """Sums by segment and bucket, as at a single step."""
        shape = (self.segments, 1, self.buckets)
        sums = sum_by(self.segment * self.buckets + self._bucket, by_episode, shape[0] * shape[2])
        return Scaled(np.zeros(shape[:2]) if shift is None else shift[:, None], sums.reshape(shape))

    def mean_term(self, values: Floats, shift: Floats | None = None) -> Term:
        """The term of Σ values · exp(shift) / n."""
        nothing = np.zeros(self.segments)
        return Term(values, self.counts, nothing if shift is None else shift, nothing)

    def mean(self, values: Floats, shift: Floats) -> UnitSums:
        """The sums of that mean alone."""
        return self.ratios([self.mean_term(values, shift)])

    def ratios(self, terms: Sequence[Term]) -> UnitSums:
        """The sums of several ratios Σa / Σb, which give their exact covariance."""
        if self.clustered and self.unit is not None:
            return ClusterSums.of(terms, self.segment, self.unit)
        return Ratios.of(terms, self.segment, self.segments, self._denominators)

    @cached_property
    def _denominators(self) -> Known:
        return {}

    @cached_property
    def _discounts(self) -> Floats:
        return discounts(self.gamma, self.longest).take(self.steps)

    @property
    def _shape(self) -> tuple[int, int, int]:
        return self.segments, self.longest, self.buckets

    @property
    def _first_slot(self) -> Ints:
        return (self.segment * self.buckets + self._bucket) * self.longest

    @cached_property
    def _bucket(self) -> Ints:
        assert self.unit is not None, "a bandit needs no buckets"
        return (self.unit & np.uint64(self.buckets - 1)).view(np.int64)


def discounts(gamma: float, steps: int) -> Floats:
    """γᵗ for t = 0, 1, …"""
    return gamma ** np.arange(steps, dtype=np.float64)
