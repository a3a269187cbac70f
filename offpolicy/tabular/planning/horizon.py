"""Backward induction over a fixed number of steps: V_H = 0, and V_t from V_{t+1}."""

import numpy as np

from offpolicy.arrays import Floats, sum_by
from offpolicy.progress import tracked
from offpolicy.tabular.models.dynamics import Dynamics, choice_weights, owners
from offpolicy.tabular.planning.backups import Sweeper
from offpolicy.tabular.planning.stopping import Trace


def backward_induction(
    dynamics: Dynamics, gamma: float, horizon: int, by_step: Floats | None, trace: Trace
) -> tuple[Floats, Floats, Floats]:
    """V and Q at the first step, and π: `by_step`, whose last row serves on, or else the best."""
    sweeper, owner = Sweeper(dynamics, gamma), owners(dynamics.first_pair)
    values = np.zeros(sweeper.states)
    policy = np.empty((horizon, len(owner))) if by_step is None else by_step
    for step in tracked(reversed(range(horizon)), "Solving", horizon):
        earlier, change = sweeper.sweep(values)
        if by_step is None:
            policy[step] = choice_weights(dynamics, sweeper.choice)
        else:
            weights = policy[min(step, len(policy) - 1)]
            earlier = sum_by(owner, weights * sweeper.action_values, sweeper.states)
            change = change._replace(low=0.0, high=np.abs(earlier - values).max(), switched=0)
        trace.add(change)
        values = earlier
    return values, sweeper.action_values, policy
