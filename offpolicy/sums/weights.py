"""A policy's weights wₜ = ρ₀ ⋯ ρₜ on a batch, in a form that neither overflows nor underflows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import xlogy

from offpolicy.arrays import Floats, Ints, max_by
from offpolicy.sums.episodes import Episodes, Grouping
from offpolicy.sums.ratios import per_unit
from offpolicy.sums.totals import Scaled

_MODERATE_LOGARITHM = 100
"""The cube of a weight whose logarithm is no farther from 0 is a float, without any shift."""
_LARGEST_LOGARITHM = 500.0


@dataclass(frozen=True)
class Weights:
    """The weights themselves if each is 0 or moderate, and else their logarithms."""

    values: Floats
    are_logarithms: bool

    @classmethod
    def of(cls, plain: Floats, logarithms: Callable[[], Floats]) -> Self:
        """`logarithms` gives the same weights, in case `plain` has left the range of floats."""
        return cls(plain, False) if _are_moderate(plain) else cls(logarithms(), True)

    @classmethod
    def of_logarithms(cls, logarithms: Floats) -> Self:
        far = np.abs(logarithms) > _MODERATE_LOGARITHM
        are_moderate = (logarithms[far] == -np.inf).all()
        return cls(np.exp(logarithms), False) if are_moderate else cls(logarithms, True)

    @cached_property
    def logarithms(self) -> Floats:
        return self.values if self.are_logarithms else _log(self.values)

    @cached_property
    def bounded(self) -> Floats:
        """The weights, kept finite when summed: for shares that are capped at 1 anyway."""
        return bounded_exp(self.values) if self.are_logarithms else self.values

    def picked(self, pick: Callable[[Floats], Floats]) -> Self:
        return type(self)(pick(self.values), self.are_logarithms)

    def capped(self, cap: float) -> Self:
        most = np.log(cap) if self.are_logarithms else cap
        return self.picked(lambda values: np.minimum(values, most))

    def times(self, factors: Floats) -> Self:
        def logarithms() -> Floats:
            return self.logarithms + _log(factors)

        if self.are_logarithms:
            return type(self)(logarithms(), True)
        return self.of(self.values * factors, logarithms)

    def relative(self, group: Ints, groups: int) -> tuple[Floats, Floats]:
        """Each group's largest log-weight, and each weight divided by its group's largest."""
        if self.are_logarithms:
            shift = max_by(group, self.values, groups)
            weights = self.values - per_unit(np.where(shift == -np.inf, 0.0, shift), group)
            return shift, np.exp(weights, out=weights)
        largest = max_by(group, self.values, groups, 0.0)
        return _log(largest), self.values / per_unit(np.where(largest > 0, largest, 1.0), group)

    def shifted(self, grouping: Grouping) -> tuple[Floats, Floats]:
        """A shift for each cell, and each weight relative to its cell's; 0 if none is needed."""
        shape = grouping.shape[:2]
        if not self.are_logarithms:
            return np.zeros(shape), self.values
        shift, weights = self.relative(grouping.cell, shape[0] * shape[1])
        return shift.reshape(shape), weights


class PolicyWeights:
    """One policy's weights, capped at `cap`, times the episodes' sample weights.

    Attributes:
        by_row: Those weights, and `uncapped` the same before either change.
    """

    def __init__(self, episodes: Episodes, uncapped: Weights, cap: float | None) -> None:
        self._episodes, self.uncapped = episodes, uncapped
        self._product: tuple[Floats, Floats, Floats] | None = None
        self.by_row = uncapped if cap is None else uncapped.capped(cap)
        if episodes.sample_weight is not None:
            self.by_row = self.by_row.times(episodes.each_row(episodes.sample_weight))

    @cached_property
    def last(self) -> Weights:
        """Each episode's last weight."""
        return self.by_row.picked(self._episodes.last)

    @cached_property
    def mean(self) -> Weights:
        """The mean of each episode's weights."""
        episodes, own = self._episodes, self.by_row
        if not own.are_logarithms:
            return Weights(episodes.total(own.values) / episodes.lengths, False)
        totals = np.logaddexp.reduceat(own.values, episodes.starts)
        return Weights(totals - np.log(episodes.lengths), True)

    @cached_property
    def by_step(self) -> tuple[Floats, Floats]:
        """A shift for each segment and step, and each row's weight relative to its shift."""
        return self.by_row.shifted(self._episodes.by_step)

    def reach(self) -> Floats:
        """wₜ₋₁ before any cap: the weight of coming to a row, which is 1 for a first one."""
        reach = np.roll(self.uncapped.bounded, 1)
        reach[self._episodes.starts] = 1.0
        return reach

    def step_sums(self, values: Floats) -> Scaled:
        """Σ wₜ · valuesₜ by segment, step and bucket."""
        shift, weights = self.by_step
        return self._episodes.by_step.by_bucket(shift, self._times(weights, values))

    def episode_sums(self, values: Floats) -> tuple[Floats, Floats]:
        """Each episode's Σₜ γᵗ wₜ · valuesₜ relative to a shift for its segment, and the shifts."""
        episodes, own = self._episodes, self.by_row
        if not own.are_logarithms or own.values.max() <= _MODERATE_LOGARITHM:
            weighted = episodes.discounted(self._times(own.bounded, values))
            return episodes.total(weighted), np.zeros(episodes.segments)
        # Only steps with a value set the shift: a huge weight on no reward must not drown the rest.
        exponents = own.logarithms + xlogy(episodes.steps, episodes.gamma)
        exponents[values == 0] = -np.inf
        segment = episodes.each_row(episodes.segment)
        shift, weights = Weights(exponents, True).relative(segment, episodes.segments)
        return episodes.total(weights * values), shift

    def _times(self, weights: Floats, values: Floats) -> Floats:
        """Estimators come in pairs that sum one product in two ways, so the last is remembered."""
        if not (self._product and self._product[0] is weights and self._product[1] is values):
            self._product = weights, values, weights * values
        return self._product[2]


def bounded_exp(logarithms: Floats) -> Floats:
    """Weights that stay finite when summed."""
    return np.exp(np.minimum(logarithms, _LARGEST_LOGARITHM))


def _are_moderate(weights: Floats) -> bool:
    least, most = np.exp([-_MODERATE_LOGARITHM, _MODERATE_LOGARITHM])
    return bool(
        weights.max() <= most
        and (weights.min() >= least or not (weights * (weights < least)).any())
    )


def _log(values: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        logarithms: Floats = np.log(values)
    return logarithms
