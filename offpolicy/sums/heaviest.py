"""The few episodes that carry the most weight."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.logs.columns import ROW
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import pooled_statistic

KEPT_EPISODES = 5
# Sums of the same ratios in another order differ in the last digits, and must still tie.
_DIGITS = 8


@dataclass(frozen=True)
class Heaviest:
    """Keys (a bandit's row numbers), and for each its log-weight, return, length and hash."""

    keys: pl.DataFrame
    facts: Floats
    by_row: bool

    def merge(self, other: Self) -> Self:
        facts = np.concatenate([self.facts, other.facts])
        best = _best(np.round(facts[:, 0], _DIGITS), facts[:, 3])
        keys = pl.concat([self.keys, other.keys], how="vertical_relaxed")
        return replace(self, keys=keys[best], facts=facts[best])

    def moved(self, rows: int) -> Self:
        """The same episodes, if they lay so many rows further on in the log."""
        return replace(self, keys=self.keys + rows) if self.by_row else self


@pooled_statistic
def heaviest(rows: Rows, policy: str, metric: Metric) -> Heaviest:
    batch, episodes = rows.source.batch, rows.episodes
    last, by_row = rows.episode_weights(policy), not batch.has("episode")
    # The least of five blocks' maxima is a floor, and is far quicker to find than the top five.
    blocks = np.array_split(last.values, min(KEPT_EPISODES, len(last.values)))
    floor = min(block.max() for block in blocks)
    slack = 10.0**-_DIGITS * (1 if last.are_logarithms else floor)
    near = np.flatnonzero(last.values >= floor - slack)
    final = last.picked(lambda values: values[near]).logarithms
    rank = np.round(final, _DIGITS)
    is_top = rank >= np.sort(rank)[max(0, len(rank) - KEPT_EPISODES)]
    chosen, final, rank = near[is_top], final[is_top], rank[is_top]
    ties = (chosen * 0 if by_row else batch.hashes[chosen] >> np.uint64(11)).astype(float)
    best = _best(rank, ties)
    chosen = chosen[best]
    keys = batch.frame.select(ROW) if by_row else batch.keys("episode")
    facts = [final[best], rows.returns(metric)[chosen], episodes.lengths[chosen], ties[best]]
    return Heaviest(keys[batch.starts[chosen]], np.column_stack(facts), by_row)


def _best(rank: Floats, ties: Floats) -> np.ndarray:
    return np.lexsort((ties, -rank))[:KEPT_EPISODES]
