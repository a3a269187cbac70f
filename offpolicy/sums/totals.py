"""Sums that merge: the same whichever way a log is cut into batches."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from offpolicy.arrays import Floats, Ints

MOST_BUCKETS, LEAST_BUCKETS = 1024, 16
_CELLS_PER_POLICY, _CELLS_IN_ALL = 1 << 20, 1 << 22


@dataclass(frozen=True)
class Total:
    """A plain sum or maximum. A shorter array counts as padded, so steps need not agree."""

    values: Floats
    how: Literal["sum", "max"] = "sum"

    def merge(self, other: Self) -> Self:
        shape = tuple(map(max, self.values.shape, other.values.shape))
        left, right = (padded(total.values, shape, self._nothing) for total in (self, other))
        return type(self)(left + right if self.how == "sum" else np.maximum(left, right), self.how)

    def placed(self, positions: Ints, segments: int, buckets: int) -> Self:
        return replace(self, values=scattered(self.values, positions, segments, self._nothing))

    @property
    def _nothing(self) -> float:
        return 0.0 if self.how == "sum" else -np.inf


@dataclass(frozen=True)
class Scaled:
    """Sums by segment, step and bucket, each worth `sums · exp(shift)`.

    The shift is near the largest log-weight at that step, or −∞ if there is nothing to scale.
    """

    shift: Floats
    sums: Floats

    @classmethod
    def of(cls, shift: Floats, sums: Floats) -> Self:
        return cls(np.where(sums.any(axis=2), shift, -np.inf), sums)

    def merge(self, other: Self) -> Self:
        if np.array_equal(self.shift, other.shift):
            return type(self)(self.shift, self.sums + other.sums)
        shape = tuple(np.maximum(self.shift.shape, other.shift.shape))
        shift = np.maximum(*(padded(part.shift, shape, -np.inf) for part in (self, other)))
        sums = np.zeros((*shape, self.sums.shape[2]))
        for part in (self, other):
            steps = part.shift.shape[1]
            factor = rescaling(part.shift, shift[:, :steps])
            sums[:, :steps] += part.sums * factor[..., None]
        return replace(self, shift=shift, sums=sums)

    def placed(self, positions: Ints, segments: int, buckets: int) -> Self:
        return replace(
            self,
            shift=scattered(self.shift, positions, segments, -np.inf),
            sums=scattered(_in_buckets(self.sums, buckets), positions, segments, 0.0),
        )

    @property
    def by_bucket(self) -> Floats:
        """By segment and bucket, the sums of a single step, relative to the shift."""
        return self.sums[:, 0]

    def logarithms(self) -> Floats:
        """The logarithm of what each sum is worth; for sums that are not negative."""
        with np.errstate(divide="ignore"):
            return np.log(self.sums) + self.shift[..., None]


def bucket_count(cells: int, policies: int) -> int:
    """A power of two that only falls as a log grows, so that buckets can be joined."""
    room = min(_CELLS_PER_POLICY, _CELLS_IN_ALL // policies)
    affordable = 1 << max(0, int(room // cells).bit_length() - 1)
    return min(max(affordable, LEAST_BUCKETS), MOST_BUCKETS)


def _in_buckets(sums: Floats, buckets: int) -> Floats:
    """Sums over the last axis, in fewer buckets: bucket b joins b mod `buckets`."""
    if sums.shape[-1] <= buckets:
        return sums
    total: Floats = sums.reshape(*sums.shape[:-1], -1, buckets).sum(axis=-2)
    return total


def rescaling(old: Floats, new: Floats) -> Floats:
    """exp(old − new) for logarithms of scales, and 0 where `new` is −∞."""
    with np.errstate(over="ignore"):
        return np.exp(old - np.where(new == -np.inf, np.inf, new))


def padded(values: Floats, shape: tuple[int, ...], fill: float) -> Floats:
    if values.shape == shape:
        return values
    whole = np.full(shape, fill)
    whole[tuple(map(slice, values.shape))] = values
    return whole


def scattered(values: Floats, positions: Ints, size: int, fill: float) -> Floats:
    whole = np.full((size, *values.shape[1:]), fill)
    whole[positions] = values
    return whole
