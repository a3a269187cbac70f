"""Safe policy improvement with baseline bootstrapping (Laroche, Trichelair & Tachet, 2019).

Policy iteration on the counted model, in which a pair with too few visits keeps the probability
that the logger gives it, and the rest of its state's probability goes to the best of the others.
A state whose untried actions cannot be named stays as it is, as no row could keep their
probability.
"""

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.tabular.learning.control.action_values import ActionValues, best_pairs
from offpolicy.tabular.learning.control.cautious_improvement import MOST_ROUNDS, TIE
from offpolicy.tabular.learning.control.policy_evidence import LogModel


def bootstrapped(model: LogModel, min_visits: int) -> tuple[Floats, ActionValues]:
    """π for each pair, and Q under π."""
    logger, visits = model.logger, model.buffer.visits
    state, policy = logger.state, logger.probability
    trusted = (visits >= min_visits) & (logger.is_known | (logger.untried == 0))[state]
    fixed, free = policy * ~trusted, logger.total(policy * trusted)[state]
    for _ in range(MOST_ROUNDS):
        value = model.action_values(policy)
        proposal = fixed + free * best_pairs(np.where(trusted, value, np.nan), state, visits)
        switching = logger.total((proposal - policy) * value) > TIE * np.abs(value).max()
        if not switching.any():
            break
        policy = np.where(switching[state], proposal, policy)
    return policy, ActionValues(logger.pairs, state, value, visits)
