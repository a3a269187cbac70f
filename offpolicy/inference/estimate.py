"""An estimate with its error, and the ways in which sums give one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from offpolicy.arrays import Floats, divide
from offpolicy.inference import calibration
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.common import counts, weighted_returns
from offpolicy.sums.statistic import Case, Statistic, Sums, derived
from offpolicy.sums.totals import Scaled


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

    def plus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value + other.value, self.influence + other.influence, self.freedom)

    def blended(self, other: "Estimate", baseline: "Estimate") -> "Estimate":
        """The mixture with another estimate of one value whose gap to `baseline` varies least."""
        step = other.minus(self)
        is_defined = np.isfinite(step.value + step.std_error)
        value, influence = (
            np.where(is_defined, step.value, 0.0),
            np.where(is_defined[:, None], step.influence, 0.0),
        )
        gain = np.einsum("gi,gi->g", baseline.influence - self.influence, influence)
        share = np.clip(
            np.nan_to_num(divide(gain, np.einsum("gi,gi->g", influence, influence))), 0, 1
        )
        return self.plus(Estimate(share * value, share[:, None] * influence))

    def controlled_by(self, one: "Estimate") -> "Estimate":
        """Less its regression on an estimate of 1, wherever that is within chance of 1."""
        gap, error = one.value - 1, one.std_error
        is_usable = np.abs(gap) < calibration.Z_LIMIT * error
        influence = np.where(is_usable[:, None], one.influence, 0.0)
        slope = divide(
            np.einsum("gi,gi->g", self.influence, influence), np.where(is_usable, error**2, 0)
        )
        return self.minus(Estimate(slope * np.where(is_usable, gap, 0), slope[:, None] * influence))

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


def z_limit(tests: int) -> float:
    """The standard errors that chance passes, either way, in few logs with so many tests."""
    return -float(ndtri(calibration.FALSE_ALARMS / (2 * tests)))


def mean_of(sums: UnitSums) -> Estimate:
    """A mean over the units, with its sample variance."""
    return _estimates(sums, sample_variance=True)[0]


@derived
def ratio_estimates(
    sums: Sums, wanted: Statistic[UnitSums], sample_variance: bool
) -> list[Estimate]:
    """Each Σa / Σb, with variance Σ(a − V·b)² / (Σb)², times n / (n − 1) if `sample_variance`."""
    return _estimates(sums[wanted], sample_variance)


def self_normalised(sums: Sums, case: Case) -> Estimate:
    """Σ wG / Σ w."""
    wanted = weighted_returns(case.policies, case.metric)
    return ratio_estimates(sums, wanted, case.clustered)[case.position]


def bucket_mean(sums: Sums, values: Scaled) -> Partials:
    """The mean of a value that each episode has, from its sums by bucket."""
    sizes = sums[counts()].by_bucket
    total = sizes.sum(axis=1, keepdims=True)
    mean = values.by_bucket.sum(axis=1, keepdims=True) / total
    return Partials.of_buckets(mean, ((values.by_bucket - mean * sizes) / total)[:, None])


def _estimates(sums: UnitSums, sample_variance: bool) -> list[Estimate]:
    ratios = sums.ratios
    values, influences = ratios.values(), ratios.influences()
    if sample_variance:
        influences = influences * np.sqrt(divide(ratios.units, ratios.units - 1))[:, None, None]
    influences[ratios.units < 2] = np.nan
    return [Estimate(values[:, k], influences[:, k]) for k in range(values.shape[1])]
