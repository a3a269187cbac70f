"""Q̂ from features, for rewards that follow their own row: of one-step episodes, or of slots."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Floats
from offpolicy.features.leaks import refuse_copies
from offpolicy.features.rewards import Regression, RewardModel, reward_model
from offpolicy.features.sample import Sample, features_of, units, with_feature
from offpolicy.learners.base import Learner
from offpolicy.logs import Batch, Column
from offpolicy.policy.distribution import expected, is_full
from offpolicy.sums.rows import Metric, Predictor, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, pooled_statistic


@dataclass(frozen=True)
class Reading:
    """How a batch is shown to the model.

    Attributes:
        clusters: The names of the columns whose rows share a fold.
        sees_actions: False for continuous actions, and if the log names none.
        slate: The click model, if a row is a slot of a list. Its position is then a feature.
    """

    clusters: tuple[str, ...]
    sees_actions: bool
    slate: str | None

    def batch(self, rows: Rows) -> Batch:
        batch = rows.source.batch
        return batch.once(_with_position) if self.slate else batch

    def outcomes(self, rows: Rows, metric: Metric) -> tuple[Floats, Floats]:
        """Each row's sample weight, and what is to be predicted of it."""
        each_row = rows.episodes.each_row
        outcome = (
            each_row(rows.returns(metric)) if self.slate == "additive" else rows.rewards(metric)
        )
        return each_row(rows.episodes.counts), outcome


@pooled_statistic
def feature_sample(rows: Rows, metric: Metric, reading: Reading) -> Sample:
    if not (rows.episodes.is_one_step or reading.slate):
        return Sample.none()
    others = ["action"] * reading.sees_actions
    return Sample.of_cells(
        reading.batch(rows), reading.clusters, others, *reading.outcomes(rows, metric)
    )


@dataclass(frozen=True, eq=False)
class OnFeatures(Learner):
    """One cross-fitted model of the reward serves all policies."""

    features: Sequence[Column]
    action: Sequence[Column]
    reading: Reading
    regression: Regression
    _models: dict[Statistic[Any], RewardModel] = field(default_factory=dict)
    reads_batches, width = True, 64
    known_before = "the features were"

    @property
    def columns(self) -> Sequence[Column]:
        return [*self.features, *self.action]

    @property
    def inputs(self) -> Mapping[str, Callable[[Batch], NDArray[Any]]]:
        return {}

    def statistics(self, case: Case) -> list[Statistic[Any]]:
        return [feature_sample(case.metric, self._reading(case))]

    def fit(self, sums: Sums, case: Case) -> Callable[[str], Predictor] | None:
        if not (sample := sums[wanted := self.statistics(case)[0]]).blocks:
            return None
        if wanted not in self._models:
            refuse_copies(sample.whole(), [column.label for column in self.features])
            features = len(self.features) + bool(self.reading.slate)
            self._models[wanted] = reward_model(sample, features, self.regression)
        return lambda policy: _Under(self._models[wanted], self._reading(case), case.metric, policy)

    def accuracy(self, case: Case) -> tuple[int, float] | None:
        model = self._models.get(self.statistics(case)[0])
        return (model.rows, model.explained) if model else None

    def _reading(self, case: Case) -> Reading:
        return self.reading if case.clustered else replace(self.reading, clusters=())


@dataclass(frozen=True, eq=False)
class _Under:
    """The predictor for one policy. If its other actions are unknown, V̂ = Q̂ ignores the action."""

    model: RewardModel
    reading: Reading
    metric: Metric
    policy: str
    size = 0

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        values, q_hat, blind = rows.shared(("q", self.metric), lambda: self._shared(rows))
        target, actions = rows.source.weighting.targets[self.policy], self.model.actions
        if actions is None or not is_full(target):
            return blind, blind
        # About the mean, so that probability which is on no action adds nothing.
        v_hat = expected(rows.source.batch, target, values, actions) + self.model.mean
        follows_logger = np.isnan(v_hat)
        return np.where(follows_logger, blind, q_hat), np.where(follows_logger, blind, v_hat)

    def start_values(self, rows: Rows) -> Floats | None:
        is_known = self.model.actions and is_full(rows.source.weighting.targets[self.policy])
        if not (is_known and rows.episodes.is_one_step):
            return None
        return rows.predictions(self.policy, self.metric)[1]

    def _shared(self, rows: Rows) -> tuple[Floats, Floats, Floats]:
        """Every action's value less the mean, the logged action's value, and the usual one's."""
        model, batch = self.model, self.reading.batch(rows)
        action = (
            model.actions.codes(batch.frame["action"])
            if model.actions
            else np.zeros(len(batch), np.int64)
        )
        weight, outcome = self.reading.outcomes(rows, self.metric)
        values = model.predict(
            features_of(batch), units(batch, self.reading.clusters), action, outcome, weight
        )
        q_hat, blind = values[np.arange(len(batch)), action], values @ model.frequencies
        values -= model.mean
        return values, q_hat, blind


def _with_position(batch: Batch) -> Batch:
    return with_feature(batch, pl.Series("position", batch.steps))
