"""The work on one batch: from its rows to a summary of the statistics that are wanted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import methodcaller
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Hashes
from offpolicy.audits.cuts import FollowUp
from offpolicy.evaluation.kept import Held, Kept
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.users import Placeholders
from offpolicy.hashing import mix, stable_hash
from offpolicy.inference.sensitivity import PROPENSITY
from offpolicy.keys import KeyIndex
from offpolicy.learners.fates import FATES
from offpolicy.learners.slots import page_rewards
from offpolicy.logs import Batch
from offpolicy.logs.hints import hint
from offpolicy.logs.rules.findings import BrokenRulesError, Findings
from offpolicy.policy.probabilities import Probabilities
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.episodes import Episodes
from offpolicy.sums.rows import SINCE_START, TO_NEXT, Metric, Predictor, Rows
from offpolicy.sums.statistic import Statistic, Summary, buckets_for, segment_codes

# Comparisons need every policy's weight and predictions for every episode at once, and models every
# action's score.
_MOST_WEIGHTS = 1 << 22


@dataclass(frozen=True)
class Work:
    """A pass over the log. It travels to workers.

    Attributes:
        inputs: By name, what makes the arrays that metrics and predictors read.
        clusters: The names of the columns that tie episodes together.
        placeholders: The values of those that tie nothing together.
        follow_up: What weighs the episodes that reach the horizon, if others are cut before it.
        statistics: What is added up.
        width: About how many numbers policies and predictors work with for each row.
        time_discount: γ and its span, if the inputs discount by time.
        keeps_ratios: Whether a later pass needs each step's ratio, and not only the weights.
        held: Where the rows are kept for later passes, as they are summed.
    """

    weighting: Weighting
    gamma: float
    cap: float | None
    horizon: int | None
    inputs: Mapping[str, Callable[[Batch], NDArray[Any]]]
    clusters: Sequence[str]
    placeholders: Placeholders | None = None
    follow_up: FollowUp | None = None
    statistics: Sequence[Statistic[Any]] = ()
    predictors: Mapping[tuple[str, Metric], Predictor] = field(default_factory=dict)
    by_slot: bool = False
    segmented: bool = True
    keeps_propensity: bool = False
    width: int = 1
    time_discount: tuple[float, str] | None = None
    keeps_ratios: bool = False
    held: Held | None = None

    @classmethod
    def of(cls, plan: Plan) -> "Work":
        inputs: dict[str, Callable[[Batch], NDArray[Any]]]
        outcomes = [each.column for m in plan.metrics for each in (m, m.per) if each]
        if plan.options.slate == "additive":
            inputs = {name: partial(page_rewards, name=name) for name in outcomes}
        else:
            inputs = {name: methodcaller("numbers", name) for name in outcomes}
        for learner in plan.learners.values():
            inputs |= learner.inputs
        inputs |= plan.assumption.inputs if plan.assumption else {}
        if timing := plan.timing:
            inputs |= {SINCE_START: timing.since_start, TO_NEXT: timing.to_next}
        options, clusters = plan.options, [column.name for column in plan.clusters]
        wide = [*plan.weighting.everyone, *plan.learners.values()]
        return cls(
            plan.weighting,
            options.step_discount,
            options.clip,
            options.horizon,
            inputs,
            clusters,
            by_slot=options.by_slot,
            segmented=plan.segmented,
            keeps_propensity=plan.estimated,
            time_discount=(timing.gamma, str(timing.elapsed.span)) if timing else None,
            keeps_ratios=plan.assumption is not None,
            width=max((each.width for each in wide), default=1),  # type: ignore[attr-defined]
        )

    @property
    def facts(self) -> object:
        """All that a batch's rows depend on besides the batch, as plain data."""
        unknown = self.placeholders and (self.placeholders.keys, self.placeholders.bits)
        settings = self.gamma, self.cap, self.horizon, self.clusters, self.follow_up, unknown
        return (
            self.weighting.facts,
            list(self.inputs),
            settings,
            self.by_slot,
            self.segmented,
            self.width,
            self.keeps_propensity,
            (self.time_discount, self.keeps_ratios, self.inputs.get(FATES)),
        )

    @property
    def kept_columns(self) -> int:
        """How many numbers a later pass needs for each row."""
        return len(self.inputs) + len(self.weighting.targets) * (1 + self.keeps_ratios)

    def summary(self, batch: Batch) -> Summary:
        if self.held is None or not self.held.accepts(batch):
            return reduce(Summary.merge, map(self._summary, self._parts(batch)))
        summaries, policies = [], list(self.weighting.targets)
        for rows in self._parts(batch):
            rows.keeps = policies
            summaries.append(self._summary(rows))
            self.held.add(rows.source.batch, Kept.of(rows, policies, self.keeps_ratios))
        return reduce(Summary.merge, summaries)

    def kept(self, batch: Batch, policies: Sequence[str]) -> list[Kept]:
        return [Kept.of(rows, policies, self.keeps_ratios) for rows in self._parts(batch)]

    def summary_of_kept(self, parts: list[Kept]) -> Summary:
        rows = (kept.rows(self.cap, self.by_slot) for kept in parts)
        return reduce(Summary.merge, map(self._summary, rows))

    def _summary(self, rows: Rows) -> Summary:
        rows.predictors = self.predictors
        return Summary.of(rows, self.statistics, len(self.weighting.targets))

    def _parts(self, batch: Batch) -> Iterator[Rows]:
        """The batch in parts that fit in memory. Broken rules are counted over all of them."""
        numbers = max(
            1 + max(len(self.weighting.targets), len(self.predictors)),
            self.width * len(batch) // len(batch.starts) * (self.width > 1),
        )
        size, findings = max(1, _MOST_WEIGHTS // numbers), Findings()
        for first in range(0, len(batch.starts), size):
            try:
                rows = self._rows(batch.part(first, first + size))
            except BrokenRulesError as error:
                findings.add(error.violations)
            if not findings.broken:
                yield rows
        if findings.broken:
            raise BrokenRulesError(findings.in_order())

    def _rows(self, batch: Batch) -> Rows:
        batch = batch if self.horizon is None else batch.head(self.horizon)
        probabilities = Probabilities(batch, self.weighting)
        by = (
            batch.firsts(batch.keys("by")) if batch.has("by") and self.segmented else pl.DataFrame()
        )
        segments = KeyIndex.of(by).keys
        segment = segment_codes(by, segments, len(batch.starts))
        weights = (
            batch.first(batch.numbers("sample_weight")) if batch.has("sample_weight") else None
        )
        if self.follow_up:
            followed = self.follow_up.weights(segments, segment, batch.lengths, batch.truncated)
            weights = followed if weights is None else weights * followed
        episodes = Episodes(
            starts=batch.starts,
            size=len(batch),
            gamma=self.gamma,
            buckets=buckets_for(segments.height, batch.longest, len(self.weighting.targets)),
            segment=segment,
            segments=max(1, segments.height),
            unit=self._units(batch),
            clustered=bool(self.clusters),
            sample_weight=weights,
        )
        numbers = {name: make(batch) for name, make in self.inputs.items()}
        numbers |= {PROPENSITY: probabilities.propensity} if self.keeps_propensity else {}
        pairs = [batch.once(index.codes_of).pairs for index in self.weighting.indexes]
        return Rows(
            episodes, segments, numbers, pairs, self.cap, probabilities, by_slot=self.by_slot
        )

    def _units(self, batch: Batch) -> Hashes | None:
        """Each episode's cluster. One whose user is unknown is a cluster of its own."""
        if not self.clusters:
            return batch.hashes if batch.has("episode") else None
        keys = batch.firsts(pl.DataFrame([hint(batch, name).alias(name) for name in self.clusters]))
        is_unknown = keys.to_series().is_null().to_numpy()
        units = stable_hash(keys)
        if self.placeholders:
            is_unknown = is_unknown | self.placeholders.among(units)
        return np.where(is_unknown, mix(batch.hashes), units) if is_unknown.any() else units
