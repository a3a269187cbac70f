"""The few episodes that carry the most weight."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.estimators.episodes import Episodes
from offpolicy.logs import Batch
from offpolicy.logs.columns import ROW

KEPT_EPISODES = 5
# Sums of the same ratios in another order differ in the last digits, and must still tie.
_DIGITS = 8


@dataclass(frozen=True)
class Heaviest:
    """Keys (a bandit's row numbers), and for each its log-weight, return, length and hash."""

    keys: pl.DataFrame
    facts: Floats

    @classmethod
    def of(cls, batch: Batch, episodes: Episodes, log_weights: Floats) -> Self:
        final = episodes.last(episodes.counted(log_weights))
        rank = np.round(final, _DIGITS)
        place = max(0, len(rank) - KEPT_EPISODES)
        # Sorting is quicker than selecting when most weights tie, as tables make them.
        chosen = np.flatnonzero(rank >= np.sort(rank)[place])
        ties = (
            batch.hashes[chosen] >> np.uint64(11) if batch.has("episode") else chosen * 0
        ).astype(float)
        best = _best(rank[chosen], ties)
        chosen = chosen[best]
        keys = batch.keys("episode") if batch.has("episode") else batch.frame.select(ROW)
        facts = [final[chosen], episodes.returns[chosen], episodes.lengths[chosen], ties[best]]
        return cls(keys[batch.starts[chosen]], np.column_stack(facts))

    def merge(self, other: Self) -> Self:
        facts = np.concatenate([self.facts, other.facts])
        best = _best(np.round(facts[:, 0], _DIGITS), facts[:, 3])
        return type(self)(
            pl.concat([self.keys, other.keys], how="vertical_relaxed")[best], facts[best]
        )


def _best(rank: Floats, ties: Floats) -> np.ndarray:
    return np.lexsort((ties, -rank))[:KEPT_EPISODES]
