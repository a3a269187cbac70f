"""The logger as estimated from features, for logs in which nobody recorded propensities."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats
from offpolicy.cache.memo import Reuse
from offpolicy.errors import LogError
from offpolicy.features.encoding import ActionCodes
from offpolicy.features.propensities import PropensityModel, propensity_model
from offpolicy.features.sample import Sample, feature_columns, features_of, units
from offpolicy.logs import Batch, Batches, ColumnSource
from offpolicy.logs.rules.findings import BrokenRulesError, Violation
from offpolicy.policy.available import as_mask, listed_actions, unavailable_actions
from offpolicy.policy.by_row import ByRow, Entries
from offpolicy.policy.kinds import Binding

MOST_ACTIONS = 50
# An action with less than this share of a uniform logger's probability is all but never taken.
_NEGLIGIBLE = 0.02


@dataclass(frozen=True, eq=False)
class FittedLogger(ByRow):
    """μ̂(a | features), by a model that has not seen the row, or its group in `clusters`."""

    model: PropensityModel
    clusters: Sequence[str]

    @classmethod
    def of(cls, binding: Binding, clusters: Sequence[ColumnSource]) -> "FittedLogger":
        logs, logged = binding.logs, binding.logged_actions
        if len(logged) > MOST_ACTIONS:
            raise LogError(
                f"{logs.label} has {len(logged):,} actions, and the logger can be estimated from "
                f"features for at most {MOST_ACTIONS}. Group the actions, or log propensities."
            )
        features, tying = (
            feature_columns(logs),
            [binding.column("unit", source) for source in clusters],
        )
        columns = [*features, *tying, *logs.present("action", "available", "sample_weight")]
        binding.columns += columns
        names = [column.name for column in tying]
        with Batches(logs, columns, binding.executor) as batches:
            work, reuse = partial(_sample, clusters=names), Reuse[Sample]("the logger's sample")
            sample, _ = batches.reduce(work, Sample.merge, "Sampling rows", reuse)
        cells = sample.whole()
        mask = _allowed(cells.rows, logged.keys.to_series())
        model = propensity_model(
            cells, len(cells) < sample.most, len(features), ActionCodes(logged.keys), mask
        )
        return cls(logged, model, names, label="The estimated logger")

    @property
    def negligible(self) -> float:
        return _NEGLIGIBLE / len(self.logged)

    def read(self, batch: Batch) -> Entries | list[Violation]:
        actions = self.logged.keys.to_series()
        taken = self.logged.index.codes(batch.keys("action"))
        own = units(batch, self.clusters), taken, _weights(batch), _allowed(batch.frame, actions)
        return Entries.of_matrix(actions, self.model.predict(features_of(batch), *own))


def _sample(batch: Batch, clusters: Sequence[str]) -> Sample:
    if batch.has("available") and (broken := unavailable_actions(batch)):
        raise BrokenRulesError(broken)
    others = ["action", *["available"] * batch.has("available")]
    return Sample.of_cells(batch, clusters, others, _weights(batch), np.zeros(len(batch)))


def _weights(batch: Batch) -> Floats:
    return batch.numbers("sample_weight") if batch.has("sample_weight") else np.ones(len(batch))


def _allowed(rows: pl.DataFrame, actions: pl.Series) -> Flags:
    if "available" in rows:
        return as_mask(listed_actions(rows["available"]), actions)
    return np.ones((rows.height, len(actions)), dtype=bool)
