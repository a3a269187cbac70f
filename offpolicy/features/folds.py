"""Cross-fitting: every row is scored by the model that was fitted without its unit's fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Hashes, Ints
from offpolicy.features.encoding import ActionCodes, Encoded, Encoding
from offpolicy.features.sample import UNIT, Cells
from offpolicy.features.scorer import Scores
from offpolicy.hashing import mix
from offpolicy.parallel import ordered_map

Fit = TypeVar("Fit")

FOLDS = 3
_HELD_OUT = 0.15
_NUMBERS_AT_ONCE = 1 << 20


def fold_of(units: Hashes) -> Ints:
    return (mix(units ^ np.uint64(FOLDS)) % np.uint64(FOLDS)).view(np.int64)


@dataclass(frozen=True)
class Examples:
    """Encoded cells. `weight` sums to the rows' number; those that `stops` marks end boosting."""

    rows: Encoded
    action: Ints
    outcome: Floats
    weight: Floats
    fold: Ints
    stops: Flags

    @classmethod
    def of(cls, cells: Cells, encoding: Encoding, actions: ActionCodes | None) -> Self:
        """From cells whose first columns are the features. Without `actions`, all are one."""
        rows, unit = cells.rows, cells.rows[UNIT].to_numpy()
        return cls(
            encoding.encoded(rows[:, : len(encoding.columns)]),
            actions.codes(rows["action"]) if actions else np.zeros(len(cells), np.int64),
            cells.mean,
            cells.weight * (cells.count.sum() / cells.weight.sum()),
            fold_of(unit),
            mix(~unit) / 2.0**64 < _HELD_OUT,
        )

    def __getitem__(self, chosen: Ints) -> "Examples":
        return Examples(*(part[chosen] for part in vars(self).values()))

    def cross_fitted(self, fit: Callable[[Ints], Fit]) -> list[Fit]:
        """For each fold, `fit` of the positions of the other folds' examples."""
        return list(ordered_map(fit, [np.flatnonzero(self.fold != f) for f in range(FOLDS)]))


def scored(models: Sequence[Scores], rows: Encoded, fold: Ints, actions: int) -> Floats:
    """Rows × actions, each row by its fold's model."""
    scores = np.empty((len(rows), actions))
    for own, model in enumerate(models):
        if len(chosen := np.flatnonzero(fold == own)):
            scores[chosen] = model(rows[chosen])
    return scores


def in_chunks(
    encoding: Encoding,
    features: pl.DataFrame,
    actions: int,
    score: Callable[[Encoded, slice], Floats],
) -> Floats:
    """`score` of a few encoded rows at a time, since a design can be far wider than its columns."""
    scores = np.empty((features.height, actions))
    for chunk in chunks(features.height, max(actions, int(encoding.sizes.sum()) // 16)):
        scores[chunk] = score(encoding.encoded(features[chunk]), chunk)
    return scores


def chunks(rows: int, width: int) -> list[slice]:
    size = max(1024, _NUMBERS_AT_ONCE // max(1, width))
    return [slice(start, start + size) for start in range(0, rows, size)]
