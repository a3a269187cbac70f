"""A policy's model on discrete states, from the counts to its answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.arrays import Flags, Floats, Ints, divide
from offpolicy.inference.estimate import Estimate
from offpolicy.inference.ranges import reward_signs
from offpolicy.markov import influence, withholding
from offpolicy.markov.answer import (
    MarkovFit,
    ModelAnswer,
    bucket_estimate,
    bucket_mean,
    effective_units,
)
from offpolicy.markov.chain import FittedChain
from offpolicy.markov.counts import Tally, counts, unsupported_by_state
from offpolicy.markov.history import PARTS, TERMS
from offpolicy.markov.influence import CELL, SUMS, Fit, influences
from offpolicy.markov.lookups import tables_of
from offpolicy.markov.question import Question
from offpolicy.markov.steps import Cells
from offpolicy.markov.thinness import cut_pauses, lacking_ratios, thin_share
from offpolicy.policy.lookup import Table
from offpolicy.sums import common
from offpolicy.sums.statistic import Case, Statistic, Sums
from offpolicy.sums.totals import bucket_count

PIECES = 128
"""Fewer streams than this are cut into about so many pieces, whose errors are independent."""
_TESTS = {f"{part} depends on {term}": share for part in PARTS for term, share in TERMS.items()}
_NEVER = 1 << 62


@dataclass(frozen=True, eq=False)
class TabularMarkov:
    """What one policy's model is counted from. Only a `table` has pairs for cells."""

    cells: Cells
    table: Table | None

    def statistics(self, case: Case) -> list[Statistic[Any]]:
        own = case.policy, case.metric, self.cells
        return [counts(*own)] if self.table else [counts(*own), unsupported_by_state(*own)]

    def fit(self, sums: Sums, case: Case, question: Question) -> "TabularFit":
        return TabularFit(self, sums, case, question, self._chain(sums, case, question))

    def _chain(self, sums: Sums, case: Case, question: Question) -> FittedChain:
        from scipy.sparse import csr_array

        moves, total, last = sums[counts(case.policy, case.metric, self.cells)]
        tally = Tally(*np.ascontiguousarray(total.values.reshape(-1, len(Tally._fields)).T))
        tally = tally.without(last.sums) if last.length - 1 == question.last_step else tally
        (keys, weights), states, segments = moves.whole(), self.cells.states, len(sums)
        offsets = np.repeat(np.arange(segments) * states, self.cells.size)
        lowest_keys = np.arange(len(offsets) + 1) * states
        first = keys.searchsorted(lowest_keys)
        keys -= np.repeat(lowest_keys[:-1] - offsets, np.diff(first))
        layout = weights * question.step_discount, keys.astype(np.int32), first.astype(np.int32)
        state_of, target = np.arange(states), np.ones(states)
        if self.table:
            state_of, target = self.table.index.state_of, np.nan_to_num(self.table.probabilities)
        matrix = csr_array(layout, (len(offsets), segments * states))
        by_cell = np.tile(state_of, segments) + offsets, np.tile(target, segments)
        return FittedChain(tally, *by_cell, matrix, segments)


