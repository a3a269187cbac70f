"""Online prediction: the log's episodes, in order, through one of the compiled updates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints, divide
from offpolicy.errors import OptionError
from offpolicy.logs import Batch, Batches, Logs
from offpolicy.logs.ordering import in_order
from offpolicy.logs.scratch import Scratch
from offpolicy.tabular.experience.numbering import Numbering, grown, marked
from offpolicy.tabular.experience.reading import Tally, require_matching_successors, step_columns
from offpolicy.tabular.experience.replay_buffer import ReplayBuffer, shares
from offpolicy.tabular.experience.steps import NOTHING, Steps, coded, following, keys_of
from offpolicy.tabular.learning import online_updates
from offpolicy.tabular.learning.online_updates import (
    EVIDENCE,
    LOG_WEIGHT,
    MARK,
    VALUE,
    VISITS,
    Mixture,
    UpdateRule,
)
from offpolicy.tabular.learning.prediction.curve import Curve
from offpolicy.tabular.learning.prediction.given_values import ValueTable
from offpolicy.tabular.learning.prediction.question import Question

_KERNELS = {
    "mc-incremental": online_updates.incremental_monte_carlo,
    "td-lambda": online_updates.td_lambda,
}
_NO_MIXTURE = Mixture(np.empty(0, np.int64), NOTHING)
_RETURN, _FACTOR, _LOG_WEIGHT = "return", "factor", "log_mean_weight"
# A value this many times the largest possible return has diverged.
_OVERSHOOT = 10


@dataclass(frozen=True)
class Online:
    """An online method with its settings."""

    method: str
    question: Question
    rule: UpdateRule
    initial: ValueTable | float
    curve: int | bool
    reference: ValueTable | None

    @property
    def bootstraps(self) -> bool:
        return self.method != "mc-incremental"

    def run(self, logs: Logs) -> tuple[pl.DataFrame, Tally, pl.DataFrame | None]:
        """The table of values, what it rests on, and the learning curve if one was asked for."""
        columns = step_columns(logs, actions=self.question.actions, successors=self.bootstraps)
        columns += self.question.weighting.columns + logs.present("time")
        with Batches(logs, columns) as batches:
            consume = partial(self._learn, scratch=batches.scratch)
            return in_order(batches, self._prepare, consume, "Learning values")

    def _prepare(self, batch: Batch) -> list[pl.Series]:
        question = self.question
        require_matching_successors(batch)
        added = [] if self.bootstraps else [pl.Series(_RETURN, question.returns(batch))]
        if question.off_policy and self.bootstraps:
            added.append(pl.Series(_FACTOR, question.log_ratios(batch)).exp())
        elif question.off_policy:
            added.append(pl.Series(_FACTOR, question.log_weights(batch)))
        return added

    def _learn(
        self, batches: Iterator[Batch], scratch: Scratch
    ) -> tuple[pl.DataFrame, Tally, pl.DataFrame | None]:
        first, buffer = next(batches), ReplayBuffer(scratch)
        learner = _Learner(self, buffer.numbering, keys_of(first, self.question.actions))
        played: Iterator[Steps] = map(learner.read, chain([first], batches))
        # Going on from a next state takes all its actions, and so must wait for the whole log.
        if self.question.actions and first.has("next_state"):
            played = learner.replay(buffer, played)
        del first
        with np.errstate(over="ignore", invalid="ignore"):
            for steps in played:
                learner.update(steps)
            return learner.table(), learner.final_tally(), learner.points()


class _Learner:
    """The table as it is being learned."""

    def __init__(self, online: Online, numbering: Numbering, keys: pl.DataFrame) -> None:
        self.tally = Tally()
        self._online, self._numbering = online, numbering
        self._question = question = online.question
        self._kernel = _KERNELS.get(online.method, online_updates.n_step)
        self._mixture = _NO_MIXTURE
        self._pairs: pl.DataFrame | None = None
        self._reward = self._longest = 0.0
        last = VISITS if self._kernel is online_updates.n_step else MARK
        if question.off_policy:
            last = EVIDENCE if online.bootstraps else LOG_WEIGHT
        self._rows, self._listed = np.zeros((0, last + 1)), np.zeros(0, dtype=bool)
        self._given = self._is_tail = self._listed
        self._curve = Curve(online.curve) if online.curve else None
        numbering.codes(keys)
        self._fill = online.initial if isinstance(online.initial, float) else 0.0
        self._largest_given = abs(self._fill)
        if self._curve and (reference := online.reference):
            known = ~np.isnan(reference.value)
            self._curve.truth = (
                numbering.codes(reference.keys_like(keys))[known],
                reference.value[known],
            )
        if isinstance(online.initial, ValueTable):
            self._carry_on(online.initial, numbering.codes(online.initial.keys_like(keys)))

    def read(self, batch: Batch) -> Steps:
        bootstraps, question = self._online.bootstraps, self._question
        reward = batch.numbers("reward" if bootstraps else _RETURN)
        factor = batch.numbers(_FACTOR) if question.off_policy else NOTHING
        steps = coded(batch, self._numbering, question.actions, reward, factor)
        self._grow()
        cut_off = 0
        if bootstraps:
            self._reward = max(self._reward, -reward.min(), reward.max())
            self._longest = max(self._longest, batch.longest)
            self._listed[steps.code[steps.dead_ends]] = True
            if not question.actions:
                self._is_tail = marked(self._is_tail, steps.tail)
        elif batch.truncated.any():
            unfinished = steps.code[np.isnan(reward)]
            self._listed[unfinished], cut_off = True, len(unfinished)
        self.tally += Tally.of(batch, cut_off)
        return steps

    def replay(self, buffer: ReplayBuffer, played: Iterator[Steps]) -> Iterator[Steps]:
        """Record all steps, renumber the table as the buffer does, and play them."""
        off_policy, mass = self._question.off_policy, np.zeros(0)
        for steps in played:
            buffer.record(steps)
            mass = grown(mass, len(self._rows))
            np.add.at(mass, steps.code, steps.factor if off_policy else 1.0)
        truth = self._curve.truth if self._curve else None
        buffer.seal(np.append(np.flatnonzero(self._listed), truth[0] if truth else []).astype(int))
        if self._curve and truth:
            self._curve.truth = buffer.positions[truth[0]], truth[1]
        codes, self._pairs = buffer.codes, buffer.pairs
        self.tally = replace(self.tally, unexplored=buffer.unexplored)
        self._rows, self._listed, self._given = (
            array[codes] for array in (self._rows, self._listed, self._given)
        )
        mass = mass[codes] + (0.0 if off_policy else self._rows[:, VISITS])
        self._mixture = Mixture(buffer.first_pair, shares(mass, buffer.pair_state))
        return iter(buffer)

    def update(self, steps: Steps) -> None:
        if self._question.actions and self._online.bootstraps and len(steps.factor):
            ratios = following(steps.factor, steps.ends, 1.0)
            steps = steps._replace(factor=ratios).frozen()
        spans = self._curve.spans(steps, self._rows[:, VALUE]) if self._curve else None
        for begin, end in spans or [(0, len(steps.tail))]:
            self._kernel(self._rows, steps, begin, end, self._online.rule, self._mixture)

    def table(self) -> pl.DataFrame:
        self._require_bounded()
        codes = np.flatnonzero(self._listed | (self._rows[:, VISITS] > 0))
        if self._pairs is None:
            labels, codes = self._numbering.in_order(codes)
        else:
            labels = self._pairs[codes]
        off_policy = self._question.off_policy
        rows = self._rows.take(codes, axis=0)
        known = (rows[:, EVIDENCE if off_policy else VISITS] > 0) | self._given[codes]
        figures = {"value": np.where(known, rows[:, VALUE], np.nan)}
        figures["visits"] = rows[:, VISITS].astype(np.int64)
        if off_policy and not self._online.bootstraps:
            figures["ess"] = np.minimum(divide(1.0, rows[:, EVIDENCE]), rows[:, VISITS])
            figures[_LOG_WEIGHT] = np.where(
                rows[:, LOG_WEIGHT] > -np.inf, rows[:, LOG_WEIGHT], np.nan
            )
        return labels.hstack(pl.DataFrame(figures, nan_to_null=True))

    def final_tally(self) -> Tally:
        tails = np.flatnonzero(self._is_tail)
        blind = int(((self._rows[tails, VISITS] == 0) & ~self._given[tails]).sum())
        return replace(self.tally, unexplored=self.tally.unexplored + blind)

    def points(self) -> pl.DataFrame | None:
        if self._curve is None:
            return None
        if self._curve.truth and not self._rows[self._curve.truth[0], VISITS].any():
            raise OptionError(
                "The reference table has a value for none of the log's rows. Give the true values "
                "of the same problem, with the keys spelled as in the log."
            )
        return self._curve.frame(self._rows[:, VALUE])

    def _grow(self) -> None:
        size, before = len(self._numbering), len(self._rows)
        self._rows, self._listed = grown(self._rows, size), grown(self._listed, size)
        self._given = grown(self._given, size)
        if self._fill:
            self._rows[before:, VALUE] = self._fill

    def _carry_on(self, earlier: ValueTable, codes: Ints) -> None:
        self._grow()
        rows, known = self._rows, ~np.isnan(earlier.value)
        self._listed[codes], self._given[codes] = True, known
        rows[codes[known], VALUE] = earlier.value[known]
        self._largest_given = np.abs(earlier.value[known]).max(initial=0.0)
        if earlier.has("visits"):
            visits = earlier.numbers("visits")
            earlier.refuse("has visits that are no count", ~(np.isfinite(visits) & (visits >= 0)))
            rows[codes, VISITS] = visits
            if earlier.has("unsupported"):
                # A value that was withheld starts afresh, with the large first steps of a new row.
                rows[codes[~known & (earlier.numbers("unsupported") > 0)], VISITS] = 0
        if rows.shape[1] > LOG_WEIGHT and earlier.has(_LOG_WEIGHT):
            rows[codes, EVIDENCE] = divide(1.0, earlier.numbers("ess"))
            rows[codes, LOG_WEIGHT] = np.nan_to_num(earlier.numbers(_LOG_WEIGHT), nan=-np.inf)

    def _require_bounded(self) -> None:
        values: Floats = self._rows[:, VALUE]
        largest, gamma = max(-values.min(), values.max()), self._question.gamma
        horizon = self.tally.steps if self.tally.truncated else self._longest
        horizon = min(horizon, 1 / (1 - gamma)) if gamma < 1 else horizon
        bound = _OVERSHOOT * (self._reward * horizon + self._largest_given)
        if not np.isfinite(largest) or (self._online.bootstraps and largest > bound):
            raise OptionError(
                "The values diverged: updates overshoot where the step size, times the traces or "
                "the importance ratios, is above 1. Lower alpha, lambda or n, or use the method "
                "'batch-td', which has no step size."
            )
