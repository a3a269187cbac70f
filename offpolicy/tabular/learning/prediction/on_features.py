"""`values` on feature states: the fixed point of batch TD(0) with a linear Q."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.errors import LogError, ModelError, counted
from offpolicy.features.encoding import Encoding
from offpolicy.features.folds import in_chunks
from offpolicy.features.sample import feature_columns
from offpolicy.files.tables import TableSource
from offpolicy.learners.bases import BentBasis
from offpolicy.learners.linear_q import Experience, LinearModel, Regression, bent_basis
from offpolicy.learners.sampled_log import SampledLog
from offpolicy.logs import ColumnSource, Logs
from offpolicy.policy.distribution import is_full
from offpolicy.policy.learned import feature_rows
from offpolicy.tabular.learning.prediction.question import TARGET, Question
from offpolicy.tabular.learning.prediction.result import Values
from offpolicy.tabular.learning.wording import basis
from offpolicy.tabular.options import require_distinct

_DOUBLINGS = 20
_UNBOUNDED = (
    "The fitted values grow without bound: under the fit, episodes never end. Give a lower gamma."
)
_NO_BOUNDS = "The values have no bounds, and may be off where the log has few rows."


@dataclass(frozen=True, repr=False)
class FeatureValues(Values):
    """`values` has the rows that it was fitted on. With of='action', each has its logged action."""

    _fit: "_Fit"

    def predict(self, rows: TableSource) -> pl.DataFrame:
        """For any rows with the features: `value`, or with of='action' a column for each action."""
        return self._fit.of(rows)

    def summary(self) -> str:
        whose = "the given policy" if self.off_policy else "the logged policy"
        answer = (
            f"Values at {counted(self.values.height, 'logged row')} under {whose}, "
            f"{basis('a fitted Q on features', self.episodes, self.steps, self.gamma)}."
        )
        return "\n".join([answer, *self.notes])


@dataclass(frozen=True)
class _Fit:
    """`coefficients` has a row for each of the `labels`."""

    features: Sequence[ColumnSource]
    encoding: Encoding
    basis: BentBasis
    coefficients: Floats
    labels: pl.Series

    def of(self, rows: TableSource) -> pl.DataFrame:
        features = feature_rows(rows, self.features, self.encoding)
        values = in_chunks(
            self.encoding,
            features,
            len(self.labels),
            lambda x, _: self.basis(x) @ self.coefficients.T,
        )
        return pl.DataFrame(values, list(map(str, self.labels)), orient="row")


def feature_values(logs: Logs, question: Question) -> FeatureValues:
    columns, targets = feature_columns(logs), question.weighting.targets.values()
    names = [column.label for column in columns] + (
        logs.labels("action") if question.actions else []
    )
    require_distinct([*names, "value"], LogError)
    log = SampledLog.of(logs, question.weighting, question.actions or any(map(is_full, targets)))
    sample, encoding = log.sample, Encoding.of(log.sample.features)
    bent = bent_basis(sample, encoding, rows := encoding.encoded(sample.features))
    phi, experience = bent(rows), Experience.of(sample, TARGET, question.gamma, -1)
    outcome = experience.value_of(phi, _fixed_point(LinearModel(phi, experience)))
    # V and Q are fitted once more, so that either is a function of the features alone.
    logged, keys = Experience.of(sample, "", question.gamma, -1), sample.features
    action, labels, weight = logged.action, pl.Series(["value"]), logged.weight
    if question.actions:
        assert log.actions
        action, labels = sample.numbers["action"], log.actions.keys.to_series()
        outcome = logged.reward + logged.discount * np.roll(outcome, -1)
        keys, weight = keys.hstack([labels.gather(action)]), logged.pooled_weight
    coefficients = Regression(phi, action, len(labels), weight)(outcome)
    value = (phi @ coefficients.T)[np.arange(len(phi)), action]
    table = pl.DataFrame([*map(pl.Series.alias, keys, names), pl.Series("value", value)])
    fit = _Fit([column.source for column in columns], encoding, bent, coefficients, labels)
    return FeatureValues(
        values=table,
        curve=None,
        method="batch-td",
        of="action" if question.actions else "state",
        gamma=question.gamma,
        off_policy=bool(targets),
        episodes=log.episodes,
        steps=log.steps,
        truncated=log.truncated,
        dropped_returns=0,
        notes=(*log.notes, _NO_BOUNDS),
        _fit=fit,
    )


def _fixed_point(model: LinearModel) -> Floats:
    """θ = Σ Bᵏ θᵣ, summed by doubling. It must have settled within about a million steps."""
    total, power = model.reward.ravel(), model.backup
    for _ in range(_DOUBLINGS):
        total = total + (step := power @ total)
        if not np.abs(power).max() < 1e6:
            break
        if np.abs(step).max() <= 1e-9 * np.abs(total).max():
            found: Floats = total.reshape(model.reward.shape)
            return found
        power = power @ power
    raise ModelError(_UNBOUNDED)
