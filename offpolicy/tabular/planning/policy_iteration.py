"""Policy iteration (Sutton & Barto, section 4.3)."""

import numpy as np

from offpolicy.tabular.models.dynamics import Dynamics, Indices, chain_of_choice
from offpolicy.tabular.planning.backups import Sweeper
from offpolicy.tabular.planning.linear import LinearSolver
from offpolicy.tabular.planning.stopping import Solved, Trace
from offpolicy.tabular.planning.undiscounted import finite_policy

# A gain below this share of the largest value is rounding, and switching for it could cycle.
TIE = 1e-12


def policy_iteration(
    dynamics: Dynamics,
    gamma: float,
    tolerance: float,
    trace: Trace,
    choice: Indices | None = None,
    lookahead: int = 0,
) -> Solved:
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
        chain = chain_of_choice(dynamics, sweeper.choice)
        values = solver.values(chain, values)
        margin = TIE * np.abs(values).max()
        ahead, change = sweeper.sweep(values, margin)
        trace.add(change)
        if not change.switched:
            solver.require_accurate(chain, values, tolerance)
            return Solved(values, sweeper.choice)
        trace.require_room()
        for _ in range(lookahead):
            ahead, change = sweeper.sweep(ahead, TIE * max(-change.least, change.most))
            if not change.switched:
                break
