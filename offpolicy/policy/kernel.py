"""A deterministic choice among continuous actions, smoothed by a kernel (Kallus & Zhou, 2018).

The bandwidth is by Lepski's rule (Su, Srinath & Krishnamurthy, 2020): the widest whose estimate
still agrees with those of narrower ones.
"""

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from offpolicy.arrays import Floats, divide, sum_by
from offpolicy.cache.memo import Reuse
from offpolicy.errors import OptionError
from offpolicy.logs import Batch, Batches, Column, ColumnSource
from offpolicy.policy.kinds import Binding, PolicyKind, Target

_PER_OCTAVE, _OCTAVES = 8, 64
_DISTANCES = 2.0 ** ((np.arange(2 * _OCTAVES * _PER_OCTAVE) + 0.5) / _PER_OCTAVE - _OCTAVES)
_LADDER = 2.0 ** (-np.arange(64) / 4)
# A bandwidth up to so many octaves narrower has a say if it has so many effective rows, and
# objects past so many errors. A bias must be large to show, so the one that passes is narrowed.
_MOST_OCTAVES, _LEAST_ROWS, _DISAGREEMENT, _NARROWING = 2, 30, 2.7, 0.75
# What binning the distances can do to a mean weight.
_ROUGHNESS = 0.005


def kernel(distances: Floats, bandwidth: Floats | float) -> Floats:
    """Epanechnikov's density, ¾ (1 − u²) / h for u = distance / h up to 1."""
    density: Floats = 0.75 / bandwidth * (1 - np.minimum(np.abs(distances) / bandwidth, 1) ** 2)
    return density


@dataclass(frozen=True, eq=False)
class Smoothed(PolicyKind):
    """The action of `column`. Unless given, the bandwidth is the narrowest that a reward needs."""

    column: ColumnSource
    bandwidth: float | None
    rewards: tuple[Column, ...]

    def bind(self, binding: Binding) -> Target:
        logs = binding.logs
        if logs.behavior is not None:
            raise OptionError("--bandwidth needs the logged action's density in --propensity.")
        amounts = [
            binding.column("amount", s) for s in (logs.columns("action")[0].source, self.column)
        ]
        density = logs.present("propensity", "log_propensity")[:1] or logs.columns("propensity")
        columns = [*amounts, *density, *self.rewards, *logs.present("sample_weight")]
        with Batches(logs, columns, binding.executor) as batches:
            names, rewards = ([column.name for column in own] for own in (amounts, self.rewards))
            work = partial(_by_distance, amounts=names, rewards=rewards)
            sums, _ = batches.reduce(work, add, "Choosing a bandwidth", Reuse[Floats]("distances"))
        chosen = min(map(lepski, sums))
        return Kernel(amounts[0], amounts[1], self.bandwidth or chosen, chosen)


@dataclass(frozen=True, eq=False)
class Kernel(Target):
    """`bandwidth` is the one in use, and `best` the one that the data support."""

    logged: Column
    chosen: Column
    bandwidth: float
    best: float

    def distances(self, batch: Batch) -> Floats:
        return batch.numbers(self.logged.name) - batch.numbers(self.chosen.name)

    def probability(self, batch: Batch) -> Floats:
        return kernel(self.distances(batch), self.bandwidth)


def _by_distance(batch: Batch, amounts: list[str], rewards: list[str]) -> Floats:
    """By reward, with u = s / density: Σu, Σur, Σu², Σu²r, Σu²r² and Σs, by distance."""
    if not batch.is_one_step:
        raise OptionError(
            "--bandwidth is for episodes of one step: over several, the smoothing errors compound "
            "unseen. Give the density of a policy that adds noise to its action, with --target."
        )
    distances = np.maximum(np.abs(np.subtract(*map(batch.numbers, amounts))), _DISTANCES[0])
    places = np.minimum((np.log2(distances) + _OCTAVES) * _PER_OCTAVE, len(_DISTANCES) - 1)
    s = batch.numbers("sample_weight") if batch.has("sample_weight") else np.ones(len(batch))
    is_plain = batch.has("propensity")
    u = (
        s / batch.numbers("propensity")
        if is_plain
        else s * np.exp(-batch.numbers("log_propensity"))
    )
    bins = places.astype(np.int64)

    def summed(earned: Floats) -> list[Floats]:
        return [
            sum_by(bins, x, len(_DISTANCES)) for x in (u, earned, u * u, u * earned, earned**2, s)
        ]

    return np.array([summed(u * batch.numbers(name)) for name in rewards])


def lepski(sums: Floats) -> float:
    """The bandwidth, from the sums of `_by_distance`. The widest covers half the logged actions.

    One that reaches past the logger's range loses weight, and is passed over too.
    """
    total, earned, squares, products, spread, rows = sums
    widest = _DISTANCES[rows.cumsum().searchsorted(rows.sum() / 2)] * 2 ** (0.5 / _PER_OCTAVE)
    widths = widest * _LADDER
    kernels = kernel(_DISTANCES, widths[:, None]) / rows.sum()
    mean_weight = kernels @ total
    shares = divide(kernels, mean_weight[:, None])
    values = shares @ earned
    # For each two bandwidths, the covariance of their estimates.
    mixed = (shares * products) @ shares.T
    covariance = (shares * spread) @ shares.T - mixed * np.add.outer(values, values)
    covariance += (shares * squares) @ shares.T * np.outer(values, values)
    variance = np.diag(covariance)
    errors = np.sqrt(np.maximum(np.add.outer(variance, variance) - 2 * covariance, 0))
    disagree = np.abs(np.subtract.outer(values, values)) > _DISAGREEMENT * errors
    loses_weight = mean_weight < 1 - _ROUGHNESS - _DISAGREEMENT * np.sqrt(kernels**2 @ squares)
    octaves = np.log2(np.divide.outer(widths, widths))
    has_say = (octaves > 0) & (octaves <= _MOST_OCTAVES)
    effective = divide(1.0, shares**2 @ squares)
    has_say &= effective >= _LEAST_ROWS
    is_refuted = ((disagree | loses_weight[:, None]) & has_say).any(axis=1)
    # Rewards without noise refute every bandwidth, and an answer needs rows.
    narrowest = widths[effective >= 4 * _LEAST_ROWS].min(initial=widest)
    return max(float(widths[is_refuted.argmin()]) * _NARROWING, float(narrowest))
