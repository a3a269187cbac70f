"""The sample that a policy is learned from, and the scores that it is greedy on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Hashes
from offpolicy.errors import LogError
from offpolicy.features.encoding import ActionCodes, Encoding
from offpolicy.features.folds import Examples, chunks, scored
from offpolicy.features.rewards import trees_and_ridge
from offpolicy.features.sample import CONTEXT, UNIT, Cells, Sample, contexts, features_of, units
from offpolicy.features.scorer import Scorer
from offpolicy.hashing import mix, stable_hash
from offpolicy.logs import Batch
from offpolicy.parallel import ordered_map

PROPENSITY = "logger's probability"
MOST_ACTIONS = 2_000
_MOST_ROWS = 500_000
_LEAST_PROPENSITY = 1e-3
_SALT = np.uint64(0x6C6561726E)


@dataclass(frozen=True)
class TrainingSample:
    """Rows with a reward of 0 and with another, sampled apart so that rare rewards are kept.

    `weights` holds the sum of each kind's sample weights in the whole log.
    """

    kinds: tuple[Sample, ...]
    weights: Floats

    @classmethod
    def of(cls, batch: Batch, clusters: Sequence[str], propensity: Floats) -> Self:
        hashes = [pl.Series(CONTEXT, batch.once(contexts)), pl.Series(UNIT, units(batch, clusters))]
        others = [batch.frame[role] for role in ("action", "available") if batch.has(role)]
        rows = features_of(batch).hstack([*others, *hashes, pl.Series(PROPENSITY, propensity)])
        reward, keys = batch.numbers("reward"), mix(batch.hashes ^ _SALT)
        weight = (
            batch.numbers("sample_weight") if batch.has("sample_weight") else np.ones(len(batch))
        )
        kinds = reward == 0, reward != 0
        samples = (
            Sample.of(rows.filter(k), keys[k], weight[k], reward[k], _MOST_ROWS) for k in kinds
        )
        return cls(tuple(samples), np.array([weight[kind].sum() for kind in kinds]))

    def merge(self, other: Self) -> Self:
        kinds = tuple(one.merge(two) for one, two in zip(self.kinds, other.kinds, strict=True))
        return replace(self, kinds=kinds, weights=self.weights + other.weights)

    def whole(self) -> Cells:
        """The rows in an order that their values alone decide. One without a cluster is a unit."""
        kinds = [sample.whole() for sample in self.kinds]
        rows, mean = (
            pl.concat([own.rows for own in kinds]),
            np.concatenate([own.mean for own in kinds]),
        )
        scaled = [
            own.weight * (all_ / (own.weight.sum() or 1))
            for own, all_ in zip(kinds, self.weights, strict=True)
        ]
        weight, context = np.concatenate(scaled), rows[CONTEXT].to_numpy()
        order = np.lexsort(
            (weight, rows[PROPENSITY].to_numpy(), mean, stable_hash(rows.select("action")), context)
        )
        keys: Hashes = mix(order.argsort().astype(np.uint64))
        unit = np.where(rows[UNIT].to_numpy() == context, keys, rows[UNIT].to_numpy())
        ones = np.ones(len(keys))
        return Cells(
            rows.with_columns(pl.Series(UNIT, unit)), keys, ones, weight, mean, 0 * ones
        ).lowest(len(keys))


@dataclass(frozen=True)
class GreedyFit:
    """For each fold, the mean of the trees and the ridge fit, which errs less than either."""

    encoding: Encoding
    actions: ActionCodes
    examples: Examples
    folds: Sequence[Scorer]

    @classmethod
    def of(cls, cells: Cells, features: int, reweighed: bool) -> Self:
        """If `reweighed`, rows count by 1 / propensity, as in a log of uniform choices.

        That costs precision, but removes the bias of what the logger knew and the features lack.
        """
        if (count := cells.rows["action"].n_unique()) > MOST_ACTIONS:
            raise LogError(
                f"The log has {count:,} actions or more, and learn chooses among at most "
                f"{MOST_ACTIONS:,}. Group them, or keep the rows of the likely ones."
            )
        if reweighed:
            cells = replace(
                cells,
                weight=cells.weight
                / np.maximum(cells.rows[PROPENSITY].to_numpy(), _LEAST_PROPENSITY),
            )
        encoding, actions = (
            Encoding.of(cells.rows[:, :features]),
            ActionCodes.of(cells.rows["action"], MOST_ACTIONS),
        )
        examples = Examples.of(cells, encoding, actions)
        fits = examples.cross_fitted(
            lambda rest: trees_and_ridge(examples[rest], encoding, actions.size)
        )
        return cls(encoding, actions, examples, [(trees + ridge) * 0.5 for trees, ridge in fits])

    @property
    def scorer(self) -> Scorer:
        """The mean of the folds', which has seen every row."""
        return sum(self.folds[1:], self.folds[0]) * (1 / len(self.folds))

    def out_of_fold(self) -> Iterator[tuple[slice, Floats]]:
        """Some examples at a time, and their scores by the fit that has not seen them."""
        examples, size = self.examples, self.actions.size
        parts = chunks(len(examples.rows), size)
        scores = ordered_map(
            lambda at: scored(self.folds, examples.rows[at], examples.fold[at], size), parts
        )
        return zip(parts, scores, strict=True)
