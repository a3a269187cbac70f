"""The returns of a mixture of a greedy policy and the logger, by weighted importance sampling.

    π = g · greedy + (1 − g) · μ,    whose ratio is    ρ = g · 1[a is greedy] / μ(a|s) + 1 − g.

A return is followed for `reach` steps, and then completed with a given value of the state. As
g < 1, no ratio is 0, so a product of ratios can slide along an episode.
"""

from typing import NamedTuple

import numpy as np

from offpolicy.arrays import Floats, divide
from offpolicy.compiled import compiled
from offpolicy.tabular.experience.replay_buffer import ReplayBuffer
from offpolicy.tabular.experience.steps import UNKNOWN, Steps

WHOLE = 2**40
# Sums of 1, w, w², wd, w²d and w²d², where d is a return less its pair's centre.
_COUNT, _W, _WW, _WD, _WWD, _WWDD = range(6)


class Mixing(NamedTuple):
    """By pair, ρ = `greedy` / μ + `rest`."""

    greedy: Floats
    rest: Floats

    @classmethod
    def of(cls, chosen: Floats, greediness: Floats) -> "Mixing":
        return cls(greediness * chosen, 1 - greediness)


class Returns(NamedTuple):
    """By pair: the weighted mean return, the variance of one, and their effective number.

    The mean is NaN without a return, and the variance with fewer than two.
    """

    mean: Floats
    variance: Floats
    ess: Floats


def mean_returns(
    buffer: ReplayBuffer, gamma: float, mixing: Mixing, reach: int, values: Floats
) -> Returns:
    """Every-visit Q of the mixture. The states' `values` complete the returns that are cut.

    A return also counts by 1 / μ of its own action, in case the logger knew more than the state.
    """
    own = values.take(buffer.pair_state)

    def add(steps: Steps, sums: Floats) -> None:
        _add_returns(steps, _weights(steps, mixing, reach), gamma, reach, values, own, sums)

    sums = buffer.summed(add, 6).T
    shift, count = divide(sums[_WD], sums[_W], np.nan), sums[_COUNT]
    squares = np.maximum(sums[_WWDD] - shift * (2 * sums[_WWD] - shift * sums[_WW]), 0)
    variance = divide(squares * count, sums[_WW] * (count - 1), np.nan)
    return Returns(own + shift, variance, divide(sums[_W] ** 2, sums[_WW]))


def effective_visits(buffer: ReplayBuffer, mixing: Mixing, reach: int) -> float:
    """(Σw)² / Σw² over all steps, and 0 if floats cannot hold it."""

    def sums(steps: Steps) -> tuple[float, float]:
        weights = _weights(steps, mixing, reach)
        return weights.sum(), np.einsum("i,i", weights, weights)

    total, squares = np.sum(list(buffer.map(sums)), axis=0)
    return float(divide(total**2, squares)) if np.isfinite(squares) else 0.0


@compiled
def _weights(steps: Steps, mixing: Mixing, reach: int) -> Floats:
    """ρₜ₊₁ ⋯ to the last action within reach; 0 for a step after which nothing is known."""
    code, _, propensity, bounds, tail, _ = steps
    greedy, rest = mixing
    weights = np.empty(len(code))
    for episode in range(len(tail)):
        stop, weight = bounds[episode + 1] - (tail[episode] == UNKNOWN), 1.0
        weights[bounds[episode + 1] - 1] = 0.0
        for t in range(stop - 1, bounds[episode] - 1, -1):
            weights[t] = weight
            change, far = greedy[code[t]] / propensity[t] + rest[code[t]], t + reach - 1
            if far < stop:
                change /= greedy[code[far]] / propensity[far] + rest[code[far]]
            weight *= change
    return weights


@compiled
def _add_returns(
    steps: Steps,
    weights: Floats,
    gamma: float,
    reach: int,
    values: Floats,
    own: Floats,
    sums: Floats,
) -> None:
    """`own` is the value of each pair's state, and the centre of its sums."""
    code, reward, propensity, bounds, tail, sample_weight = steps
    # By step, how far the value of its state is from the return that the log shows there.
    misses, decay = np.empty(len(code)), gamma ** float(reach)
    for episode in range(len(tail)):
        end, kept = bounds[episode + 1], sample_weight[episode] if len(sample_weight) else 1.0
        stop, total = end, values[tail[episode]] if tail[episode] >= 0 else 0.0
        if tail[episode] == UNKNOWN:
            stop, total, misses[end - 1] = end - 1, own[code[end - 1]], 0.0
        for t in range(stop - 1, bounds[episode] - 1, -1):
            pair, total = code[t], reward[t] + gamma * total
            misses[t] = own[pair] - total
            offset = (decay * misses[t + reach] if t + reach < end else 0.0) - misses[t]
            weight = weights[t] * kept / propensity[t]
            sums[pair, _COUNT] += 1
            sums[pair, _W] += weight
            sums[pair, _WW] += weight * weight
            sums[pair, _WD] += weight * offset
            sums[pair, _WWD] += weight * weight * offset
            sums[pair, _WWDD] += (weight * offset) ** 2
