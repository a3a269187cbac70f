"""The Bellman optimality backup, which every method shares.

    Q(s, a) = r(s, a) + γ Σ p(s′ | s, a) V(s′),    (TV)(s) = max Q(s, a)

A policy is evaluated by the same backup, on the one-action model that it makes.
"""

from typing import NamedTuple

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.compiled import compiled, in_blocks
from offpolicy.tabular.models.dynamics import Chain, Dynamics, Indices, count_states, items_of

# Adding a signed 1 to an unsigned position would make a float.
_ONE = np.uint32(1)


class Change(NamedTuple):
    """What a sweep did to the states that have actions.

    Attributes:
        low, high: The range of TV − V.
        least, most: The range of TV.
        switched: The number of states that changed their action.
    """

    low: float
    high: float
    least: float
    most: float
    switched: int

    @property
    def residual(self) -> float:
        return max(0.0, -self.low, self.high)


class Sweeper:
    """Synchronous sweeps on all cores, and what the last one found.

    Attributes:
        action_values: Q of each pair.
        choice: The greedy pair of each state.
    """

    def __init__(self, dynamics: Dynamics, gamma: float, choice: Indices | None = None) -> None:
        self.dynamics, self.gamma = dynamics, gamma
        self.states = count_states(dynamics)
        self.action_values = np.empty(len(dynamics.reward))
        self.choice = (dynamics.first_pair[:-1] if choice is None else choice).copy()

    def sweep(self, values: Floats, margin: float = 0.0) -> tuple[Floats, Change]:
        """TV. A state keeps its action unless another is better by more than `margin`."""
        backed = np.zeros(self.states)
        arguments = self.dynamics, self.gamma, values, backed, self.action_values, self.choice
        parts = in_blocks(_sweep, self.states, len(self.dynamics.successor), *arguments, margin)
        low, high, least, most, switched = zip(*parts, strict=True)
        return backed, Change(min(low), max(high), min(least), max(most), sum(switched))


@compiled
def expectation(process: Dynamics | Chain, row: int, values: Floats) -> float:
    """Σ p V, for a pair of a model or a state of a chain."""
    total = 0.0
    for outcome in range(process.first_outcome[row], process.first_outcome[row + _ONE]):
        total += process.probability[outcome] * values[process.successor[outcome]]
    return total


@compiled
def backup(dynamics: Dynamics, state: int, gamma: float, values: Floats) -> tuple[float, int]:
    """(TV)(s) and the first pair that attains it, for a state that has actions."""
    best, chosen = -np.inf, 0
    for pair in items_of(dynamics.first_pair, state):
        value = dynamics.reward[pair] + gamma * expectation(dynamics, pair, values)
        if value > best:
            best, chosen = value, pair
    return best, chosen


@compiled
def _sweep(
    begin: int,
    end: int,
    dynamics: Dynamics,
    gamma: float,
    values: Floats,
    backed: Floats,
    action_values: Floats,
    choice: Indices,
    margin: float,
) -> tuple[float, float, float, float, int]:
    low, high, least, most, switched = np.inf, -np.inf, np.inf, -np.inf, 0
    for state in range(begin, end):
        if dynamics.first_pair[state] == dynamics.first_pair[state + 1]:
            continue
        best, chosen = -np.inf, 0
        for pair in items_of(dynamics.first_pair, state):
            value = action_values[pair] = dynamics.reward[pair] + gamma * expectation(
                dynamics, pair, values
            )
            chosen = pair if value > best else chosen
            best = max(best, value)
        better = best > action_values[choice[state]] + margin
        choice[state] = chosen if better else choice[state]
        switched += better
        backed[state] = best
        low, high = min(low, best - values[state]), max(high, best - values[state])
        least, most = min(least, best), max(most, best)
    return low, high, least, most, switched
