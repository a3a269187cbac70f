"""A model as flat arrays, and the Markov chain that a policy makes of it."""

from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from offpolicy.arrays import Flags, Floats, Ints
from offpolicy.compiled import compiled, in_blocks

# Unsigned, so that kernels skip the check for negative positions.
Indices: TypeAlias = NDArray[np.uint32]
Array = TypeVar("Array", bound=NDArray[Any])


class Dynamics(NamedTuple):
    """States own runs of state–action pairs, and pairs own runs of outcomes.

    A state without pairs is terminal. The last state is the unlabelled end of an episode.

    Attributes:
        first_pair: Where each state's pairs begin, and where the last state's end.
        first_outcome: Likewise for each pair's outcomes.
        successor: The state that each outcome leads to.
        probability: The probability of each outcome, which is never 0.
        reward: The expected reward of each pair.
    """

    first_pair: Indices
    first_outcome: Indices
    successor: Indices
    probability: Floats
    reward: Floats


class Chain(NamedTuple):
    """A Markov reward process: states own runs of outcomes, and have an expected reward."""

    first_outcome: Indices
    successor: Indices
    probability: Floats
    reward: Floats


def frozen(array: Array) -> Array:
    """The array, read-only: Numba compiles again for each mix of writable and read-only."""
    array.flags.writeable = False
    return array


def sealed(dynamics: Dynamics) -> Dynamics:
    """The dynamics with all arrays `frozen`."""
    return Dynamics._make(map(frozen, dynamics))


def offsets(lengths: NDArray[Any]) -> Indices:
    """Where each run begins, and where the last one ends."""
    first = np.zeros(len(lengths) + 1, np.uint32)
    np.cumsum(lengths, dtype=np.uint32, out=first[1:])
    return frozen(first)


def owners(first: Indices) -> Ints:
    """The number of the run that each item belongs to."""
    return np.repeat(np.arange(len(first) - 1), np.diff(first))


def filled(first: Indices) -> Flags:
    """Which runs hold anything: of `first_pair`, the states that are not terminal."""
    return first[1:] > first[:-1]


def count_states(dynamics: Dynamics) -> int:
    """The number of states, the unlabelled end included."""
    return len(dynamics.first_pair) - 1


def chain_of(dynamics: Dynamics, weights: Floats) -> Chain:
    """The chain of the policy that takes each pair with probability `weights`."""
    first = np.zeros(len(dynamics.first_pair), np.uint32)
    _count_taken(dynamics, weights, first)
    size, states = int(first[-1]), count_states(dynamics)
    chain = Chain(first, np.empty(size, np.uint32), np.empty(size), np.zeros(states))
    in_blocks(_copy_taken, states, size, dynamics, weights, chain)
    return chain


def choice_weights(dynamics: Dynamics, choice: Indices) -> Floats:
    """The weights of the policy that takes the pair `choice` in each state."""
    weights = np.zeros(len(dynamics.reward))
    weights[choice[filled(dynamics.first_pair)]] = 1.0
    return weights


def chain_of_choice(dynamics: Dynamics, choice: Indices) -> Chain:
    """The chain of the policy that takes the pair `choice` in each state."""
    return chain_of(dynamics, choice_weights(dynamics, choice))


def without_choice(chain: Chain) -> Dynamics:
    """The chain as a model with one action, whose optimal values are the policy's values."""
    acting = filled(chain.first_outcome)
    first_outcome = chain.first_outcome[np.append(acting, True)]
    return sealed(
        Dynamics(
            offsets(acting), first_outcome, chain.successor, chain.probability, chain.reward[acting]
        )
    )


@compiled
def items_of(first: Indices, owner: int) -> range:
    """The positions of the items that `owner` has, such as the pairs of a state."""
    return range(np.int64(first[owner]), np.int64(first[owner + 1]))


@compiled
def group(codes: Indices, size: int) -> tuple[Indices, Indices]:
    """A stable counting sort: where each code's run begins, and the positions in sorted order."""
    first = np.zeros(size + 2, np.uint32)
    for code in codes:
        first[code + 2] += 1
    for code in range(size):
        first[code + 2] += first[code + 1]
    order = np.empty(len(codes), np.uint32)
    for position, code in enumerate(codes):
        order[first[code + 1]] = position
        first[code + 1] += 1
    return first[:-1], order


@compiled
def _count_taken(dynamics: Dynamics, weights: Floats, first: Indices) -> None:
    first_pair, first_outcome, _, _, _ = dynamics
    total = 0
    for state in range(len(first) - 1):
        for pair in items_of(first_pair, state):
            total += (weights[pair] > 0) * len(items_of(first_outcome, pair))
        first[state + 1] = total


@compiled
def _copy_taken(begin: int, end: int, dynamics: Dynamics, weights: Floats, chain: Chain) -> None:
    first_pair, first_outcome, successor, probability, reward = dynamics
    for state in range(begin, end):
        slot = np.int64(chain.first_outcome[state])
        for pair in items_of(first_pair, state):
            if weights[pair] > 0:
                chain.reward[state] += weights[pair] * reward[pair]
                for outcome in items_of(first_outcome, pair):
                    chain.successor[slot] = successor[outcome]
                    chain.probability[slot] = weights[pair] * probability[outcome]
                    slot += 1
