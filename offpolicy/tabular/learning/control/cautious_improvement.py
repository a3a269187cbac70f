"""Improving on a log: depart from the logging policy only for a significant advantage.

The advantage of always taking a in s, A = Q(s, a) − Σ μ(b|s) Q(s, b), is a weighted sum of means,
which gives its standard error. Two things that the log has not shown count against it:

- One more visit, with the worst outcome in the log for a, or the best for what a replaces. An
  action that was never tried has only that visit. This is what disarms a lucky, rare action.
- The value of the states that were never acted in, at whichever extreme hurts.

A log holds many advantages, and some look large by chance. So they are tested together, at a false
discovery rate of 2.5% (Benjamini & Hochberg, 1995).
"""

import numpy as np
from scipy.special import ndtr, ndtri

from offpolicy.arrays import Flags, Floats, divide, max_by
from offpolicy.tabular.learning.control.action_values import best_pairs
from offpolicy.tabular.learning.control.logger import Logger
from offpolicy.tabular.learning.control.policy_evidence import LogModel, PolicyEvidence

MOST_ROUNDS, TIE = 200, 1e-9
_FALSE_DISCOVERIES = 0.025


def planned(model: LogModel, allowed: Flags | bool = True) -> tuple[Floats, PolicyEvidence]:
    """Policy iteration from the logger, among the `allowed` pairs: those chosen, and Q."""
    logger = model.logger
    chosen, insight = np.zeros(len(logger.state)), np.zeros(len(logger.visits))
    for _ in range(MOST_ROUNDS):
        evidence = model.evidence(chosen, insight)
        before, chosen = chosen, improved(chosen, evidence, logger, allowed)
        insight = evidence.insight
        if np.array_equal(before, chosen):
            break
    return chosen, evidence


def improved(
    chosen: Floats, evidence: PolicyEvidence, logger: Logger, allowed: Flags | bool = True
) -> Floats:
    """1 for the pair to take in each state that has one. The other states follow the logger.

    A state changes only for a higher value, so that the rounds come to an end.
    """
    state, value = logger.state, evidence.value
    followed = logger.total(logger.probability * value) + evidence.insight
    margin = np.where(allowed, _margins(evidence, followed, logger), 0.0)
    proven = best_pairs(margin, state, evidence.ess) * (margin > 0)

    def worth(pairs: Floats) -> Floats:
        return np.where(logger.total(pairs) > 0, logger.total(pairs * value), followed)

    gains = worth(proven) > worth(chosen) + TIE * np.abs(value).max()
    return np.where(gains[state], proven, chosen)


def _margins(evidence: PolicyEvidence, followed: Floats, logger: Logger) -> Floats:
    """How far each pair's advantage over the value of following the logger exceeds its error."""
    state, value, ess = logger.state, evidence.value, evidence.ess
    untried, (low, high) = logger.untried[state], evidence.outcomes
    share = logger.probability * (1 - untried)
    moved = np.where(logger.varies[state], 1.0, 1 - share)
    # An action that has not met a rare outcome yet varies no less than the others of its state.
    usual = logger.total(logger.probability * evidence.variance)[state]
    noise = np.maximum(evidence.variance, usual) / ess
    others = np.maximum(logger.total(share**2 * noise)[state] - share**2 * noise, 0.0)
    unseen = np.maximum.reduce(
        [
            moved * (value - low) / (ess + 1),
            max_by(state, share * (high - value) / (ess + 1), len(followed), 0.0)[state],
            untried * (high - value),
        ]
    )
    blind = evidence.unexplored - logger.total(logger.probability * evidence.unexplored)[state]
    advantage = (1 - untried) * (value - followed[state]) - unseen - evidence.stake * np.abs(blind)
    error = np.sqrt(moved**2 * noise + others + unseen**2)
    scores = divide(advantage, error)[share < 1]
    margins: Floats = advantage - _critical_score(scores) * error
    return margins


def _critical_score(scores: Floats) -> float:
    """The standard errors that an advantage must exceed, given the scores of all."""
    tests = max(len(scores), 1)
    chances = np.sort(ndtr(-scores[scores > 0]))
    ranks = np.arange(1, len(chances) + 1)
    found = ranks[chances <= _FALSE_DISCOVERIES * ranks / tests].max(initial=1)
    return -float(ndtri(_FALSE_DISCOVERIES * found / tests))
