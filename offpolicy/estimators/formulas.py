"""From merged sums to estimates.

With weights wₜ = ρ₀ ⋯ ρₜ, their sums Wₜ, returns G and n episodes:

    ois   = Σ w G / n               wis   = Σ w G / Σ w
    pdis  = Σ Σₜ γᵗ wₜ rₜ / n       wpdis = Σₜ γᵗ Σ wₜ rₜ / Wₜ
    dr    = mean V̂₀ + pdis of d     wdr   = mean V̂₀ + wpdis of d

where dₜ = rₜ + γ V̂(sₜ₊₁) − Q̂(sₜ, aₜ). See Sutton & Barto (2018), sections 5.5 and 5.9, Jiang &
Li (2016) for `dr`, and Thomas & Brunskill (2016) for `wdr`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from offpolicy.arrays import Floats, divide
from offpolicy.estimators.ratios import Ratios


@dataclass(frozen=True)
class Estimate:
    """A value for each segment, NaN where it is undefined.

    Attributes:
        influence: A vector for each segment whose squares sum to the variance. For estimates
            of one kind from one log, the dot product of two is their covariance.
        freedom: The variance's degrees of freedom, when it comes from buckets.
    """

    value: Floats
    influence: Floats
    freedom: float = np.inf

    @cached_property
    def std_error(self) -> Floats:
        largest = np.abs(self.influence).max(axis=1)
        with np.errstate(invalid="ignore"):
            scaled = divide(self.influence, largest[:, None])
            error: Floats = largest * np.sqrt(np.einsum("gi,gi->g", scaled, scaled))
            return error

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence, self.freedom)

    def correlation(self, other: "Estimate") -> Floats:
        product = np.einsum("gi,gi->g", self.influence, other.influence)
        return np.clip(divide(product, self.std_error * other.std_error), -1, 1)


@dataclass(frozen=True)
class Partials:
    """The parts whose sum is an estimate, in the order of the steps; by segment and then part."""

    values: Floats
    influences: Floats
    freedom: float = np.inf

    @classmethod
    def of_buckets(cls, values: Floats, influences: Floats) -> Self:
        buckets = influences.shape[2]
        return cls(values, influences * np.sqrt(buckets / (buckets - 1)), buckets - 1)

    @classmethod
    def of_estimates(cls, estimates: Sequence[Estimate]) -> Self:
        values = np.stack([estimate.value for estimate in estimates], axis=1)
        return cls(values, np.stack([estimate.influence for estimate in estimates], axis=1))

    def followed_by(self, other: "Partials") -> "Partials":
        values = np.concatenate([self.values, other.values], axis=1)
        return Partials(
            values, np.concatenate([self.influences, other.influences], axis=1), self.freedom
        )

    def total(self) -> Estimate:
        return Estimate(self.values.sum(axis=1), self.influences.sum(axis=1), self.freedom)


def ratio_estimates(ratios: Ratios, *, sample_variance: bool) -> list[Estimate]:
    """Each Σa / Σb, with variance Σ(a − V·b)² / (Σb)², times n / (n − 1) if `sample_variance`."""
    values, influences = ratios.values(), ratios.influences()
    if sample_variance:
        influences = influences * np.sqrt(divide(ratios.units, ratios.units - 1))[:, None, None]
    influences[ratios.units < 2] = np.nan
    return [Estimate(values[:, k], influences[:, k]) for k in range(values.shape[1])]


def bucket_mean(sums: Floats, counts: Floats) -> Partials:
    """The mean of a value that each episode has, from its sums by segment and bucket."""
    total = counts.sum(axis=1, keepdims=True)
    mean = sums.sum(axis=1, keepdims=True) / total
    return Partials.of_buckets(mean, ((sums - mean * counts) / total)[:, None])
