"""The sample of logged transitions that a tabular Q̂ is fitted on, in folds of whole units."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Ints
from offpolicy.sums.episodes import Episodes
from offpolicy.sums.rows import TO_NEXT, Metric, Rows
from offpolicy.sums.statistic import pooled_statistic

FOLDS = 5
MOST_STEPS = 1 << 20
"""Q̂ only removes variance, so a larger log is sampled by episode, down to between half and all
of this many steps, or up to four times as many for a large table."""
_STEPS_PER_PAIR = 128


@dataclass(frozen=True)
class TransitionBlock:
    """By row: fold · pairs + pair, the next state or else −(the episode's length), the reward.

    `weight` holds the sample weights, unless all are 1, and `discount` each move's, if by time.
    """

    cell: NDArray[Any]
    following: NDArray[Any]
    reward: Floats
    weight: Floats | None
    discount: Floats | None


@dataclass(frozen=True)
class Transitions:
    blocks: tuple[TransitionBlock, ...]

    def merge(self, other: Self) -> Self:
        return replace(self, blocks=self.blocks + other.blocks)

    def whole(self) -> TransitionBlock:
        weights = [block.weight for block in self.blocks if block.weight is not None]
        discounts = [block.discount for block in self.blocks if block.discount is not None]
        return TransitionBlock(
            np.concatenate([block.cell for block in self.blocks], dtype=np.int64),
            np.concatenate([block.following for block in self.blocks]),
            np.concatenate([block.reward for block in self.blocks]),
            np.concatenate(weights) if weights else None,
            np.concatenate(discounts) if discounts else None,
        )


@pooled_statistic
def transitions(rows: Rows, place: int, metric: Metric, halvings: int) -> Transitions:
    """The rows of one episode in 2^`halvings`, chosen by its hash, in the pairs of an index."""
    episodes, batch, index = rows.episodes, rows.source.batch, rows.source.weighting.indexes[place]
    kept = (batch.hashes >> np.uint64(10)) % np.uint64(1 << halvings) == 0
    chosen = np.flatnonzero(episodes.each_row(kept)) if halvings else slice(None)
    lengths, codes = episodes.lengths[kept], batch.once(index.codes_of)
    following = np.roll(codes.states[chosen], -1).astype(np.int32)
    following[lengths.cumsum() - 1] = -lengths
    cell = np.repeat(folds(episodes)[kept] * len(index), lengths) + codes.pairs[chosen]
    reward, weight = rows.numbers[metric.column][chosen], episodes.sample_weight
    weight = None if weight is None else np.repeat(weight[kept], lengths)
    discount = rows.numbers[TO_NEXT][chosen] if TO_NEXT in rows.numbers else None
    block = TransitionBlock(cell.astype(np.int32), following, reward, weight, discount)
    return Transitions((block,))


def halvings_for(steps: int, pairs: int) -> int:
    """How often a log of this many steps is halved to give the sample."""
    most = min(max(MOST_STEPS, _STEPS_PER_PAIR * pairs), 4 * MOST_STEPS)
    return (max(0, steps - 1) // most).bit_length()


def folds(episodes: Episodes) -> Ints:
    """Each episode's fold, from other bits of its unit's hash than those of bucket and sample."""
    assert episodes.unit is not None
    return (episodes.unit >> np.uint64(40)).view(np.int64) % FOLDS
