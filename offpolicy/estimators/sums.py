"""Sums that merge: the same whichever way a log is cut into batches."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints
from offpolicy.keys import KeyIndex

MOST_BUCKETS, LEAST_BUCKETS = 1024, 16
_BUCKET_CELLS = 1 << 20


@dataclass(frozen=True)
class Summary:
    """All that is kept of some episodes.

    Attributes:
        segments: One row of `by` values for each segment, sorted; no columns without `by`.
        sums: By name, sums that lead with one entry for each segment. Each has `merge`, and
            `placed`, which gives the same sums among more segments.
        shared: By name, sums over all segments. Each has `merge`.
    """

    segments: pl.DataFrame
    sums: dict[str, Any]
    shared: dict[str, Any]

    def merge(self, other: "Summary") -> "Summary":
        left, right = self, other
        if not left.segments.equals(right.segments):
            union = KeyIndex.of(pl.concat([left.segments, right.segments])).keys
            left, right = left._among(union), right._among(union)
        return Summary(
            left.segments,
            {name: sums.merge(right.sums[name]) for name, sums in left.sums.items()},
            {name: sums.merge(right.shared[name]) for name, sums in left.shared.items()},
        )

    def _among(self, segments: pl.DataFrame) -> "Summary":
        if segments.height == self.segments.height:
            return self
        positions = segment_codes(self.segments, segments)
        sums = {name: s.placed(positions, segments.height) for name, s in self.sums.items()}
        return Summary(segments, sums, self.shared)


def segment_codes(rows: pl.DataFrame, segments: pl.DataFrame, height: int | None = None) -> Ints:
    """Each row's position among the segments, in which null is a value like any other."""
    if not any(column.has_nulls() for column in segments):
        return KeyIndex(segments).codes(rows, height)
    numbered = segments.with_row_index("\0code")
    joined = rows.join(numbered, on=rows.columns, nulls_equal=True, maintain_order="left")
    return joined["\0code"].cast(pl.Int64).to_numpy()


@dataclass(frozen=True)
class Total:
    """A plain sum or maximum. A shorter array counts as padded, so steps need not agree."""

    values: Floats
    how: Literal["sum", "max"] = "sum"

    def merge(self, other: Self) -> Self:
        shape = tuple(np.maximum(self.values.shape, other.values.shape))
        left, right = (padded(total.values, shape, self._nothing) for total in (self, other))
        return replace(self, values=left + right if self.how == "sum" else np.maximum(left, right))

    def placed(self, positions: Ints, segments: int) -> Self:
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
        shape = tuple(np.maximum(self.shift.shape, other.shift.shape))
        shift = np.maximum(*(padded(part.shift, shape, -np.inf) for part in (self, other)))
        buckets = min(self.sums.shape[2], other.sums.shape[2], bucket_count(*shape))
        sums = np.zeros((*shape, buckets))
        for part in (self, other):
            steps = part.shift.shape[1]
            factor = rescaling(part.shift, shift[:, :steps])
            sums[:, :steps] += folded(part.sums, buckets) * factor[..., None]
        return replace(self, shift=shift, sums=sums)

    def placed(self, positions: Ints, segments: int) -> Self:
        buckets = min(self.sums.shape[2], bucket_count(segments, self.shift.shape[1]))
        return replace(
            self,
            shift=scattered(self.shift, positions, segments, -np.inf),
            sums=scattered(folded(self.sums, buckets), positions, segments, 0.0),
        )

    def logarithms(self) -> Floats:
        """The logarithm of what each sum is worth; for sums that are not negative."""
        with np.errstate(divide="ignore"):
            return np.log(self.sums) + self.shift[..., None]


def bucket_count(segments: int, steps: int) -> int:
    """A power of two that only falls as a log grows, so that buckets can be folded together."""
    affordable = 1 << max(0, int(_BUCKET_CELLS // (segments * steps)).bit_length() - 1)
    return min(max(affordable, LEAST_BUCKETS), MOST_BUCKETS)


def folded(sums: Floats, buckets: int) -> Floats:
    """Sums over the last axis, in fewer buckets: bucket b joins b mod `buckets`."""
    if sums.shape[-1] == buckets:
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
