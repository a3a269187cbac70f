"""Q̂ from features for episodes of several steps: linear fitted Q evaluation, cross-fitted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Ints
from offpolicy.errors import OptionError
from offpolicy.features.encoding import ActionCodes, Encoded, Encoding
from offpolicy.features.folds import FOLDS, chunks, fold_of
from offpolicy.features.rewards import trees_and_ridge
from offpolicy.features.sample import features_of
from offpolicy.learners.base import Learner
from offpolicy.learners.bases import BentBasis
from offpolicy.learners.episode_sample import EpisodeSample, choices_of, ratios_of
from offpolicy.learners.fates import FATES, WEIGHTS, step_inputs
from offpolicy.learners.fitted_q import MOST_BACKUPS
from offpolicy.learners.linear_q import Experience, LinearModel, bent_basis, return_bounds
from offpolicy.learners.on_features import OnFeatures
from offpolicy.logs import Batch, Column
from offpolicy.parallel import ordered_map
from offpolicy.policy.distribution import expected, is_full
from offpolicy.sums.rows import TO_NEXT, Metric, Predictor, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, pooled_statistic


@dataclass(frozen=True, eq=False)
class Coding:
    """The actions that get coefficients of their own, or None to fit V̂ alone."""

    actions: ActionCodes | None


@pooled_statistic
def episode_sample(rows: Rows, metric: Metric, coding: Coding) -> EpisodeSample:
    episodes, targets = rows.episodes, rows.source.weighting.targets
    assert episodes.unit is not None
    names = {"reward": metric.column, "fate": FATES, "weight": WEIGHTS, TO_NEXT: TO_NEXT}
    numbers = {own: rows.numbers[name] for own, name in names.items() if name in rows.numbers}
    numbers["unit"] = episodes.each_row(episodes.unit)
    numbers["return"] = episodes.each_row(rows.returns(metric))
    for name in targets:
        numbers[ratios_of(name)] = rows.ratios(name)
    full = {name: target for name, target in targets.items() if is_full(target)}
    labels = rows.segments[episodes.segment] if rows.segments.width else pl.DataFrame()
    return EpisodeSample.of(rows.source.batch, numbers, labels, full, coding.actions)


@dataclass(frozen=True, eq=False)
class OnEpisodes(Learner):
    """Only reading a log tells how long its episodes are, so it hands those of one step on."""

    one_step: OnFeatures
    coding: Coding
    has_weights: bool
    reads_batches, may_diverge = True, True
    width, known_before = OnFeatures.width, OnFeatures.known_before

    @property
    def columns(self) -> Sequence[Column]:
        return self.one_step.columns

    @property
    def inputs(self) -> Mapping[str, Callable[[Batch], NDArray[Any]]]:
        return step_inputs(self.has_weights)

    def statistics(self, case: Case) -> list[Statistic[Any]]:
        several = [] if case.one_step else [episode_sample(case.metric, self.coding)]
        return self.one_step.statistics(case) + several

    def fit(self, sums: Sums, case: Case) -> Callable[[str], Predictor] | None:
        if case.one_step:
            return self.one_step.fit(sums, case)
        if self.one_step.regression is not trees_and_ridge:
            raise OptionError(
                "reward_model predicts the reward of one step, and these episodes have several. "
                "Leave it out, or give your own predictions of the return with q_hat= and v_hat=."
            )
        sample = sums[episode_sample(case.metric, self.coding)]
        if len(set(fold_of(sample.numbers["unit"]).tolist())) < 2:
            return None
        fit = _CrossFit(sample, sums.horizon, case.gamma)
        return lambda policy: fit.under(policy, case.metric, self.coding.actions)

    def accuracy(self, case: Case) -> tuple[int, float] | None:
        return self.one_step.accuracy(case) if case.one_step else None


class _CrossFit:
    """For each fold, the other folds' episodes and the trees that they give."""

    def __init__(self, sample: EpisodeSample, horizon: int, gamma: float) -> None:
        self._horizon, self._gamma, self._encoding = horizon, gamma, Encoding.of(sample.features)
        fold = fold_of(sample.first(sample.numbers["unit"]))
        self._folds = list(
            ordered_map(self._prepared, [sample.only(fold != f) for f in range(FOLDS)])
        )
        self._bounds = return_bounds(sample.numbers["reward"], gamma, horizon)

    def _prepared(self, sample: EpisodeSample) -> tuple[EpisodeSample, Encoded, BentBasis]:
        rows = self._encoding.encoded(sample.features)
        return sample, rows, bent_basis(sample, self._encoding, rows)

    def under(self, policy: str, metric: Metric, actions: ActionCodes | None) -> "_Under":
        tables = []
        for sample, rows, basis in self._folds:
            experience = Experience.of(sample, policy, self._gamma, self._horizon - 1)
            model = LinearModel(basis(rows), experience)
            tables.append(model.by_steps_left(min(self._horizon, MOST_BACKUPS)))
        bases = [basis for _, _, basis in self._folds]
        actions = actions if choices_of(policy) in sample.numbers else None
        return _Under(policy, metric, self._encoding, actions, bases, tables, self._bounds)


@dataclass(frozen=True, eq=False)
class _Under:
    """The predictor for one policy. Without `actions`, Q̂ = V̂.

    Attributes:
        tables: By fold, θ by the steps that remain. `bounds` are by those too, up to the horizon.
    """

    policy: str
    metric: Metric
    encoding: Encoding
    actions: ActionCodes | None
    bases: Sequence[BentBasis]
    tables: Sequence[Floats]
    bounds: Floats

    @property
    def size(self) -> int:
        return sum(table.size for table in self.tables)

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        batch, values = rows.source.batch, self._values(rows)
        if self.actions is None:
            return values[:, 0], values[:, 0]
        q_hat = values[np.arange(len(batch)), self.actions.codes(batch.frame["action"])]
        # About the mean, which is then the value of an action that the log lacks.
        mean = values.mean(axis=1)
        apart = np.column_stack([values - mean[:, None], np.zeros(len(mean))])
        v_hat = mean + expected(
            batch, rows.source.weighting.targets[self.policy], apart, self.actions
        )
        return q_hat, np.where(np.isnan(v_hat), q_hat, v_hat)

    def start_values(self, rows: Rows) -> Floats | None:
        if len(self.bounds) > MOST_BACKUPS:
            return None
        return rows.episodes.first(rows.predictions(self.policy, self.metric)[1])

    def _values(self, rows: Rows) -> Floats:
        """Rows × actions, each by the fit that has not seen its episode."""
        episodes, features = rows.episodes, features_of(rows.source.batch)
        assert episodes.unit is not None
        fold, left = (
            episodes.each_row(fold_of(episodes.unit)),
            len(self.bounds) - 1 - episodes.steps,
        )
        values = np.empty((len(fold), self.tables[0].shape[1]))
        for own, (basis, table) in enumerate(zip(self.bases, self.tables, strict=True)):
            chosen = np.flatnonzero(fold == own)
            for chunk in chunks(len(chosen), max(basis.size, len(basis.axes))):
                at = chosen[chunk]
                phi = basis(self.encoding.encoded(features[at]))
                values[at] = by_level(phi, table, np.minimum(left[at], len(table) - 1))
        return np.clip(values, self.bounds[left, :1], self.bounds[left, 1:])


def by_level(phi: Floats, table: Floats, level: Ints) -> Floats:
    """Each row's φ times the coefficients of its own level, for every action."""
    values, order = np.empty((len(phi), table.shape[1])), np.argsort(level, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(level[order])) + 1):
        values[rows] = phi[rows] @ table[level[rows[0]]].T
    return values
