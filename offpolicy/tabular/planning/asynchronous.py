"""Backups of one state at a time, in place (Sutton & Barto, sections 4.5, 8.4 and 8.7)."""

import heapq
from typing import Any

import numpy as np

from offpolicy.arrays import Floats, Ints
from offpolicy.compiled import compiled
from offpolicy.tabular.models.dynamics import Dynamics, items_of
from offpolicy.tabular.models.graph import Graph
from offpolicy.tabular.planning.backups import backup
from offpolicy.tabular.sampling.draws import draw, is_terminal


@compiled
def back_up_in_order(dynamics: Dynamics, gamma: float, values: Floats, order: Ints) -> None:
    """Back up each state of `order` in turn."""
    for state in order:
        values[state] = backup(dynamics, state, gamma, values)[0]


@compiled
def back_up_by_priority(
    dynamics: Dynamics,
    gamma: float,
    values: Floats,
    priority: Floats,
    predecessors: Graph,
    influence: Floats,
) -> None:
    """As many backups as there are states, each of the state whose error may be the largest.

    `priority` starts as each state's Bellman error. A change of Δ in a state raises that of a
    predecessor by at most γ p Δ, where p is the edge's `influence`.
    """
    queue = [(-priority[state], state) for state in range(len(values)) if priority[state] > 0]
    heapq.heapify(queue)
    queued = priority.copy()
    budget = len(values)
    while queue and budget:
        key, state = heapq.heappop(queue)
        if -key != queued[state]:
            continue
        value = backup(dynamics, state, gamma, values)[0]
        change = gamma * abs(value - values[state])
        values[state], priority[state], queued[state] = value, 0.0, 0.0
        budget -= 1
        for edge in items_of(predecessors.first, state):
            earlier: Any = np.int64(predecessors.neighbour[edge])
            priority[earlier] += influence[edge] * change
            # Queueing a state again only when its priority has doubled keeps the heap small.
            if priority[earlier] > 2 * queued[earlier]:
                queued[earlier] = priority[earlier]
                heapq.heappush(queue, (-queued[earlier], earlier))


@compiled
def back_up_along_episodes(
    dynamics: Dynamics,
    gamma: float,
    values: Floats,
    starts: Ints,
    cumulative: Floats,
    steps: int,
    rng: np.random.Generator,
) -> None:
    """From each start, back up the state, act greedily and sample the next, for up to `steps`."""
    for state in starts:
        for _ in range(steps):
            values[state], pair = backup(dynamics, state, gamma, values)
            state = np.int64(
                dynamics.successor[draw(cumulative, dynamics.first_outcome, pair, rng)]
            )
            if is_terminal(dynamics, int(state)):
                break
