"""The sample of logged transitions that a tabular Q̂ is fitted on, in folds of whole units."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Hashes, Ints
from offpolicy.estimators.episodes import Episodes

FOLDS = 5
MOST_STEPS = 1 << 20
"""Q̂ only removes variance, so a larger log is sampled by episode, down to between half and all
of this many steps, or up to four times as many for a large table."""
_STEPS_PER_PAIR = 128


@dataclass(frozen=True)
class TransitionBlock:
    """By row: fold · pairs + pair, the next state or else −(the episode's length), the reward."""

    cell: NDArray[Any]
    following: NDArray[Any]
    reward: Floats


@dataclass(frozen=True)
class Transitions:
    blocks: tuple[TransitionBlock, ...]

    @classmethod
    def of(
        cls, episodes: Episodes, hashes: Hashes, states: Ints, pairs: Ints, size: int, halvings: int
    ) -> Self:
        """The rows of one episode in 2^`halvings`, chosen by its hash; `size` counts the pairs."""
        rows: Ints | slice = slice(None)
        kept = (hashes >> np.uint64(10)) % np.uint64(1 << halvings) == 0
        if halvings:
            rows = np.flatnonzero(episodes.each_row(kept))
        lengths = episodes.lengths[kept]
        following = np.roll(states[rows], -1).astype(np.int32)
        following[lengths.cumsum() - 1] = -lengths
        cell = np.repeat(folds(episodes)[kept] * size, lengths) + pairs[rows]
        return cls((TransitionBlock(cell.astype(np.int32), following, episodes.reward[rows]),))

    def merge(self, other: Self) -> Self:
        return replace(self, blocks=self.blocks + other.blocks)

    def whole(self) -> TransitionBlock:
        return TransitionBlock(
            np.concatenate([block.cell for block in self.blocks], dtype=np.int64),
            np.concatenate([block.following for block in self.blocks]),
            np.concatenate([block.reward for block in self.blocks]),
        )


def halvings_for(steps: int, pairs: int) -> int:
    """How often a log of this many steps is halved to give the sample."""
    most = min(max(MOST_STEPS, _STEPS_PER_PAIR * pairs), 4 * MOST_STEPS)
    return ((steps - 1) // most).bit_length()


def folds(episodes: Episodes) -> Ints:
    """Each episode's fold, from other bits of its unit's hash than those of bucket and sample."""
    assert episodes.unit is not None
    return (episodes.unit >> np.uint64(40)).view(np.int64) % FOLDS
