"""What γ = 1 needs: telling the loops that are harmless from those without a finite value."""

import numpy as np

from offpolicy.arrays import Flags, Ints
from offpolicy.compiled import compiled
from offpolicy.errors import ModelError
from offpolicy.tabular.models.dynamics import Chain, Dynamics, Indices, filled, items_of, owners
from offpolicy.tabular.models.graph import UNREACHED, Graph, backward, distances, forward, reached


class EndlessError(ModelError):
    """From `state`, rewards go on for ever. Whoever knows its label has it `explained`."""

    def __init__(self, state: int) -> None:
        super().__init__(state)
        self.state = state

    def explained(self, state: str, whose: str, *, from_log: bool) -> ModelError:
        """The error for users. A log's questions take no horizon."""
        cause = f"in the log's transitions, {whose}" if from_log else whose
        return ModelError(
            f"With gamma = 1 the value of {state} is unbounded: {cause} never ends the episode "
            "from there, and its rewards never stop. Give a gamma below 1"
            + ("." if from_log else " or a horizon.")
        )


def earning_states(chain: Chain) -> Flags:
    """The states with a reward still ahead. From each, the chain must get past all rewards."""
    predecessors = backward(forward(chain))
    earning = reached(predecessors, chain.reward != 0)
    endless = ~reached(predecessors, ~earning)
    if endless.any():
        raise EndlessError(int((endless & (chain.reward != 0)).argmax()))
    return earning


def lasting_pairs(dynamics: Dynamics, allowed: Flags | None = None) -> Flags:
    """Those of the allowed pairs (by default all) with which an episode can go on for ever."""
    states = len(dynamics.first_pair) - 1
    incoming = backward(Graph(dynamics.first_outcome, dynamics.successor), states)
    owner = owners(dynamics.first_pair)
    lasting = np.ones(len(owner), dtype=bool) if allowed is None else allowed.copy()
    _prune(incoming, owner, np.bincount(owner[lasting], minlength=states), lasting)
    return lasting


def finite_policy(dynamics: Dynamics) -> Indices:
    """A policy whose values are finite: it idles for free where it can, else heads for an end.

    Policy iteration from here only ever gains, so it never settles for less than idling, and a
    loop that it enters has a positive mean reward, which proves the optimum unbounded.
    """
    acting, owner = filled(dynamics.first_pair), owners(dynamics.first_pair)
    idle = dynamics.reward == 0
    if idle.any():
        idle = lasting_pairs(dynamics, idle)
    resting = ~acting
    resting[owner[idle]] = True
    distance = distances(backward(forward(dynamics)), resting)
    if (distance == UNREACHED).any():
        raise EndlessError(int(distance.argmin()))
    ahead, starts = distance[dynamics.successor], dynamics.first_outcome[:-1]
    nearer = np.minimum.reduceat(ahead, starts) < distance[owner]
    # Of the pairs that can get nearer, the one that does so on average keeps episodes short.
    cost = np.where(nearer | idle, np.add.reduceat(ahead * dynamics.probability, starts), np.inf)
    cheapest = np.zeros(len(acting))
    cheapest[acting] = np.minimum.reduceat(cost, dynamics.first_pair[:-1][acting])
    candidates = np.flatnonzero(cost == cheapest[owner])
    choice = dynamics.first_pair[:-1].copy()
    choice[acting] = candidates[np.searchsorted(candidates, choice[acting])]
    return choice


@compiled
def _prune(incoming: Graph, owner: Ints, left: Ints, lasting: Flags) -> None:
    """Drop each pair that can lead to a state with no pairs `left`, until none can."""
    waiting = [state for state in range(len(left)) if left[state] == 0]
    while waiting:
        for edge in items_of(incoming.first, waiting.pop()):
            pair = incoming.neighbour[edge]
            if lasting[pair]:
                lasting[pair] = False
                left[owner[pair]] -= 1
                if left[owner[pair]] == 0:
                    waiting.append(owner[pair])
