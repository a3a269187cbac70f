"""The model that the counts make most likely, and a policy followed through it.

Each segment has states of its own. With π over the cells c of a state, and p over their moves:

    Vₜ(s) = Σ π(c) [r(c) + Σ γ p(s′ | c) Vₜ₊₁(s′)]        dₜ₊₁(s′) = Σ dₜ(s) π(c) γ p(s′ | c)

The average reward is the limit of (1 − γ) V as γ → 1, so it is found as a return that is
discounted very slightly. That holds for periodic chains, and for those that fall into parts.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from offpolicy.arrays import Flags, Floats, Ints, divide, run_starts, sum_by
from offpolicy.inference import calibration
from offpolicy.markov.counts import Tally
from offpolicy.markov.history import DECAY
from offpolicy.markov.question import Question
from offpolicy.tabular.planning.linear import LinearSolver, as_chain

LEVELS = 8
"""Errors are worked out for so many stretches of a horizon. The value is exact for every step."""
LEAK = 1e-7
"""1 − γ for the average reward."""
_NOTHING_LEFT = 1e-12


class Course(NamedTuple):
    """A policy's values and discounted state occupancies dₜ in the model, by state.

    Attributes:
        value: V₀.
        visits: Σₜ dₜ in each stretch of the horizon, and `ahead` the mean of Vₜ₊₁ there.
        leaving: Σₜ dₜ without the horizon's last step.
        drift: Σₜ dₜ times the expected drift, and `step` is Σₜ dₜ · t.
        is_trapped: The states that it could not be followed from.
    """

    value: Floats
    visits: Floats
    ahead: Floats
    leaving: Floats
    drift: Floats
    step: Floats
    is_trapped: Flags

    @property
    def total(self) -> Floats:
        total: Floats = self.visits.sum(axis=1)
        return total


@dataclass(frozen=True, eq=False)
class FittedChain:
    """Arrays are by cell, one segment after another.

    Attributes:
        target: π, which may be on cells that were never logged.
        moves: Cells × states, the sums of u times the discount.
        stops: The cells after which the policy is followed no further.
    """

    tally: Tally
    state_of: Ints
    target: Floats
    moves: Any
    segments: int
    stops: Flags | bool = False

    @cached_property
    def firsts(self) -> Ints:
        return run_starts(self.state_of)

    @cached_property
    def policy(self) -> Floats:
        """π, but where it would take a thin cell, it acts as the logger did in that state."""
        known, visits = self.target * ~self.is_thin, self.tally.visits
        rest = divide(self.by_state(self.target * self.is_thin), self.by_state(visits))
        return known + visits * rest.take(self.state_of)

    @cached_property
    def is_thin(self) -> Flags:
        return self.effective < calibration.THIN_BELOW * (1 - 1e-9)

    @cached_property
    def effective(self) -> Floats:
        """How many rows of equal weight a cell's are worth."""
        return divide(self.tally.visits**2, self.tally.squares)

    @cached_property
    def going_on(self) -> Floats:
        """The chance that the episode goes on. A cut row goes on as its cell's other rows do."""
        is_followed = (self.tally.moved > 0) & np.logical_not(self.stops)
        return divide(self.tally.going_on, self.tally.heard) * is_followed

    @cached_property
    def per_move(self) -> Floats:
        """What turns the weight of a move into its probability."""
        return divide(self.going_on, self.tally.moved)

    @cached_property
    def is_blind(self) -> Flags:
        """The cells of which the log does not tell where they lead."""
        tally = self.tally
        is_blind: Flags = (tally.moved == 0) & ((tally.heard == 0) | (tally.going_on > 0))
        return is_blind

    def mean(self, sums: Floats) -> Floats:
        return divide(sums, self.tally.visits)

    def by_state(self, by_cell: Floats) -> Floats:
        return np.add.reduceat(by_cell, self.firsts)

    def by_segment(self, values: Floats) -> Floats:
        total: Floats = values.reshape(self.segments, -1).sum(axis=1)
        return total

    def each(self, by_segment: Floats, like: Floats) -> Floats:
        """A segment's number for each of its cells or states."""
        return np.repeat(by_segment, len(like) // self.segments)

    def largest(self, values: Floats) -> Floats:
        highest: Floats = values.reshape(self.segments, -1).max(axis=1)
        return highest

    def pooled(self, by_cell: Floats) -> Floats:
        """For each cell, the mean over its segment's rows."""
        visits = self.tally.visits
        return self.each(divide(self.by_segment(by_cell * visits), self.by_segment(visits)), visits)

    @cached_property
    def start(self) -> Floats:
        """By state, the share of its segment's episodes that begin there."""
        starts = self.by_state(self.tally.starts)
        return divide(starts, self.each(self.by_segment(starts), starts))

    def course(self, question: Question, most: Floats) -> Course:
        if question.horizon is None:
            return self._for_ever(question.average)
        return self._over(question.horizon, most)

    def _over(self, horizon: int, most: Floats) -> Course:
        """The course over so many steps, or until a segment's expected steps pass `most`."""
        start, shares, arriving = self.start, self.policy * self.per_move, self.moves.T
        change, now = self.mean(self.tally.departure), np.column_stack([start, 0 * start])
        levels = min(horizon, LEVELS)
        visits, drift, spent = np.zeros((levels, len(start))), 0 * start, np.zeros(self.segments)
        age = 0 * start
        for step in range(horizon):
            visits[step * levels // horizon] += now[:, 0]
            drift += now[:, 1]
            age += step * now[:, 0]
            spent += (alive := self.by_segment(now[:, 0]))
            if step == horizon - 1 or ((alive < _NOTHING_LEFT) | (spent > most)).all():
                break
            leaving = now.take(self.state_of, axis=0) * shares[:, None]
            leaving[:, 1] = DECAY * leaving[:, 1] + change * leaving[:, 0]
            now = arriving @ leaving
        reward, value = self.by_state(self.policy * self.mean(self.tally.reward)), 0 * start
        stretch = np.arange(step + 1) * levels // horizon
        ahead = np.zeros_like(visits)
        for level in stretch[::-1].tolist():
            ahead[level] += value
            value = reward + self.by_state(shares * (self.moves @ value))
        ahead /= np.maximum(sum_by(stretch, None, levels), 1)[:, None]
        leaving = visits.sum(axis=0) - now[:, 0]
        return Course(value, visits.T, ahead.T, leaving, drift, age, np.zeros(len(start), bool))

    def _for_ever(self, average: bool) -> Course:
        """The course with no horizon.

        A few states that the log happens never to leave would hold the policy for good. There,
        and after a blind cell, a lifetime ends, and a stream goes on from any logged state.
        """
        from scipy import sparse

        start, size, cells = self.start, len(self.start), np.arange(len(self.state_of))
        layout = cells, np.append(self.firsts, len(cells))
        shares = self.policy * self.per_move
        moves = sparse.csr_array((shares, *layout), (size, len(cells))) @ self.moves
        is_trapped = self._traps(moves)
        moves = sparse.diags_array(1.0 - is_trapped) @ moves
        reward, offset = self.by_state(self.policy * self.mean(self.tally.reward)), 0 * start
        if average:
            # Values are 1 / LEAK times the rewards, so a large mean would cost them their digits.
            offset = self.pooled(self.mean(self.tally.reward)).take(self.firsts)
            reward = np.where(self.by_state(self.policy) > 0, reward - offset, 0.0)
            moves, start = self._restarting(moves), start * LEAK
        moves, solver = moves * (1 - (LEAK if average else _NOTHING_LEFT)), LinearSolver(1.0)

        def solved(weights: Any, given: Floats) -> Floats:
            padded = np.pad(given, (0, weights.shape[0] - size))
            found = solver.solve(as_chain(weights, padded), 0 * padded) if given.any() else padded
            return found[:size]

        value, visits = solved(moves, reward), np.maximum(solved(moves.T, start), 0)
        change = visits.take(self.state_of) * shares * self.mean(self.tally.departure)
        drift = solved(DECAY * moves.T, self.moves.T @ change)
        age = 0 * visits if average else solved(moves.T, moves.T @ visits)
        start_value = value * LEAK + offset if average else value
        return Course(start_value, visits[:, None], value[:, None], visits, drift, age, is_trapped)

    def _traps(self, moves: Any) -> Flags:
        """The states of closed classes with few logged rows."""
        from scipy.sparse.csgraph import connected_components

        moves.eliminate_zeros()
        count, label = connected_components(moves, connection="strong")
        source = np.repeat(label, np.diff(moves.indptr))
        is_open = np.bincount(source[source != label[moves.indices]], minlength=count) > 0
        ends = self.by_state(self.policy * self.going_on) < 1 - _NOTHING_LEFT
        is_open[label[ends]] = True
        rows = sum_by(label, self.by_state(self.effective * (self.policy > 0)), count)
        is_trapped: Flags = (~is_open & (rows < calibration.LEAST_ESS))[label]
        return is_trapped

    def _restarting(self, moves: Any) -> Any:
        """With one more state for each segment, which takes what is lost and leads anywhere."""
        from scipy import sparse

        lost = 1 - moves.sum(axis=1)
        states, logged = np.arange(len(lost)), self.by_state(self.tally.visits)
        hubs, shape = states // (len(lost) // self.segments), (len(lost), self.segments)
        into = sparse.csr_array((lost * (lost > _NOTHING_LEFT), (states, hubs)), shape)
        shares = divide(logged, self.each(self.by_segment(logged), lost))
        out = sparse.csr_array((shares, (states, hubs)), shape).T
        return sparse.block_array([[moves, into], [out, None]], format="csr")
