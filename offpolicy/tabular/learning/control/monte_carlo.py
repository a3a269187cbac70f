"""Off-policy Monte Carlo control in batch form: evaluate on the whole log, improve, repeat.

A fully greedy target leaves few episodes any weight. So each round evaluates the mixture

    π = g · greedy + (1 − g) · μ,    whose ratio is    ρ = g · 1[a is greedy] / μ(a|s) + 1 − g,

with the largest g that keeps enough effective visits, by weighted importance sampling. The return
of a cut-off episode is completed with the last round's value at the cut.
"""

from functools import cache

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, sum_by
from offpolicy.logs import Batch
from offpolicy.progress import tracked
from offpolicy.tabular.learning.control.greedy import Estimate
from offpolicy.tabular.learning.means import Means
from offpolicy.tabular.learning.steps import Steps, following
from offpolicy.tabular.learning.tape import Tape, shares

ROUNDS = 20
_GREEDINESS = (0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
# Enough is this many effective visits for each pair, but within these shares of all visits.
_ENOUGH_VISITS, _LEAST_SHARE, _MOST_SHARE = 4000, 0.02, 0.5
_SETTLED = 1e-3


def batch_monte_carlo(
    tape: Tape, gamma: float, rounds: int, truncated: bool
) -> tuple[Estimate, int]:
    """The last round's action values, and the number of rounds."""
    state = tape.pair_state
    logger = shares(tape.visits.astype(np.float64), state)
    chosen, values, level = np.zeros(len(state)), np.zeros(len(tape.first_pair) - 1), 0
    tried: set[tuple[int, bytes]] = set()
    for done in tracked(range(1, rounds + 1), "Improving the policy", rounds):
        level = _greediest(tape, chosen, level) if done > 1 else 0
        greediness, before = _GREEDINESS[level], values
        tried.add((level, np.packbits(chosen > 0).tobytes()))
        estimate = evaluated(tape, gamma, chosen, greediness, values)
        chosen, known = estimate.greedy(), ~np.isnan(estimate.value)
        policy = shares((greediness * chosen + (1 - greediness) * logger) * known, state)
        values = sum_by(state, policy * np.nan_to_num(estimate.value), len(values))
        is_settled = np.abs(values - before).max() <= _SETTLED * np.abs(values).max()
        if (level, np.packbits(chosen > 0).tobytes()) in tried and (is_settled or not truncated):
            break
    return estimate, done


def evaluated(
    tape: Tape, gamma: float, chosen: Floats, greediness: float, values: Floats
) -> Estimate:
    """Every-visit Q of the mixture. `values` are those of the states at which episodes are cut."""
    means, state = Means(weighted=True), tape.pair_state
    for steps in tape:
        reward, ends, dead = steps.reward.copy(), steps.ends, steps.dead_ends
        reward[ends[steps.tail >= 0]] += gamma * values[steps.tail[steps.tail >= 0]]
        reward[dead] = values[state[steps.code[dead]]]
        episodes = _episodes(steps)
        returns = episodes.running_sum(reward, gamma, reverse=True)
        log_weights = _log_weights(steps, episodes, chosen, greediness)
        if len(steps.sample_weight):
            log_weights += np.repeat(np.log(steps.sample_weight), episodes.lengths)
        means.add(len(state), steps.code, returns, log_weights)
    every = np.arange(len(state))
    return Estimate(tape.pairs, state, means.mean(every), tape.visits, means.ess(every))


def _episodes(steps: Steps) -> Batch:
    return Batch(pl.DataFrame({"reward": steps.reward}), (), steps.bounds[:-1])


def _log_weights(steps: Steps, episodes: Batch, chosen: Floats, greediness: float) -> Floats:
    """log ρₜ₊₁ + … to the end of the episode."""
    dead = steps.dead_ends
    log_ratios = np.log(greediness * chosen.take(steps.code) / steps.factor + (1 - greediness))
    log_ratios[dead] = 0.0
    log_weights = following(episodes.running_sum(log_ratios, reverse=True), steps.ends, 0.0)
    log_weights[dead] = -np.inf
    return log_weights


def _greediest(tape: Tape, chosen: Floats, level: int) -> int:
    """The highest level of greediness that keeps enough, found by walking from the last."""
    visits = tape.visits.sum()
    wanted = np.clip(_ENOUGH_VISITS * len(chosen), _LEAST_SHARE * visits, _MOST_SHARE * visits)

    @cache
    def keeps_enough(level: int) -> bool:
        total = squares = 0.0
        for steps in tape:
            weights = np.exp(_log_weights(steps, _episodes(steps), chosen, _GREEDINESS[level]))
            total, squares = total + weights.sum(), squares + np.square(weights).sum()
        return bool(np.isfinite(squares) and total**2 >= wanted * squares)

    while level + 1 < len(_GREEDINESS) and keeps_enough(level + 1):
        level += 1
    while level and not keeps_enough(level):
        level -= 1
    return level
