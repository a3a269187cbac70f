"""The loop in which an agent acts and learns (Sutton & Barto, sections 5.3 to 5.7, 6.4 to 6.6)."""

from typing import Any, NamedTuple

import numpy as np

from offpolicy.arrays import Floats, Ints
from offpolicy.compiled import compiled
from offpolicy.tabular.experience.steps import ENDED, Steps
from offpolicy.tabular.learning.control.numbered_simulator import advance, begin
from offpolicy.tabular.learning.control.q_updates import (
    off_policy_monte_carlo,
    state_value,
    td_step,
)
from offpolicy.tabular.learning.online_updates import (
    VALUE,
    Mixture,
    UpdateRule,
    incremental_monte_carlo,
)

EXPLORING_STARTS, SOFT, OFF_POLICY, Q_LEARNING, SARSA, EXPECTED_SARSA = range(6)


class Agent(NamedTuple):
    """A method and its table. ε is `epsilon` + `slope` · the number of the episode."""

    method: int
    rule: UpdateRule
    epsilon: float
    slope: float
    table: Floats
    first_pair: Ints
    pair_state: Ints


@compiled
def play(
    world: Any, agent: Agent, memory: Steps, first: int, stop: int, rng: np.random.Generator
) -> tuple[float, int, int]:
    """Learn from a range of episodes, each cut off when `memory` is full.

    Returns the sum of their returns, their steps, and how many were cut off.
    """
    method, rule, _, _, table, first_pair, _ = agent
    pairs, rewards, propensities, bounds, tail, _ = memory
    earned, steps, truncated = 0.0, 0, 0
    for episode in range(first, stop):
        epsilon = agent.epsilon + agent.slope * episode
        state, t, discount, going = begin(world, rng), 0, 1.0, True
        opening = 1.0 if method == EXPLORING_STARTS else epsilon
        pair, propensity = choose(table, first_pair, state, opening, rng.random())
        while going:
            state, reward, cut = advance(world, pair, rng)
            pairs[t], rewards[t], propensities[t] = pair, reward, propensity
            earned, discount, t = earned + discount * reward, discount * rule.gamma, t + 1
            ended = first_pair[state] == first_pair[state + 1]
            going, after = not (ended or cut or t == len(pairs)), 0.0
            if method == SARSA and not ended:
                pair, propensity = choose(table, first_pair, state, epsilon, rng.random())
                after = table[pair, VALUE]
            elif method >= Q_LEARNING:
                after = state_value(table, first_pair, state, epsilon * (method != Q_LEARNING))
            if method >= Q_LEARNING:
                td_step(table, pairs[t - 1], reward + rule.gamma * after, rule.size)
            if going and method != SARSA:
                pair, propensity = choose(table, first_pair, state, epsilon, rng.random())
        bounds[1], tail[0] = t, ENDED if ended else state
        if method < Q_LEARNING:
            _learn_from_episode(agent, memory, epsilon)
        steps, truncated = steps + t, truncated + (not ended)
    return earned, steps, truncated


@compiled
def choose(
    table: Floats, first_pair: Ints, state: int, epsilon: float, uniform: float
) -> tuple[int, float]:
    """A pair drawn ε-greedily, ties broken at random, and its probability."""
    first, stop = first_pair[state], first_pair[state + 1]
    best, ties = -np.inf, 0
    for pair in range(first, stop):
        ties = 1 if table[pair, VALUE] > best else ties + (table[pair, VALUE] == best)
        best = max(best, table[pair, VALUE])
    chosen, chance = first, 1.0
    for pair in range(first, stop):
        own = epsilon / (stop - first) + (table[pair, VALUE] == best) * (1 - epsilon) / ties
        if own > 0 and uniform >= 0:
            chosen, chance = pair, own
        uniform -= own
    return chosen, chance


@compiled
def _learn_from_episode(agent: Agent, memory: Steps, epsilon: float) -> None:
    """The Monte Carlo update. A cut-off return is completed with the value at the cut."""
    table, first_pair, gamma = agent.table, agent.first_pair, agent.rule.gamma
    if agent.method == OFF_POLICY:
        off_policy_monte_carlo(table, first_pair, agent.pair_state, memory, gamma)
        return
    pairs, rewards, propensities, bounds, tail, weights = memory
    total = 0.0 if tail[0] == ENDED else state_value(table, first_pair, tail[0], epsilon)
    for t in range(bounds[1] - 1, -1, -1):
        total = rewards[t] = rewards[t] + gamma * total
    returns = Steps(pairs, rewards, propensities[:0], bounds, tail, weights)
    incremental_monte_carlo(table, returns, 0, 1, agent.rule, Mixture(first_pair, weights))
