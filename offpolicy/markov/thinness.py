"""How often a policy meets states and actions that have too few rows for a model of them."""

from dataclasses import replace

import numpy as np

from offpolicy.arrays import Flags, Floats, divide
from offpolicy.inference import calibration
from offpolicy.markov.chain import Course, FittedChain
from offpolicy.markov.question import Question

# Below this, the expected number of meetings is as good as the chance of one.
_SELDOM = 0.005


def thin_share(chain: FittedChain, course: Course, question: Question, most: Floats) -> Floats:
    """The chance of meeting a cell with few rows or none; for the average, the share of steps."""
    tally, least = chain.tally, calibration.THIN_BELOW * (1 - 1e-9)
    per_row, is_rare = chain.mean(chain.effective), chain.is_thin
    is_unclear = chain.is_blind | course.is_trapped.take(chain.state_of)
    is_unclear |= per_row * tally.heard < least
    is_unclear |= (per_row * tally.moved < least) & (tally.going_on > tally.moved * (1 + 1e-9))
    meetings = _meetings(chain, course, is_rare, is_unclear)
    if question.average or meetings.max() < _SELDOM:
        return meetings
    until_the_first = replace(chain, stops=is_rare | is_unclear).course(question, most)
    return _meetings(chain, until_the_first, is_rare, is_unclear)


def cut_pauses(chain: FittedChain, course: Course) -> Floats:
    """The expected steps whose pause the log cuts off, so that their discount is unknown."""
    unknown = divide(chain.tally.going_on - chain.tally.moved, chain.tally.heard).clip(0)
    return chain.by_segment(course.leaving * chain.by_state(chain.policy * unknown))


def lacking_ratios(chain: FittedChain, course: Course) -> Floats:
    """If rows count by their ratios: how far their mean falls short of 1, beyond chance.

    That is the policy's probability on actions that the logger never takes.
    """
    tally, visits = chain.tally, course.total
    mean = divide(tally.visits, tally.rows, 1.0)
    variance = divide(1.0, chain.effective) - divide(tally.row_squares, tally.rows**2)
    lacking = chain.by_segment(visits * (1 - mean))
    error = np.sqrt(chain.by_segment((visits * mean) ** 2 * np.maximum(variance, 0)))
    rounding = calibration.ROUNDED_PROPENSITIES * chain.by_segment(visits)
    return np.where(lacking > calibration.Z_LIMIT * error + rounding, lacking, 0.0)


def _meetings(chain: FittedChain, course: Course, is_rare: Flags, is_unclear: Flags) -> Floats:
    """Where a cell leads does not matter at the horizon's last step."""
    now = course.total * chain.by_state(chain.target * is_rare)
    later = course.leaving * chain.by_state(chain.target * (is_unclear & ~is_rare))
    return chain.by_segment(now + later)
