"""The updates of control, which logs and simulators share (Sutton & Barto, chapters 5 and 6).

States own runs of the table's rows. A value of NaN is not known, and is never the best.
"""

import math

from offpolicy.arrays import Floats, Ints
from offpolicy.compiled import compiled
from offpolicy.tabular.experience.steps import UNKNOWN, Steps
from offpolicy.tabular.learning.online_updates import (
    VALUE,
    VISITS,
    alpha_at,
    share_of_weight,
)
from offpolicy.tabular.learning.step_sizes import StepSize


@compiled
def best_pair(table: Floats, first_pair: Ints, state: int) -> int:
    """The first of a state's best pairs, or −1 if none has a value."""
    best, chosen = -math.inf, -1
    for pair in range(first_pair[state], first_pair[state + 1]):
        if table[pair, VALUE] > best:
            best, chosen = table[pair, VALUE], pair
    return chosen


@compiled
def state_value(table: Floats, first_pair: Ints, state: int, epsilon: float) -> float:
    """The mean of Q under the ε-greedy policy, and 0 in a state without values."""
    best, total, known = -math.inf, 0.0, 0
    for pair in range(first_pair[state], first_pair[state + 1]):
        value = table[pair, VALUE]
        if not math.isnan(value):
            best, total, known = max(best, value), total + value, known + 1
    if not known:
        return 0.0
    return (1 - epsilon) * best + epsilon * total / known if epsilon else best


@compiled
def td_step(table: Floats, pair: int, target: float, size: StepSize) -> None:
    """Q ← Q + α(target − Q)."""
    table[pair, VISITS] += 1
    table[pair, VALUE] += alpha_at(size, table[pair, VISITS]) * (target - table[pair, VALUE])


@compiled
def expected_sarsa(
    table: Floats,
    first_pair: Ints,
    pair_state: Ints,
    steps: Steps,
    gamma: float,
    size: StepSize,
    epsilon: float,
) -> None:
    """Expected SARSA over logged steps, for an ε-greedy target. With ε = 0 it is Q-learning."""
    code, reward, _, bounds, tail, _ = steps
    for episode in range(len(tail)):
        stop = bounds[episode + 1]
        for t in range(bounds[episode], stop - (tail[episode] == UNKNOWN)):
            state = pair_state[code[t + 1]] if t + 1 < stop else tail[episode]
            after = state_value(table, first_pair, state, epsilon) if state >= 0 else 0.0
            td_step(table, code[t], reward[t] + gamma * after, size)


@compiled
def off_policy_monte_carlo(
    table: Floats, first_pair: Ints, pair_state: Ints, steps: Steps, gamma: float
) -> None:
    """Off-policy Monte Carlo control (section 5.7). `factor` holds the propensities.

    The return of a cut-off episode is completed with the best value at the cut.
    """
    code, reward, propensity, bounds, tail, _ = steps
    for episode in range(len(tail)):
        stop, state = bounds[episode + 1], tail[episode]
        if state == UNKNOWN:
            stop -= 1
            state = pair_state[code[stop]]
        total = state_value(table, first_pair, state, 0.0) if state >= 0 else 0.0
        log_weight = 0.0
        for t in range(stop - 1, bounds[episode] - 1, -1):
            total, row = reward[t] + gamma * total, table[code[t]]
            row[VISITS] += 1
            share = share_of_weight(row, 1 / row[VISITS], log_weight)
            row[VALUE] = total if share == 1 else row[VALUE] + share * (total - row[VALUE])
            if code[t] != best_pair(table, first_pair, pair_state[code[t]]):
                break
            log_weight -= math.log(propensity[t])
