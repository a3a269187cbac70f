"""The long-run reward per step, by multichain policy iteration (Puterman, 1994, section 9.2).

A state's gain g is that reward, and its bias h is all that it earns beyond its gain:

    g = Pg,    g + h = r + Ph,    and the long-run mean of h is 0

Only linear solves are used, so periodic chains need no care. A terminal state has a gain of 0.
"""

from typing import NamedTuple

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.tabular.models.dynamics import (
    Chain,
    Dynamics,
    Indices,
    chain_of_choice,
    filled,
    owners,
)
from offpolicy.tabular.planning.backups import Change, Sweeper
from offpolicy.tabular.planning.linear import LinearSolver, as_chain, as_matrix
from offpolicy.tabular.planning.stopping import Trace

# A difference below this share of the values' size is the rounding of the linear solves.
AVERAGE_TIE = 1e-10


class LongRun(NamedTuple):
    gain: Floats
    bias: Floats


def long_run(chain: Chain, solver: LinearSolver) -> LongRun:
    """Each closed class of states is solved by itself, and the other states from those."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    moves, size = as_matrix(chain).copy(), len(chain.reward)
    moves.sum_duplicates()
    count, label = connected_components(moves, connection="strong")
    source = label[owners(chain.first_outcome)]
    is_closed = np.bincount(source[source != label[chain.successor]], minlength=count) == 0
    recurrent, transient = np.flatnonzero(is_closed[label]), np.flatnonzero(~is_closed[label])
    _, firsts, member = np.unique(label[recurrent], return_index=True, return_inverse=True)

    def solved(weights: object, reward: Floats) -> Floats:
        zeros = np.zeros(len(reward))
        return solver.solve(as_chain(weights, reward), zeros) if reward.any() else zeros

    # x = r + Px − x(first) makes x a bias up to a constant, and x(first) the class's gain.
    first, places = firsts[member], np.arange(len(recurrent))
    anchors = sparse.csr_array((np.ones(len(first)), (places, first)), (len(first), len(first)))
    within = moves[recurrent][:, recurrent] - anchors
    relative = solved(within, chain.reward[recurrent])
    gain, bias = np.zeros(size), np.zeros(size)
    gain[recurrent], bias[recurrent] = relative[first], relative - solved(within, relative)[first]
    if len(transient):
        leaving = moves[transient]
        among, (lowest, highest) = leaving[:, transient], np.sort(gain[recurrent])[[0, -1]]
        gain[transient] = lowest
        if lowest < highest:
            gain[transient] += solved(among, leaving @ (gain - lowest))
        bias[transient] = solved(among, chain.reward[transient] - gain[transient] + leaving @ bias)
    return LongRun(gain + 0.0, bias + 0.0)


def pair_values(dynamics: Dynamics, values: LongRun) -> LongRun:
    """For each pair, Σ p g and r + Σ p h less the gain of its state."""
    starts, owner = dynamics.first_outcome[:-1], owners(dynamics.first_pair)
    gain, bias = (
        np.add.reduceat(dynamics.probability * each[dynamics.successor], starts) for each in values
    )
    return LongRun(gain, dynamics.reward + bias - values.gain[owner])


def average_policy_iteration(
    dynamics: Dynamics, trace: Trace, choice: Indices | None
) -> tuple[LongRun, Indices]:
    """Improve the gain where an action can. If none can, improve the bias at that gain."""
    acting, solver = filled(dynamics.first_pair), LinearSolver(1.0)
    if choice is None:
        sweeper = Sweeper(dynamics, 1.0)
        sweeper.sweep(np.zeros(sweeper.states))
        choice = sweeper.choice
    owner, size = owners(dynamics.first_pair), np.abs(dynamics.reward).max()
    while True:
        values = long_run(chain_of_choice(dynamics, choice), solver)
        ahead, margin = pair_values(dynamics, values), AVERAGE_TIE * size
        best, lead = _best(dynamics, ahead.gain, choice)
        if lead.max() <= margin:
            keeps_gain = ahead.gain >= ahead.gain[choice[owner]] - margin
            best, lead = _best(dynamics, np.where(keeps_gain, ahead.bias, -np.inf), choice)
            margin = AVERAGE_TIE * max(size, np.abs(values.bias).max())
        switches = lead > margin
        trace.add(Change(0.0, float(lead.max()), 0.0, 0.0, int(switches.sum())))
        if not switches.any():
            return values, choice
        trace.require_room()
        choice[acting] = np.where(switches, best, choice[acting])


def _best(dynamics: Dynamics, by_pair: Floats, choice: Indices) -> tuple[Indices, Floats]:
    """For each state that has actions, its first best pair and that pair's lead on the chosen."""
    acting = filled(dynamics.first_pair)
    starts, counts = dynamics.first_pair[:-1][acting], np.diff(dynamics.first_pair)[acting]
    highest = np.maximum.reduceat(by_pair, starts)
    candidates = np.flatnonzero(by_pair == np.repeat(highest, counts)).astype(np.uint32)
    return candidates[candidates.searchsorted(starts)], highest - by_pair[choice[acting]]
