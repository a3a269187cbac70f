"""The logger as estimated from features, for logs in which nobody recorded propensities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats
from offpolicy.cache.memo import Reuse
from offpolicy.errors import LogError
from offpolicy.features.encoding import ActionCodes
from offpolicy.features.leaks import refuse_copies
from offpolicy.features.propensities import PropensityModel, propensity_model
from offpolicy.features.sample import Sample, feature_columns, features_of, units, with_feature
from offpolicy.logs import Batch, Batches, ColumnSource
from offpolicy.logs.rules.findings import BrokenRulesError, Violation
from offpolicy.policy.actions import Actions
from offpolicy.policy.available import as_mask, available_in, unavailable_actions
from offpolicy.policy.by_row import ByRow, Entries
from offpolicy.policy.kinds import Binding

MOST_ACTIONS = 50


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
            work = partial(_sample, clusters=names, logged=logged)
            reuse = Reuse[Sample](("the logger's sample", logged))
            sample, _ = batches.reduce(work, Sample.merge, "Sampling rows", reuse)
        cells, is_masked = sample.whole(), logs.has("available")
        refuse_copies(cells, [column.label for column in features])
        inputs = cells.rows[:, : len(features) + is_masked]
        mask, actions = _allowed(inputs, logged, is_masked), ActionCodes(logged.keys)
        model = propensity_model(cells, len(cells) < sample.most, inputs.width, actions, mask)
        return cls(logged, model, names, label="The estimated logger")

    @cached_property
    def support(self) -> ByRow:
        return _Support(self.logged, self)

    def read(self, batch: Batch) -> Entries | list[Violation]:
        batch, taken = _with_mask(batch, self.logged), self.logged.index.codes(batch.keys("action"))
        inputs = features_of(batch)
        mask = _allowed(inputs, self.logged, batch.has("available"))
        chances = self.model.predict(
            inputs, units(batch, self.clusters), taken, _weights(batch), mask
        )
        return Entries.of_matrix(self.logged.keys.to_series(), chances)


@dataclass(frozen=True, eq=False)
class _Support(ByRow):
    logger: FittedLogger

    def read(self, batch: Batch) -> Entries:
        entries = self.logger.entries(batch)
        chances = entries.numbers.reshape(len(batch), -1)
        return replace(
            entries, numbers=(chances * (chances > self.logger.model.negligible)).ravel()
        )


def _sample(batch: Batch, clusters: Sequence[str], logged: Actions) -> Sample:
    if batch.has("available") and (broken := unavailable_actions(batch)):
        raise BrokenRulesError(broken)
    outcomes = _weights(batch), np.zeros(len(batch))
    return Sample.of_cells(_with_mask(batch, logged), clusters, ["action"], *outcomes)


def _with_mask(batch: Batch, logged: Actions) -> Batch:
    """Which actions were available is a feature too, since the logger acted on it."""
    if not batch.has("available"):
        return batch
    mask = as_mask(batch.once(available_in), logged.keys.to_series())
    return with_feature(batch, pl.Series("available", np.ascontiguousarray(mask)))


def _allowed(inputs: pl.DataFrame, logged: Actions, is_masked: bool) -> Flags:
    return inputs[:, -1].to_numpy() if is_masked else np.ones((inputs.height, len(logged)), bool)


def _weights(batch: Batch) -> Floats:
    return batch.numbers("sample_weight") if batch.has("sample_weight") else np.ones(len(batch))
