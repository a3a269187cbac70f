"""Where a Markov model's answer may be given, and where it leads in place of the weights'."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from offpolicy.arrays import Flags, Floats
from offpolicy.audits import Objection
from offpolicy.audits.cuts import CONTINUED_BY_A_MODEL, RULES
from offpolicy.inference import calibration
from offpolicy.inference.interval import Interval
from offpolicy.inference.ranges import reward_signs
from offpolicy.markov.answer import ModelAnswer
from offpolicy.markov.question import Question
from offpolicy.markov.withholding import Fault, first_reasons
from offpolicy.sums.statistic import Case, Sums

NOT_MARKOV = (
    "The fitted model disagrees with the headline beyond chance, so the state may not be Markov: "
    "it may hide something that affects the outcome. The headline does not assume that it is."
)
_RESTS_ON = (
    "It comes from a model, and rests on your assumption that the state is Markov: that it holds "
    "all that matters for what follows. The log can contradict that, but never confirm it."
)
_UNASSUMED = (
    "No weights can speak of the long run. If the state holds all that matters for what follows, "
    'say so with --assume markov (assume="markov"), and a fitted model answers.'
)
_THIN = " The interval allows for the {:.1%} of the policy's course that the log seldom shows."
_TWO_HORIZONS = (
    "This segment's episodes stop sooner than those of another. Say which return is wanted, with "
    "--horizon H (horizon=)."
)
_CONSTANT = "All rewards are equal, so the log does not show how much they can vary."


class ByWeights(NamedTuple):
    """What the appraisal has found without the model."""

    answered: Flags
    bounds: tuple[Floats, Floats]
    allowed: tuple[Floats, Floats]
    objections: Sequence[Objection]


class Lead:
    """One case's model beside its weights. Every array is by segment.

    Attributes:
        allowed: What no policy's value can pass.
        reasons: Why the model's answer is withheld, or None; `stands` is where it is not.
        leads: Where the model is the headline. That it is, even if withheld, wherever only a
            model can speak to the question.
    """

    def __init__(
        self,
        answer: ModelAnswer,
        question: Question,
        sums: Sums,
        case: Case,
        weights: ByWeights,
        alpha: float,
        is_assumed: bool,
    ) -> None:
        low, high = case.metric.bounds
        stated = high - low if np.isfinite(high - low) else 0.0
        self.answer = answer = replace(answer, reach=np.maximum(answer.reach, stated))
        self.question, value = question, answer.estimate.value
        self.allowed = _allowed(sums, case, question) if question.continued else weights.allowed
        answered, (lower, upper) = weights.answered & (not question.average), weights.bounds
        # If few episodes are cut, the weights answer, and count each only up to its cut.
        beyond = question.uncounted(sums, case) * np.fmax(answer.reach, np.abs(value))
        mended = RULES if question.average else CONTINUED_BY_A_MODEL
        faults = [
            *(Fault(o.where, o.message) for o in weights.objections if o.rule not in mended),
            Fault(not is_assumed, _UNASSUMED),
            *answer.faults,
            Fault(question.stops_sooner(sums), _TWO_HORIZONS),
            Fault(~(answer.reach > 1e-12 * np.abs(value)), _CONSTANT),
            Fault(answered & ((value < lower - beyond) | (value > upper + beyond)), NOT_MARKOV),
        ]
        self.reasons = first_reasons(faults, len(sums))
        self.stands = np.array([reason is None for reason in self.reasons])
        is_narrower = np.ptp(self.bounds(alpha), axis=0) < calibration.MODEL_LEADS_BELOW * (
            upper - lower
        )
        is_better = self.stands & (is_narrower | (4 * beyond > upper - lower))
        self.leads: Flags = np.where(answered, is_better, self.stands | question.continued)

    def bounds(self, alpha: float) -> Floats:
        """The hull of its forms' intervals, whether or not it stands."""
        return hull(self.answer.intervals(alpha), self.allowed)

    def verdicts(self) -> tuple[np.ndarray, np.ndarray]:
        """Never `ok`; and the reasons."""
        doubts = [
            _RESTS_ON + _THIN.format(thin) * (thin >= 5e-4) for thin in self.answer.thin.tolist()
        ]
        verdicts = np.where(self.stands, "caution", "insufficient").astype(object)
        return verdicts, np.where(self.stands, np.array(doubts, object), self.reasons)


def hull(intervals: Sequence[Interval], allowed: tuple[Floats, Floats]) -> Floats:
    ends = np.array([(each.lower, each.upper) for each in intervals])
    bounds: Floats = np.clip([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)], *allowed)
    return bounds


def _allowed(sums: Sums, case: Case, question: Question) -> tuple[Floats, Floats]:
    """Past the end of the log, only the rewards' signs bound a return."""
    negated, highest = (end.values for end in sums[reward_signs(case.metric)])
    if question.average:
        return -negated, highest
    signs = np.where(negated > 0, -np.inf, 0.0), np.where(highest > 0, np.inf, 0.0)
    low, high = np.clip(signs, *case.metric.bounds)
    return low, high
