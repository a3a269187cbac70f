"""Policy iteration, exact and modified (Sutton & Barto, section 4.3; Puterman, section 6.5)."""

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.tabular.compiled import compiled, in_blocks
from offpolicy.tabular.models.dynamics import Chain, Dynamics, Indices, chain_of, choice_weights
from offpolicy.tabular.planning.backups import Sweeper, expectation
from offpolicy.tabular.planning.linear import LinearSolver
from offpolicy.tabular.planning.stopping import Plan, Trace
from offpolicy.tabular.planning.undiscounted import finite_policy

# A gain below this share of the largest value is rounding, and switching for it could cycle.
TIE = 1e-12
_MOST_SWEEPS, _SHRINK = 200, 0.1


def policy_iteration(
    dynamics: Dynamics,
    gamma: float,
    trace: Trace,
    choice: Indices | None = None,
    lookahead: int = 0,
) -> Plan:
    """Evaluate exactly and improve, until no action is better than the one in place.

    `lookahead` more sweeps after each improvement carry a distant reward further for each solve.
    """
    alone = np.diff(dynamics.first_pair).max() == 1
    if choice is None and gamma == 1 and not alone:
        choice = finite_policy(dynamics)
    sweeper, solver = Sweeper(dynamics, gamma, choice), LinearSolver(gamma)
    values = np.zeros(sweeper.states)
    if choice is None:
        sweeper.sweep(values)
    while True:
        values = solver.values(greedy_chain(sweeper), values)
        margin = TIE * np.abs(values).max()
        ahead, change = sweeper.sweep(values, margin)
        trace.add(change)
        if not change.switched:
            return Plan(values, sweeper.choice)
        trace.require_room()
        for _ in range(lookahead):
            ahead, change = sweeper.sweep(ahead, TIE * max(-change.least, change.most))
            if not change.switched:
                break


def greedy_chain(sweeper: Sweeper) -> Chain:
    """The chain of the policy that the last sweep chose."""
    return chain_of(sweeper.dynamics, choice_weights(sweeper.dynamics, sweeper.choice))


def evaluate_partly(
    chain: Chain, gamma: float, values: Floats, span: float, enough: float
) -> Floats:
    """Sweep until the range of the change is a small share of `span`, or is `enough`."""
    goal, spare = max(_SHRINK * span, enough / 2), np.empty(len(values))
    for _ in range(_MOST_SWEEPS):
        parts = in_blocks(_follow, len(values), len(chain.successor), chain, gamma, values, spare)
        values, spare = spare, values
        if max(high for _, high in parts) - min(low for low, _ in parts) <= goal:
            break
    return values


@compiled
def _follow(
    begin: int, end: int, chain: Chain, gamma: float, values: Floats, backed: Floats
) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for state in range(begin, end):
        backed[state] = expectation(chain, state, gamma, values)
        if chain.first_outcome[state] < chain.first_outcome[state + 1]:
            low = min(low, backed[state] - values[state])
            high = max(high, backed[state] - values[state])
    return low, high
