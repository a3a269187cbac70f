"""A record of some training rows, which knows them again in any order and among any others."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.special import bdtrc

from offpolicy.arrays import Floats, Hashes, sum_by
from offpolicy.hashing import stable_hash
from offpolicy.keys import IntIndex

_KEPT = 2048
# The same customer on another day gets the same action with no more than this chance.
_LIKELIEST = 0.55
_BY_CHANCE, _AGREEMENT = 1e-6, 0.7


@dataclass(frozen=True)
class RowRecord:
    """The hashes of features that occur once in a log, and of the action that they got."""

    contexts: Hashes
    actions: Hashes

    @classmethod
    def of(cls, contexts: Hashes, actions: pl.Series, propensity: Floats) -> Self:
        _, first, counts = np.unique(contexts, return_index=True, return_counts=True)
        kept = first[(counts == 1) & (propensity[first] <= _LIKELIEST)][:_KEPT]
        return cls(contexts[kept], stable_hash(actions.gather(kept).to_frame()))

    def matches(self, contexts: Hashes, actions: pl.Series) -> Floats:
        """For each recorded row, how many of these have its features, and its action too."""
        size = len(self.contexts)
        if not size:
            return np.zeros((2, 0))
        places = IntIndex(self.contexts.view(np.int64)).positions(contexts.view(np.int64))
        rows = np.flatnonzero(places >= 0)
        agree = stable_hash(actions.gather(rows).to_frame()) == self.actions[places[rows]]
        return np.stack([sum_by(places[rows], x, size) for x in (None, agree.astype(np.float64))])


def are_same_rows(matches: Floats) -> bool:
    """Whether features that occur once in both logs have the same action beyond chance."""
    once = matches[0] == 1
    rows, agree = int(once.sum()), int(matches[1, once].sum())
    return agree > _AGREEMENT * rows and bdtrc(agree - 1, rows, _LIKELIEST) < _BY_CHANCE
