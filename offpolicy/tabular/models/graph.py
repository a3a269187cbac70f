"""Which states lead to which, whatever the probabilities."""

from typing import NamedTuple

import numpy as np

from offpolicy.arrays import Flags, Ints
from offpolicy.compiled import compiled
from offpolicy.tabular.models.dynamics import (
    Chain,
    Dynamics,
    Indices,
    frozen,
    group,
    items_of,
    owners,
)

UNREACHED = -1


class Graph(NamedTuple):
    """Each state owns a run of neighbours."""

    first: Indices
    neighbour: Indices


def forward(process: Chain | Dynamics) -> Graph:
    """The graph from each state to its successors."""
    first = process.first_outcome
    if isinstance(process, Dynamics):
        first = first[process.first_pair]
    return Graph(frozen(first.view()), frozen(process.successor.view()))


def backward(graph: Graph, states: int | None = None) -> Graph:
    """The graph with its edges turned round. `states` is needed if pairs own the edges."""
    first, order = group(graph.neighbour, states or len(graph.first) - 1)
    return Graph(frozen(first), frozen(owners(graph.first).astype(np.uint32)[order]))


def reached(graph: Graph, sources: Flags) -> Flags:
    """The sources, and every state that a path from one of them leads to."""
    return distances(graph, sources) > UNREACHED


@compiled
def distances(graph: Graph, sources: Flags) -> Ints:
    """The fewest edges from a source to each state, or UNREACHED."""
    distance = np.full(len(sources), UNREACHED)
    queue = np.empty(len(sources), np.int64)
    head = tail = 0
    for state in range(len(sources)):
        if sources[state]:
            distance[state], queue[tail] = 0, state
            tail += 1
    while head < tail:
        state = queue[head]
        head += 1
        for edge in items_of(graph.first, state):
            neighbour = graph.neighbour[edge]
            if distance[neighbour] == UNREACHED:
                distance[neighbour], queue[tail] = distance[state] + 1, neighbour
                tail += 1
    return distance
