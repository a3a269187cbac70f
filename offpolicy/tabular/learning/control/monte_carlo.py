"""Off-policy Monte Carlo control in batch form: evaluate on the whole log, improve, repeat.

The first round evaluates the logger. Later ones evaluate, by weighted importance sampling,

    π = g · greedy + (1 − g) · μ,    whose ratio is    ρ = g · 1[a is greedy] / μ(a|s) + 1 − g.

Few long episodes keep any weight under it. So a return is followed only for the longest `reach`
that keeps enough effective visits, and is then completed with the last round's value, as that of a
cut-off episode is. Lowering g instead leaves little more than one greedy step from the logger.
"""

from functools import partial
from itertools import takewhile

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints, sum_by
from offpolicy.logs import Batch
from offpolicy.parallel import ordered_map
from offpolicy.progress import tracked
from offpolicy.tabular.learning.control.greedy import Estimate
from offpolicy.tabular.learning.means import Means
from offpolicy.tabular.learning.steps import Steps, following
from offpolicy.tabular.learning.tape import Tape, shares

ROUNDS = 30
WHOLE = 2**40
_GREEDINESS = 0.9
_REACHES = (2, 3, 4, 6, 8, 12, 16, 32, 64, WHOLE)
# Enough is this many effective visits for each pair, but within these shares of all visits.
_ENOUGH_VISITS, _LEAST_SHARE, _MOST_SHARE = 2000, 0.05, 0.5
_SETTLED = 1e-2


def batch_monte_carlo(tape: Tape, gamma: float, rounds: int) -> tuple[Estimate, int]:
    """The last round's action values, and the number of rounds."""
    state = tape.pair_state
    logger = shares(_logged_mass(tape), state)
    chosen, values = np.zeros(len(state)), np.zeros(len(tape.first_pair) - 1)
    greediness, reach = 0.0, WHOLE
    tried: set[bytes] = set()
    for done in tracked(range(1, rounds + 1), "Improving the policy", rounds):
        if done > 1:
            greediness, reach = _GREEDINESS, _longest_reach(tape, chosen)
        tried.add(np.packbits(chosen > 0).tobytes())
        estimate = evaluated(tape, gamma, chosen, greediness, reach, values)
        chosen, known = estimate.greedy(), ~np.isnan(estimate.value)
        policy = shares((_GREEDINESS * chosen + (1 - _GREEDINESS) * logger) * known, state)
        before, values = values, sum_by(state, policy * np.nan_to_num(estimate.value), len(values))
        is_settled = np.abs(values - before).max() <= _SETTLED * np.ptp(values[:-1])
        if is_settled and np.packbits(chosen > 0).tobytes() in tried:
            break
    return estimate, done


def evaluated(
    tape: Tape, gamma: float, chosen: Floats, greediness: float, reach: int, values: Floats
) -> Estimate:
    """Every-visit Q of the mixture. The states' `values` complete the returns that are cut."""
    means, state = Means(weighted=True), tape.pair_state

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
        if len(steps.sample_weight):
            log_weights += np.repeat(np.log(steps.sample_weight), episodes.lengths)
        return steps.code, returns, log_weights

    for visits in ordered_map(weighed, tape, None, len(tape)):
        means.add(len(state), *visits)
    every = np.arange(len(state))
    return Estimate(tape.pairs, state, means.mean(every), tape.visits, means.ess(every))


def _logged_mass(tape: Tape) -> Floats:
    """The visits of each pair, as they were before the log was down-sampled."""
    mass = np.zeros(len(tape.visits))
    for steps in tape:
        if not len(steps.sample_weight):
            return tape.visits.astype(np.float64)
        mass += sum_by(steps.code, np.repeat(steps.sample_weight, np.diff(steps.bounds)), len(mass))
    return mass


def _episodes(steps: Steps) -> Batch:
    return Batch(pl.DataFrame({"reward": steps.reward}), (), steps.bounds[:-1])


def _beyond(episodes: Batch, reach: int) -> Ints:
    """The steps whose episode goes on for more than `reach` steps."""
    return np.flatnonzero(np.repeat(episodes.lengths, episodes.lengths) - episodes.steps > reach)


def _to_go(steps: Steps, episodes: Batch, chosen: Floats, greediness: float) -> Floats:
    """log ρₜ + … to the end of the episode."""
    log_ratios = np.log(greediness * chosen.take(steps.code) / steps.factor + (1 - greediness))
    log_ratios[steps.dead_ends] = 0.0
    return episodes.running_sum(log_ratios, reverse=True)


def _log_weights(steps: Steps, to_go: Floats, far: Ints, reach: int) -> Floats:
    """log ρₜ₊₁ + … to the last action within reach."""
    log_weights = following(to_go, steps.ends, 0.0)
    log_weights[far] -= to_go.take(far + reach)
    log_weights[steps.dead_ends] = -np.inf
    return log_weights


def _longest_reach(tape: Tape, chosen: Floats) -> int:
    visits = tape.visits.sum()
    wanted = np.clip(_ENOUGH_VISITS * len(chosen), _LEAST_SHARE * visits, _MOST_SHARE * visits)

    def sums(steps: Steps, reach: int) -> tuple[float, float]:
        episodes = _episodes(steps)
        to_go = _to_go(steps, episodes, chosen, _GREEDINESS)
        with np.errstate(over="ignore"):
            weights = np.exp(_log_weights(steps, to_go, _beyond(episodes, reach), reach))
            return weights.sum(), np.square(weights).sum()

    def keeps_enough(reach: int) -> bool:
        parts = ordered_map(partial(sums, reach=reach), tape, None, len(tape))
        total, squares = np.sum(list(parts), axis=0)
        return bool(np.isfinite(squares) and total**2 >= wanted * squares)

    return max(takewhile(keeps_enough, _REACHES[1:]), default=_REACHES[0])
