"""The logged moves from each cell to each state, as a sparse table that merges."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Ints, run_starts
from offpolicy.errors import OptionError
from offpolicy.markov.steps import Cells

MOST_CELLS, MOST_MOVES = 1 << 21, 1 << 25
_ROWS_THAT_WAIT = 1 << 22


def require_room(segments: int, cells: Cells) -> None:
    if segments * cells.size > MOST_CELLS:
        raise OptionError(
            f"A Markov model of at least {segments:,} segments × {cells.size:,} states or pairs is "
            f"past the limit of {MOST_CELLS:,}. Use fewer segments, or a coarser state."
        )


@dataclass(frozen=True)
class Moves:
    """Blocks of keys, (segment · cells + cell) · states + next state, with weights or all ones.

    They are combined only when that is quick or halves them, to keep merging linear.
    """

    cells: Cells
    segments: int
    blocks: tuple[tuple[NDArray[Any], Floats | None], ...]

    def merge(self, other: Self) -> Self:
        return replace(self, blocks=self.blocks + other.blocks).tidied()

    def placed(self, positions: Ints, segments: int, buckets: int) -> Self:
        require_room(segments, self.cells)
        width = self.cells.size * self.cells.states
        blocks = tuple((positions[k // width] * width + k % width, w) for k, w in self.blocks)
        return replace(self, segments=segments, blocks=blocks)

    def tidied(self) -> Self:
        held = sum(len(keys) for keys, _ in self.blocks)
        is_many = held >= 2 * max(len(self.blocks[0][0]), _ROWS_THAT_WAIT)
        return replace(self, blocks=(self.whole(),)) if is_many or held > 4 * self._space else self

    def whole(self) -> tuple[Ints, Floats]:
        """The distinct keys in order, and the sum of each one's weights."""
        keys = np.concatenate([keys for keys, _ in self.blocks], dtype=np.int64)
        weights = None
        if any(own is not None for _, own in self.blocks):
            weights = np.concatenate([np.ones(len(k)) if w is None else w for k, w in self.blocks])
        if self._space <= 2 * len(keys):
            table = np.bincount(keys, weights, self._space)
            keys = np.flatnonzero(table != 0)
            totals = table[keys]
        elif weights is None:
            keys.sort()
            starts = run_starts(keys)
            keys, totals = keys[starts], np.diff(starts, append=len(keys))
        else:
            order = np.argsort(keys)
            starts = run_starts(keys[order])
            keys, totals = keys[order[starts]], np.add.reduceat(weights[order], starts)
        if len(keys) > MOST_MOVES:
            raise OptionError(
                f"The log has more than {MOST_MOVES:,} different moves between states, which is "
                "the limit of a Markov model. Use a coarser state."
            )
        return keys, totals.astype(np.float64, copy=False)

    @property
    def _space(self) -> int:
        return self.segments * self.cells.size * self.cells.states
