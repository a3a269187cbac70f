"""Control by single updates, over the transitions of a log."""

import math

import numpy as np

from offpolicy.arrays import divide
from offpolicy.progress import tracked
from offpolicy.tabular.experience.reading import Tally
from offpolicy.tabular.experience.replay_buffer import ReplayBuffer, shares
from offpolicy.tabular.experience.steps import NOTHING
from offpolicy.tabular.learning.control.action_values import ActionValues
from offpolicy.tabular.learning.control.q_updates import expected_sarsa, off_policy_monte_carlo
from offpolicy.tabular.learning.online_updates import (
    EVIDENCE,
    VALUE,
    VISITS,
    Mixture,
    UpdateRule,
    n_step,
    new_table,
)
from offpolicy.tabular.learning.step_sizes import StepSize

_UPDATES, _LEAST_PASSES, _MOST_PASSES = 10_000_000, 5, 2000


def default_passes(tally: Tally) -> int:
    """Small logs are replayed more often, so that values have time to spread."""
    return min(max(math.ceil(_UPDATES / tally.steps), _LEAST_PASSES), _MOST_PASSES)


def default_step_size(tally: Tally, gamma: float) -> StepSize:
    """α = H / (H + N − 1) for the horizon H, which forgets the first guess at the rate 1/N."""
    ending = (tally.episodes - tally.truncated) / tally.steps
    return StepSize(delay=min(1 / max(1 - gamma * (1 - ending), 1e-12), float(tally.steps)))


def temporal_difference(
    buffer: ReplayBuffer, method: str, gamma: float, size: StepSize, epsilon: float, passes: int
) -> ActionValues:
    """Q-learning, SARSA or Expected SARSA. Only logged actions are ever bootstrapped from."""
    state, usable = buffer.pair_state, buffer.complete
    table = new_table(len(state))[:, : VISITS + 1].copy()
    logger = Mixture(buffer.first_pair, shares(buffer.visits.astype(np.float64), state))
    if method != "sarsa":
        table[usable == 0, VALUE] = np.nan
    for _ in tracked(range(passes), "Replaying the log", passes):
        for steps in buffer:
            if method == "sarsa":
                unweighted = steps._replace(factor=NOTHING).frozen()
                n_step(table, unweighted, 0, len(steps.tail), UpdateRule(gamma, size), logger)
            else:
                expected_sarsa(table, buffer.first_pair, state, steps, gamma, size, epsilon)
    return ActionValues(
        buffer.pairs, state, np.where(usable > 0, table[:, VALUE], np.nan), buffer.visits
    )


def single_pass(buffer: ReplayBuffer, gamma: float) -> ActionValues:
    """The book's off-policy Monte Carlo control. A pair has no value until it has had weight."""
    state = buffer.pair_state
    table = new_table(len(state))
    table[:, VALUE] = np.nan
    for steps in buffer:
        off_policy_monte_carlo(table, buffer.first_pair, state, steps, gamma)
    ess = divide(1.0, table[:, EVIDENCE])
    return ActionValues(buffer.pairs, state, table[:, VALUE].copy(), buffer.visits, ess)
