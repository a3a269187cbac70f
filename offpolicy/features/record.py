"""Hashes of some training rows, to recognise them later in any order and among other rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.special import bdtrc

from offpolicy.arrays import Floats, Hashes
from offpolicy.hashing import mix, stable_hash
from offpolicy.keys import IntIndex

_KEPT = 2048
# The same customer on another day gets the same action with no more than this chance.
_LIKELIEST = 0.55
_BY_CHANCE, _AGREEMENT = 1e-6, 0.7


@dataclass(frozen=True)
class RowRecord:
    """The hashes of features that occur once in a log, and of the action that they got.

    `total` adds up a hash of every row's features and action, for logs in which all repeat.
    """

    contexts: Hashes
    actions: Hashes
    total: Hashes

    @classmethod
    def of(cls, contexts: Hashes, actions: pl.Series, propensity: Floats) -> Self:
        _, first, counts = np.unique(contexts, return_index=True, return_counts=True)
        kept = first[(counts == 1) & (propensity[first] <= _LIKELIEST)][:_KEPT]
        taken = stable_hash(actions.to_frame())
        return cls(contexts[kept], taken[kept], _digits(contexts, taken).sum(keepdims=True))

    def matches(self, contexts: Hashes, actions: pl.Series) -> tuple[Floats, Floats]:
        """For each recorded row, how many of these have its features, and its action too; and
        their `total`.
        """
        size, taken = len(self.contexts), stable_hash(actions.to_frame())
        places = IntIndex(self.contexts.view(np.int64)).positions(contexts.view(np.int64))
        rows = np.flatnonzero(places >= 0)
        agree = (taken[rows] == self.actions[places[rows]]).astype(np.float64)
        counts = np.stack(
            [np.bincount(places[rows], x, size) for x in (None, agree)], dtype=np.float64
        )
        return counts, _digits(contexts, taken).sum(keepdims=True).astype(np.float64)

    def is_among(self, counts: Floats, total: Floats) -> bool:
        """Whether the log is the same, or features that occur once in both have the same action."""
        once = counts[0] == 1
        rows, agree = int(once.sum()), int(counts[1, once].sum())
        is_shared = agree > _AGREEMENT * rows and bdtrc(agree - 1, rows, _LIKELIEST) < _BY_CHANCE
        return bool(is_shared or (self.total == total).any())


def _digits(contexts: Hashes, actions: Hashes) -> Hashes:
    """Few enough bits that floats add them exactly."""
    return mix(contexts + actions) >> np.uint64(36)
