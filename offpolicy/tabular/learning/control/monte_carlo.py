"""Off-policy Monte Carlo control in batch form: evaluate on the whole log, improve, repeat.

The first round evaluates the logger. Later ones evaluate a mixture of it and the greedy action that
`cautious_improvement` allows, in the states that have one.

Few long episodes keep any weight under it. So a return is followed only for the longest `reach`
that keeps enough effective visits, and is then completed with the last round's value, as that of a
cut-off episode is. Lowering the greedy share instead leaves little more than one greedy step from
the logger.
"""

from dataclasses import replace

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.progress import tracked
from offpolicy.tabular.experience.replay_buffer import ReplayBuffer
from offpolicy.tabular.learning.control.action_values import ActionValues
from offpolicy.tabular.learning.control.cautious_improvement import improved
from offpolicy.tabular.learning.control.mixture_returns import (
    WHOLE,
    Mixing,
    Returns,
    effective_visits,
    mean_returns,
)
from offpolicy.tabular.learning.control.policy_evidence import LogModel, PolicyEvidence

ROUNDS = 30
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
    It also foretells where each round's change of the values will lead, which would otherwise take
    dozens of rounds. That ends if it makes them change more, as it may if the state is not Markov.
    """
    buffer, logger = model.buffer, model.logger
    chosen, done = np.zeros(len(logger.state)), 0
    counted = model.evidence(chosen, np.zeros(len(logger.visits)))
    values = np.append(logger.total(logger.probability * counted.value), model.guess)
    mixing, reach = Mixing.of(chosen, chosen), WHOLE
    tried, hastens, moved = set[bytes](), True, np.inf
    for _ in tracked(range(rounds), "Improving the policy", rounds):
        done += 1
        tried.add(np.packbits(chosen > 0).tobytes())
        returns = mean_returns(buffer, gamma, mixing, reach, values)
        evidence = _sampled(counted, returns)
        last, chosen = chosen, improved(chosen, evidence, logger)
        policy = _GREEDINESS * logger.unless(chosen) + (1 - _GREEDINESS) * logger.probability
        before, values = values, np.append(logger.total(policy * evidence.value), model.guess)
        last_moved, moved = moved, np.abs(values - before).max()
        if moved <= _SETTLED * np.ptp(values[:-1]) and np.packbits(chosen > 0).tobytes() in tried:
            break
        hastens &= bool(moved < last_moved)
        if hastens and reach != WHOLE:
            values[:-1] += model.foretold(policy, (values - before)[:-1], reach)
        if not np.array_equal(last, chosen):
            moved = np.inf
            counted = model.evidence(chosen, counted.insight)
            mixing = Mixing.of(chosen, _GREEDINESS * logger.total(chosen)[logger.state])
            reach = _longest_reach(buffer, mixing, reach)
    estimate = ActionValues(buffer.pairs, logger.state, returns.mean, buffer.visits, returns.ess)
    return chosen, estimate, done


def _sampled(counted: PolicyEvidence, returns: Returns) -> PolicyEvidence:
    """The evidence with the returns' values, and the larger of the two errors."""
    return replace(
        counted,
        value=np.where(np.isnan(returns.mean), counted.value, returns.mean),
        variance=np.fmax(counted.variance, returns.variance),
        ess=np.maximum(returns.ess, 1.0),
    )


def _longest_reach(buffer: ReplayBuffer, mixing: Mixing, last: int) -> int:
    """The search starts from the `last` round's, which is seldom far off."""
    visits = buffer.visits.sum()
    wanted = np.clip(
        _ENOUGH_VISITS * len(buffer.visits), _LEAST_SHARE * visits, _MOST_SHARE * visits
    )

    def keeps_enough(place: int) -> bool:
        return bool(effective_visits(buffer, mixing, _REACHES[place]) >= wanted)

    place = first = 0 if last == WHOLE else _REACHES.index(last)
    while place + 1 < len(_REACHES) and keeps_enough(place + 1):
        place += 1
    while 0 < place <= first and not keeps_enough(place):
        place -= 1
    return _REACHES[place]
