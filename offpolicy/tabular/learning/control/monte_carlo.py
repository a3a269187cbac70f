"""Off-policy Monte Carlo control in batch form: evaluate on the whole log, improve, repeat.

The first round evaluates the logger. Later ones evaluate, by weighted importance sampling,

    π = g · greedy + (1 − g) · μ,    whose ratio is    ρ = g · 1[a is greedy] / μ(a|s) + 1 − g.

The greedy action is the one that `cautious_improvement` allows, and g = 0 in a state that has none.

Few long episodes keep any weight under it. So a return is followed only for the longest `reach`
that keeps enough effective visits, and is then completed with the last round's value, as that of a
cut-off episode is. Lowering g instead leaves little more than one greedy step from the logger.
"""

from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints
from offpolicy.logs import Batch
from offpolicy.parallel import ordered_map
from offpolicy.progress import tracked
from offpolicy.tabular.experience.replay_buffer import ReplayBuffer
from offpolicy.tabular.experience.steps import Steps, following
from offpolicy.tabular.learning.control.action_values import ActionValues
from offpolicy.tabular.learning.control.cautious_improvement import improved
from offpolicy.tabular.learning.control.policy_evidence import LogModel, PolicyEvidence
from offpolicy.tabular.learning.means import Means

ROUNDS = 30
WHOLE = 2**40
_GREEDINESS = 0.9
_REACHES = (2, 3, 4, 6, 8, 12, 16, 32, 64, WHOLE)
# Enough is this many effective visits for each pair, but within these shares of all visits.
_ENOUGH_VISITS, _LEAST_SHARE, _MOST_SHARE = 2000, 0.05, 0.5
_SETTLED = 1e-2


def batch_monte_carlo(
    model: LogModel, gamma: float, rounds: int
) -> tuple[Floats, ActionValues, int]:
    """The chosen pairs, the last round's action values, and the number of rounds.

    The counted model gives the first values, and the errors that completed returns do not show.
    """
    buffer, logger = model.buffer, model.logger
    chosen, every, done = np.zeros(len(logger.state)), np.arange(len(logger.state)), 0
    counted = model.evidence(chosen, np.zeros(len(logger.visits)))
    values = np.append(logger.total(logger.probability * counted.value), model.guess)
    greediness, reach = np.zeros(len(chosen)), WHOLE
    tried: set[bytes] = set()
    for _ in tracked(range(rounds), "Improving the policy", rounds):
        done += 1
        tried.add(np.packbits(chosen > 0).tobytes())
        means = mean_returns(buffer, gamma, chosen, greediness, reach, values)
        evidence = _sampled(counted, means)
        last, chosen = chosen, improved(chosen, evidence, logger)
        policy = _GREEDINESS * logger.unless(chosen) + (1 - _GREEDINESS) * logger.probability
        before, values = values, np.append(logger.total(policy * evidence.value), model.guess)
        is_settled = np.abs(values - before).max() <= _SETTLED * np.ptp(values[:-1])
        if is_settled and np.packbits(chosen > 0).tobytes() in tried:
            break
        if not np.array_equal(last, chosen):
            counted = model.evidence(chosen, counted.insight)
            greediness = _GREEDINESS * logger.total(chosen)[logger.state]
            reach = _longest_reach(buffer, chosen, greediness)
    estimate = ActionValues(
        buffer.pairs, logger.state, means.mean(every), buffer.visits, means.ess(every)
    )
    return chosen, estimate, done


def _sampled(counted: PolicyEvidence, means: Means) -> PolicyEvidence:
    """The evidence with the returns' values, and the larger of the two errors."""
    every = np.arange(len(counted.value))
    value, ess = means.mean(every), np.maximum(means.ess(every), 1.0)
    variance = np.fmax(counted.variance, ess * means.std_error(every) ** 2)
    value = np.where(np.isnan(value), counted.value, value)
    return replace(counted, value=value, variance=variance, ess=ess)


def mean_returns(
    buffer: ReplayBuffer,
    gamma: float,
    chosen: Floats,
    greediness: Floats,
    reach: int,
    values: Floats,
) -> Means:
    """Every-visit Q of the mixture. The states' `values` complete the returns that are cut.

    A return also counts by 1 / μ of its own action, in case the logger knew more than the state.
    """
    means, state = Means(weighted=True), buffer.pair_state

    def weighed(steps: Steps) -> tuple[Ints, Floats, Floats]:
        reward, ends, dead = steps.reward.copy(), steps.ends, steps.dead_ends
        reward[ends[steps.tail >= 0]] += gamma * values[steps.tail[steps.tail >= 0]]
        reward[dead] = values[state[steps.code[dead]]]
        episodes = _episodes(steps)
        returns = np.array(episodes.running_sum(reward, gamma, reverse=True))
        far = _beyond(episodes, reach)
        completed = values[state].take(steps.code.take(far + reach))
        returns[far] += gamma**reach * (completed - returns.take(far + reach))
        log_weights = _log_weights(steps, _to_go(steps, episodes, chosen, greediness), far, reach)
        return steps.code, returns, log_weights + np.log(steps.weights / steps.factor)

    for visits in ordered_map(weighed, buffer, None, len(buffer)):
        means.add(len(state), *visits)
    return means


def _episodes(steps: Steps) -> Batch:
    return Batch(pl.DataFrame({"reward": steps.reward}), (), steps.bounds[:-1])


def _beyond(episodes: Batch, reach: int) -> Ints:
    """The steps whose episode goes on for more than `reach` steps."""
    return np.flatnonzero(np.repeat(episodes.lengths, episodes.lengths) - episodes.steps > reach)


def _to_go(steps: Steps, episodes: Batch, chosen: Floats, greediness: Floats) -> Floats:
    """log ρₜ + … to the end of the episode."""
    share = greediness.take(steps.code)
    log_ratios = np.log(share * chosen.take(steps.code) / steps.factor + (1 - share))
    log_ratios[steps.dead_ends] = 0.0
    return episodes.running_sum(log_ratios, reverse=True)


def _log_weights(steps: Steps, to_go: Floats, far: Ints, reach: int) -> Floats:
    """log ρₜ₊₁ + … to the last action within reach."""
    log_weights = following(to_go, steps.ends, 0.0)
    log_weights[far] -= to_go.take(far + reach)
    log_weights[steps.dead_ends] = -np.inf
    return log_weights


def _longest_reach(buffer: ReplayBuffer, chosen: Floats, greediness: Floats) -> int:
    visits = buffer.visits.sum()
    wanted = np.clip(_ENOUGH_VISITS * len(chosen), _LEAST_SHARE * visits, _MOST_SHARE * visits)

    def sums(steps: Steps, reach: int) -> tuple[float, float]:
        episodes = _episodes(steps)
        to_go = _to_go(steps, episodes, chosen, greediness)
        with np.errstate(over="ignore"):
            weights = np.exp(_log_weights(steps, to_go, _beyond(episodes, reach), reach))
            return weights.sum(), np.square(weights).sum()

    def keeps_enough(reach: int) -> bool:
        parts = ordered_map(partial(sums, reach=reach), buffer, None, len(buffer))
        total, squares = np.sum(list(parts), axis=0)
        return bool(np.isfinite(squares) and total**2 >= wanted * squares)

    return max(takewhile(keeps_enough, _REACHES[1:]), default=_REACHES[0])
