"""What the second pass looks up for each row: a cell's means, deviations and influence."""

import numpy as np

from offpolicy.arrays import Floats, Ints, divide
from offpolicy.compiled import vectorised
from offpolicy.markov.chain import Course, FittedChain
from offpolicy.markov.influence import CELL, Tables
from offpolicy.markov.question import Question
from offpolicy.markov.steps import read_only


def tables_of(
    chain: FittedChain, course: Course, question: Question, piece: Ints
) -> tuple[Tables, Floats]:
    """The tables, and by cell how far apart the values of its own and its next states lie."""
    tally, state_of, visits = chain.tally, chain.state_of, course.total
    shares = np.ascontiguousarray(divide(course.visits, visits[:, None]))
    shares[visits == 0, 0] = 1.0
    ahead, moves = np.ascontiguousarray(course.ahead), chain.moves
    total, spread, jump = _next_values(
        moves.indptr, moves.indices, moves.data, state_of, shares, ahead
    )
    cells = np.zeros(len(state_of), CELL)
    for name in ("reward", "drift", "departure", "step"):
        cells[name] = chain.mean(getattr(tally, name))
    cells["going_on"], cells["ahead"] = going_on, following = (
        chain.going_on,
        divide(total, tally.moved),
    )
    # A residual is smaller than the error that it stands for, since its row is in the mean.
    stake = visits.take(state_of) * chain.policy
    stake *= divide(chain.effective, np.maximum(chain.effective - 1, 1))
    cells["per_row"] = divide(stake, tally.visits)
    stake *= ~course.is_trapped.take(state_of)
    cells["per_heard"] = divide(stake, tally.heard)
    cells["per_move"] = divide(stake * going_on, tally.moved)
    of_rewards = chain.mean(tally.reward_squares) - cells["reward"] ** 2
    of_moves = going_on * ((1 - going_on) * following**2 + divide(spread, tally.moved))
    cells["reward_scale"] = _scale(chain, of_rewards, cells["reward"])
    cells["move_scale"] = _scale(chain, of_moves, following)
    cells["value"] = value = _standardised(chain, ahead[:, 0].take(state_of))
    arriving = moves.T @ np.column_stack([value, np.ones(len(value))])
    cells["value_before"] = divide(arriving[:, 0], arriving[:, 1]).take(state_of)
    cells["state"] = state_of % (len(visits) // chain.segments)
    by_segment = (
        read_only(each.reshape(chain.segments, -1, *each.shape[1:]))
        for each in (cells, course.value, shares, ahead)
    )
    rest = read_only(piece), question.last_step, float(question.step_discount)
    return Tables._make([*by_segment, *rest]), jump


def _scale(chain: FittedChain, variance: Floats, size: Floats) -> Floats:
    """1 / deviation, with one row's worth of the segment's. Thin cells are left out of tests."""
    rows, variance = chain.effective, np.maximum(variance, 0)
    shrunk = (rows * variance + chain.pooled(variance)) / (rows + 1) + 1e-20 * size**2
    return divide(1.0, np.sqrt(shrunk) * ~chain.is_thin)


def _standardised(chain: FittedChain, by_cell: Floats) -> Floats:
    centred = by_cell - chain.pooled(by_cell)
    return divide(centred, np.sqrt(chain.pooled(centred**2 + 1e-20 * by_cell**2)))


@vectorised
def _next_values(
    first: Ints, following: Ints, weight: Floats, state_of: Ints, shares: Floats, ahead: Floats
) -> tuple[Floats, Floats, Floats]:
    """By cell, over its moves: Σ weight · value, the squares about their mean, and their range."""
    total, squares, jump = np.zeros(len(state_of)), np.zeros(len(state_of)), np.zeros(len(state_of))
    for cell in range(len(state_of)):
        state, mass, gaps, lowest, highest = state_of[cell], 0.0, 0.0, 0.0, 0.0
        own = 0.0
        for level in range(shares.shape[1]):
            own += shares[state, level] * ahead[state, level]
        for move in range(first[cell], first[cell + 1]):
            gap = -own
            for level in range(shares.shape[1]):
                gap += shares[state, level] * ahead[following[move], level]
            mass, gaps = mass + weight[move], gaps + weight[move] * gap
            squares[cell] += weight[move] * gap * gap
            lowest, highest = min(lowest, gap), max(highest, gap)
        if mass > 0:
            total[cell], jump[cell] = gaps + mass * own, highest - lowest
            squares[cell] -= gaps * gaps / mass
    return total, squares, jump