class TabularFit(MarkovFit):
    """A fitted model, which needs the `statistics` of one more pass for its error."""

    def __init__(
        self, model: TabularMarkov, sums: Sums, case: Case, question: Question, chain: FittedChain
    ) -> None:
        self._model, self._sums, self._case = model, sums, case
        self._question, self._chain = question, chain
        self._course = chain.course(question, question.longest_life(sums))
        self._at_cell = self._course.total.take(chain.state_of) * chain.policy
        tables, self._jump = tables_of(chain, self._course, question, self._piece())
        fit = Fit(tables, sums.segments, bucket_count(len(sums) * SUMS, len(case.policies)))
        self.statistics = [influences(case.policy, case.metric, model.cells, fit)]
        self.size = CELL.itemsize // 8 * len(chain.state_of) + 2 * chain.moves.nnz

    def answer(self, sums: Sums) -> ModelAnswer:
        chain, question, found = self._chain, self._question, sums[self.statistics[0]].values
        forms, life = self._forms(found), chain.by_segment(self._at_cell)
        spread = np.add(*(end.values for end in sums[reward_signs(self._case.metric)]))
        ess, thin = self._effective_size(found[..., influence.WEIGHT], spread), self._thin()
        reach = np.maximum(spread, self._spread_of_values())
        paused = cut_pauses(chain, self._course) * question.timed
        faults = (
            withholding.ending_streams(self._has_ends() & question.average),
            withholding.too_long(life > question.longest_life(sums)),
            withholding.too_thin(thin, question.average),
            withholding.cut_pauses(paused),
            withholding.few_units(ess),
            withholding.failed_tests(found[..., influence.TESTS :], _TESTS),
        )
        leverage = divide(chain.by_segment(divide(self._at_cell**2, chain.effective)), life)
        logged = bucket_mean(found[..., influence.RETURN], found[..., influence.EPISODES])
        return ModelAnswer(forms, logged, ess, thin + paused, reach, leverage, faults)

    def _forms(self, found: Floats) -> tuple[Estimate, ...]:
        """The model's value, and that with the effect of the drift, and of the step."""
        course, tally = self._course, self._chain.tally
        start = bucket_mean(found[..., influence.START], found[..., influence.EPISODES])
        plain = start.plus(bucket_estimate(0 * start.value, found[..., influence.ERROR]))
        terms = [(found[..., influence.DRIFT], course.drift, tally.drift, tally.drift_squares)]
        if not self._question.average:
            terms += [(found[..., influence.STEP], course.step, tally.step, tally.step_squares)]
        return plain, *(plain.plus(self._effect(*term)) for term in terms)

    def _effect(
        self, products: Floats, expected: Floats, sums: Floats, squares: Floats
    ) -> Estimate:
        """What a term z of the history would add, by a regression of the residuals on it.

        That is its slope, Σez / Σd·var(z), times how much more of it the policy brings about.
        """
        chain, mean = self._chain, self._chain.mean(sums)
        added = chain.by_segment(expected) - chain.by_segment(self._at_cell * mean)
        square = chain.by_segment(self._at_cell * chain.mean(squares))
        spread = square - chain.by_segment(self._at_cell * mean**2)
        factor = divide(added, np.where(spread > 1e-9 * square, spread, 0))
        return bucket_estimate(factor * products.sum(axis=1), factor[:, None] * products)

    def _piece(self) -> Ints:
        """The steps of a piece of a stream. Episodes in clusters are never cut apart."""
        sums = self._sums
        is_alone = common.final_ratios(sums, self._case).units == common.episode_counts(sums)
        steps = np.ceil(common.step_counts(sums) / PIECES).astype(np.int64)
        return np.where(is_alone & self._question.average, steps, _NEVER)

    def _effective_size(self, weights: Floats, spread: Floats) -> Floats:
        units = common.final_ratios(self._sums, self._case).units
        pieces = np.maximum(units, common.step_counts(self._sums) // self._piece())
        # If it matters where a stream starts, its pieces tell nothing of other streams.
        start_matters = self._extent(self._course.value, self._chain.start > 0) > 1e-3 * spread
        return effective_units(weights, np.where(start_matters, units, pieces))

    def _has_ends(self) -> Flags:
        tally, by_segment = self._chain.tally, self._chain.by_segment
        return by_segment(tally.going_on) < by_segment(tally.heard) * (1 - 1e-12)

    def _spread_of_values(self) -> Floats:
        """The range of the values that one step can lead to. An end or a long pause leaves 0."""
        chain, ahead = self._chain, self._course.ahead[:, 0]
        if self._question.average:
            # Values in other closed classes are out of reach, and have no bound.
            return chain.largest(self._jump * (self._at_cell > 1e-5))
        is_logged = chain.by_state(chain.tally.visits) > 0
        from_the_end = chain.largest(np.abs(ahead) * is_logged) * (
            self._has_ends() | self._question.timed
        )
        return np.maximum(self._extent(ahead, is_logged), from_the_end)

    def _extent(self, by_state: Floats, among: Flags) -> Floats:
        ends = (self._chain.largest(np.where(among, x, -np.inf)) for x in (by_state, -by_state))
        return np.maximum(np.add(*ends), 0.0)

    def _thin(self) -> Floats:
        chain, course, case, question = self._chain, self._course, self._case, self._question
        thin = thin_share(chain, course, question, question.longest_life(self._sums))
        if not self._model.table:
            known = self._sums[unsupported_by_state(case.policy, case.metric, self._model.cells)]
            shares = divide(known.values.ravel(), chain.tally.rows)
            thin += np.maximum(
                chain.by_segment(course.total * shares), lacking_ratios(chain, course)
            )
        return np.minimum(thin, 1.0)
