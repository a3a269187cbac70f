"""Estimates of the form Σa / Σb over independent units, with their exact covariance.

The mean return, `ois`, `wis`, `pdis` and `dr` all have this form.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations_with_replacement, pairwise
from typing import Self, TypeAlias

import numpy as np

from offpolicy.arrays import Floats, Ints, divide, max_by, products_by, sum_by
from offpolicy.sums.totals import rescaling, scattered

# One matrix product costs about as much to set up as this many rows of a keyed sum.
_ROWS_PER_PRODUCT = 5_000

Known: TypeAlias = dict[int, tuple[Floats, Floats]]
"""By the identity of an array b: the array, and Σb, Σb³ and its largest value."""


@dataclass(frozen=True)
class Term:
    """Each unit's a and b, worth `a · exp(a_shift)` and `b · exp(b_shift)` in its segment."""

    a: Floats
    b: Floats
    a_shift: Floats
    b_shift: Floats


@dataclass(frozen=True)
class Ratios:
    """Sums for several ratios at once; arrays are by segment and then by ratio.

    Attributes:
        centre: Σa / Σb, before the shifts.
        total: Σb.
        gram: Sums of products of the residuals a − centre · b, followed by those of the b.
            Centring keeps the variance when rewards are large.
        cubes: Σb³.
        peak: The largest b.
        units: The number of units.
    """

    a_shift: Floats
    b_shift: Floats
    centre: Floats
    total: Floats
    gram: Floats
    cubes: Floats
    peak: Floats
    units: Floats

    @classmethod
    def of(
        cls, terms: Sequence[Term], segment: Ints, segments: int, known: Known | None = None
    ) -> Self:
        """Ratios of the same units often share a denominator, whose sums are then `known`."""
        known = {} if known is None else known
        for term in (term for term in terms if id(term.b) not in known):
            sums = sum_by(segment, term.b, segments), products_by(segment, [term.b] * 3, segments)
            known[id(term.b)] = term.b, np.stack([*sums, max_by(segment, term.b, segments, 0.0)])
        total, cubes, peak = np.stack([known[id(term.b)][1] for term in terms], axis=2)
        centre = divide(np.stack([sum_by(segment, t.a, segments) for t in terms], axis=1), total)
        residuals = [per_unit(centre[:, k], segment) * term.b for k, term in enumerate(terms)]
        for term, expected in zip(terms, residuals, strict=True):
            np.subtract(term.a, expected, out=expected)
        return cls(
            a_shift=np.stack([term.a_shift for term in terms], axis=1),
            b_shift=np.stack([term.b_shift for term in terms], axis=1),
            centre=centre,
            total=total,
            gram=_gram([*residuals, *(term.b for term in terms)], segment, segments),
            cubes=cubes,
            peak=peak,
            units=sum_by(segment, None, segments),
        )

    def merge(self, other: Self) -> Self:
        a_shift = np.maximum(self.a_shift, other.a_shift)
        b_shift = np.maximum(self.b_shift, other.b_shift)
        parts = [
            (p, rescaling(p.a_shift, a_shift), rescaling(p.b_shift, b_shift)) for p in (self, other)
        ]
        total = np.add(*(b * part.total for part, _, b in parts))
        centre = divide(np.add(*(a * part.centre * part.total for part, a, _ in parts)), total)
        return replace(
            self,
            a_shift=a_shift,
            b_shift=b_shift,
            centre=centre,
            total=total,
            gram=np.add(*(_moved(p.gram, a, a * p.centre - b * centre, b) for p, a, b in parts)),
            cubes=np.add(*(b**3 * part.cubes for part, _, b in parts)),
            peak=np.maximum(*(b * part.peak for part, _, b in parts)),
            units=self.units + other.units,
        )

    def placed(self, positions: Ints, segments: int, buckets: int) -> Self:
        fills = {field.name: -np.inf if "shift" in field.name else 0.0 for field in fields(self)}
        return replace(
            self,
            **{n: scattered(getattr(self, n), positions, segments, f) for n, f in fills.items()},
        )

    @property
    def ratios(self) -> "Ratios":
        """These sums themselves, which is what sums by cluster come to in the end."""
        return self

    def values(self) -> Floats:
        """Σa / Σb: NaN where Σb = 0, and infinite beyond the range of floats."""
        return np.where(self.total > 0, self._in_full(self.centre), np.nan)

    def influences(self) -> Floats:
        """For each ratio a vector, such that the dot product of two is their covariance."""
        size = self.total.shape[1]
        products = self.gram[:, :size, :size]
        spread = np.sqrt(np.maximum(np.diagonal(products, axis1=1, axis2=2), 0))
        strengths, axes = np.linalg.eigh(divide(products, spread[:, :, None] * spread[:, None, :]))
        directions = axes * np.sqrt(np.maximum(strengths, 0))[:, None, :]
        with np.errstate(invalid="ignore"):
            influences: Floats = directions * self._in_full(divide(spread, self.total))[..., None]
            return influences

    @cached_property
    def share_products(self) -> Floats:
        """Σ (bⱼ / Σbⱼ)(bₖ / Σbₖ) for every two ratios; the diagonal is 1 / ESS."""
        size = self.total.shape[1]
        return divide(self.gram[:, size:, size:], self.total[:, :, None] * self.total[:, None, :])

    def _in_full(self, shifted: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(shifted == 0, 0.0, shifted * rescaling(self.a_shift, self.b_shift))


def per_unit(by_segment: Floats, segment: Ints) -> Floats:
    """A segment's value for each of its units; a single value is left to broadcast."""
    return by_segment if len(by_segment) == 1 else by_segment.take(segment)


def _gram(columns: Sequence[Floats], segment: Ints, segments: int) -> Floats:
    size, units = len(columns), len(segment)
    gram = np.empty((segments, size, size))
    if size > 4 and size * size * units > _ROWS_PER_PRODUCT * segments:
        order = np.argsort(segment.astype(np.min_scalar_type(segments)), kind="stable")
        matrix = np.stack([column.take(order) for column in columns] if segments > 1 else columns)
        edges = np.append(0, np.bincount(segment, minlength=segments).cumsum())
        for index, (start, stop) in enumerate(pairwise(edges)):
            gram[index] = matrix[:, start:stop] @ matrix[:, start:stop].T
        return gram
    for j, k in combinations_with_replacement(range(size), 2):
        gram[:, j, k] = gram[:, k, j] = products_by(segment, (columns[j], columns[k]), segments)
    return gram


def _moved(gram: Floats, keep: Floats, drift: Floats, scale: Floats) -> Floats:
    """The sums of products after residual → keep · residual + drift · b, and b → scale · b."""
    size = keep.shape[1]
    for _ in range(2):
        residuals, b = gram[:, :size], gram[:, size:]
        rows = [keep[..., None] * residuals + drift[..., None] * b, scale[..., None] * b]
        gram = np.concatenate(rows, axis=1).transpose(0, 2, 1)
    return gram
