"""A model's answer, and its intervals."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.arrays import Floats, divide
from offpolicy.inference.estimate import Estimate
from offpolicy.inference.interval import Interval, Reach, normal_width
from offpolicy.markov.withholding import Fault
from offpolicy.sums.statistic import Statistic, Sums


@dataclass(frozen=True, eq=False)
class ModelAnswer:
    """A Markov model's estimate of one policy's value. Every array is by segment.

    Attributes:
        forms: The model's estimate, and then others that would be as good if it were right.
            The interval holds them all, each with its own error.
        logged: The mean of the logged returns, over the same buckets.
        ess: The effective number of independent units, under the model's weights.
        thin: The chance that the policy meets a state and action with too few rows.
        reach: How far the outcomes of one step can lie apart, with all that follows from them.
        leverage: The share of that by which one more row could move the estimate.
        faults: What withholds it. The first is told.
    """

    forms: tuple[Estimate, ...]
    logged: Estimate
    ess: Floats
    thin: Floats
    reach: Floats
    leverage: Floats
    faults: tuple[Fault, ...]

    @property
    def estimate(self) -> Estimate:
        return self.forms[0]

    def intervals(self, alpha: float) -> list[Interval]:
        """Each form's normal interval, widened for one more extreme row and for the `thin` mass."""
        pull, found = self.leverage * self.reach, []
        for form in self.forms:
            unit = Estimate(form.value, np.ones((len(pull), 1)), form.freedom)
            quantile = float(normal_width(unit, alpha)[0]) / 2
            side = Reach(quantile * np.hypot(form.std_error, pull) + pull, self.thin * self.reach)
            found.append(Interval(form, side, side, quantile, pull))
        return found


class MarkovFit(ABC):
    """A fitted model, which holds about `size` numbers."""

    size: int = 0
    statistics: Sequence[Statistic[Any]] = ()
    """What it needs of one more pass."""

    @abstractmethod
    def answer(self, sums: Sums) -> ModelAnswer: ...


def bucket_estimate(value: Floats, influence: Floats) -> Estimate:
    buckets = influence.shape[1]
    centred = influence - influence.mean(axis=1, keepdims=True)
    return Estimate(value, centred * np.sqrt(buckets / (buckets - 1)), buckets - 1)


def bucket_mean(sums: Floats, counts: Floats) -> Estimate:
    total = counts.sum(axis=1, keepdims=True)
    mean = sums.sum(axis=1, keepdims=True) / total
    return bucket_estimate(mean[:, 0], (sums - mean * counts) / total)


def effective_units(weights: Floats, units: Floats) -> Floats:
    """(Σw)² / Σw² over units, from their sums in buckets into which they fall at random."""
    buckets = weights.shape[1]
    squares = divide((weights**2).sum(axis=1), weights.sum(axis=1) ** 2, 1.0)
    effective: Floats = 1 / np.maximum((squares - 1 / buckets) / (1 - 1 / buckets), 1 / units)
    return effective
