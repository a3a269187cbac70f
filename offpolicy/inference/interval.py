"""Intervals that allow for the heavy episode that the log has not shown yet."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betainccinv, ndtri, stdtrit

from offpolicy.arrays import Floats, divide
from offpolicy.inference.estimate import Estimate
from offpolicy.inference.trust import Trust

# Past this, a Beta quantile is the normal one to many digits, and far quicker to find.
_NORMAL_SHAPE = 1e9


@dataclass(frozen=True)
class Reach:
    """How far the truth may lie on one side of an estimate: by chance, and through missed mass."""

    chance: Floats
    missed: Floats

    @property
    def total(self) -> Floats:
        return self.chance + self.missed


@dataclass(frozen=True)
class Interval:
    """An estimate's reach to each side.

    Attributes:
        quantile: The number of standard errors that the textbook interval reaches.
        pseudo_episode: The most that one more heavy episode would move the estimate.
    """

    estimate: Estimate
    below: Reach
    above: Reach
    quantile: float
    pseudo_episode: Floats

    @classmethod
    def of(
        cls, estimate: Estimate, trust: Trust, returns: tuple[Floats, Floats], alpha: float
    ) -> Self:
        """Adds one pseudo-episode of leverage h at an end of the range of returns, and takes the
        quantile of the Beta distribution with the resulting mean and variance.

        On binary returns without weights these are the Clopper–Pearson bounds.
        """
        value = estimate.value
        low, high = np.minimum(returns[0], value), np.maximum(returns[1], value)
        with np.errstate(invalid="ignore", over="ignore"):
            span = high - low
            error = divide(estimate.std_error, span) * _few_buckets(estimate.freedom, alpha)
            down, up = (replace(trust, leverage=trust.leverage * side) for side in trust.sides)
            below = reach_in_range(divide(high - value, span), error, down, alpha, span)
            above = reach_in_range(divide(value - low, span), error, up, alpha, span)
            pulls = down.leverage * (value - low), up.leverage * (high - value)
        return cls(estimate, below, above, _quantile(estimate, alpha), np.maximum(*pulls))

    def widened(self, down: Floats, up: Floats) -> Self:
        """With room for a bias, which cannot cancel in a difference."""
        below, above = (
            replace(r, missed=r.missed + x) for r, x in ((self.below, down), (self.above, up))
        )
        return replace(self, below=below, above=above)

    @property
    def lower(self) -> Floats:
        return self.estimate.value - self.below.total

    @property
    def upper(self) -> Floats:
        return self.estimate.value + self.above.total


def normal_width(estimate: Estimate, alpha: float) -> Floats:
    """The width of the textbook interval, V ± z · standard error."""
    return 2 * _quantile(estimate, alpha) * estimate.std_error


def difference_bounds(new: Interval, old: Interval, disagreement: Floats) -> tuple[Floats, Floats]:
    """Bounds on new − old, from the two intervals and the correlation of their estimates.

    This is the method of variance estimates recovery (MOVER), with two things added that cannot
    cancel: missed mass, and a pseudo-episode that the policies weigh differently.
    `disagreement` runs from 0, where their weights are equal, to 1, where they are unrelated.
    """
    correlation = new.estimate.correlation(old.estimate)
    pseudo_episode = disagreement * np.maximum(new.pseudo_episode, old.pseudo_episode)
    # On rare events both intervals lean one way, and their short sides would seem to cancel.
    least = new.quantile * new.estimate.minus(old.estimate).std_error

    def reach(one: Reach, other: Reach) -> Floats:
        squared = one.chance**2 + other.chance**2 - 2 * correlation * one.chance * other.chance
        chance: Floats = np.sqrt(
            np.maximum(squared, least**2) + (new.quantile * pseudo_episode) ** 2
        )
        return np.where(disagreement > 0, chance, 0.0) + one.missed + other.missed

    difference = np.where(disagreement > 0, new.estimate.value - old.estimate.value, 0.0)
    return difference - reach(new.below, old.above), difference + reach(new.above, old.below)


def _quantile(estimate: Estimate, alpha: float) -> float:
    return -float(ndtri(alpha / 2)) * _few_buckets(estimate.freedom, alpha)


def _few_buckets(freedom: float, alpha: float) -> float:
    """Student's quantile over the normal one."""
    return 1.0 if freedom == np.inf else float(stdtrit(freedom, alpha / 2) / ndtri(alpha / 2))


def reach_in_range(
    position: Floats, error: Floats, trust: Trust, alpha: float, span: Floats
) -> Reach:
    """The reach toward 1 of an estimate at `position` in a range that is scaled to [0, 1]."""
    h = trust.leverage
    mean = (position + h) / (1 + h)
    variance = (error**2 + h * (mean - position) ** 2 + h**2 * (1 - mean) ** 2) / (1 + h) ** 2
    shape = divide(mean * (1 - mean), variance)
    is_normal = shape * np.minimum(mean, 1 - mean) > _NORMAL_SHAPE
    usable = np.where(is_normal | (shape <= 0), 1.0, shape)
    quantile = betainccinv(mean * usable, (1 - mean) * usable, alpha / 2)
    quantile = np.where(is_normal, mean - ndtri(alpha / 2) * np.sqrt(variance), quantile)
    quantile = np.maximum(np.where((mean >= 1) | (shape <= 0), 1.0, quantile), position)
    room = 1 - quantile
    missed = np.minimum(trust.miss, room) if trust.stepwise else trust.miss * room
    return Reach((quantile - position) * span, missed * span)
