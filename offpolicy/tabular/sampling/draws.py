"""Compiled single draws: of a start, an action or an outcome."""

from typing import NamedTuple

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.compiled import compiled
from offpolicy.tabular.models.dynamics import Dynamics, Indices, frozen, items_of


class Sampler(NamedTuple):
    """A model, ready to be sampled inside a kernel.

    Attributes:
        outcomes, starts: Cumulative probabilities.
        reward: The reward of each outcome.
    """

    dynamics: Dynamics
    outcomes: Floats
    reward: Floats
    starts: Floats


def sampler_of(dynamics: Dynamics, outcome_reward: Floats, start: Floats) -> Sampler:
    outcomes = cumulate(dynamics.probability, dynamics.first_outcome)
    return Sampler(dynamics, outcomes, outcome_reward, np.cumsum(start))


def cumulate(probability: Floats, first: Indices) -> Floats:
    """Running sums that begin again with each run."""
    return _cumulate(frozen(probability.view()), first)


@compiled
def draw_start(sampler: Sampler, rng: np.random.Generator) -> int:
    """The first state of an episode."""
    return _search(sampler.starts, 0, len(sampler.starts), rng.random())


@compiled
def draw_step(sampler: Sampler, pair: int, rng: np.random.Generator) -> tuple[int, float]:
    """The next state and the reward, after taking a pair."""
    outcome = draw(sampler.outcomes, sampler.dynamics.first_outcome, pair, rng)
    return np.int64(sampler.dynamics.successor[outcome]), sampler.reward[outcome]  # type: ignore[return-value]


@compiled
def draw(cumulative: Floats, first: Indices, owner: int, rng: np.random.Generator) -> int:
    """One item of a run: a pair of a state, or an outcome of a pair."""
    items = items_of(first, owner)
    return _search(cumulative, items.start, items.stop, rng.random())


@compiled
def is_terminal(dynamics: Dynamics, state: int) -> bool:
    return dynamics.first_pair[state] == dynamics.first_pair[state + 1]  # type: ignore[no-any-return]


@compiled
def _search(cumulative: Floats, begin: int, end: int, uniform: float) -> int:
    """The first item whose running sum is above the draw, which never has probability 0."""
    target, size = uniform * cumulative[end - 1], end - begin
    # Without a branch on the comparison, which the processor could only guess.
    while size > 1:
        half = size >> 1
        begin += half * (cumulative[begin + half - 1] <= target)
        size -= half
    return begin


@compiled
def _cumulate(probability: Floats, first: Indices) -> Floats:
    cumulative = np.empty(len(probability))
    for owner in range(len(first) - 1):
        total = 0.0
        for item in items_of(first, owner):
            total += probability[item]
            cumulative[item] = total
    return cumulative
