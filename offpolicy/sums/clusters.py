"""The terms of ratios summed by cluster, since a cluster's episodes may lie in any batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from offpolicy.arrays import Floats, Hashes, Ints, run_starts
from offpolicy.sums.ratios import Ratios, Term
from offpolicy.sums.totals import rescaling, scattered

_HASH_BITS = 44
_MOST_BITS_KEPT = 20
"""Past about a million clusters, several are pooled into one unit, which is still independent."""
_MOST_CELL_BITS = 25
"""With over 16 ratios the pooling starts sooner, so that memory does not grow with them."""


@dataclass(frozen=True)
class ClusterBlock:
    """Sums by unit, whose key is its segment followed by bits of its cluster's hash.

    `values` is by unit and `shifts` by segment; their columns are every a and then every b.
    """

    keys: Ints
    values: Floats
    shifts: Floats


@dataclass(frozen=True)
class ClusterSums:
    """Blocks of sums, which are combined only when that halves them, to keep merging linear."""

    blocks: tuple[ClusterBlock, ...]
    bits: int = _HASH_BITS

    @classmethod
    def of(cls, terms: Sequence[Term], segment: Ints, cluster: Hashes) -> Self:
        keys = segment << _HASH_BITS | unit_keys(cluster)
        values = np.stack([*(term.a for term in terms), *(term.b for term in terms)], axis=1)
        shifts = np.stack([*(t.a_shift for t in terms), *(t.b_shift for t in terms)], axis=1)
        return cls((ClusterBlock(keys, values, shifts),))._combined()

    def merge(self, other: Self) -> Self:
        both = replace(self, blocks=self.blocks + other.blocks, bits=min(self.bits, other.bits))
        waiting = sum(len(block.keys) for block in both.blocks[1:])
        return both._combined() if waiting >= len(both.blocks[0].keys) else both

    def placed(self, positions: Ints, segments: int, buckets: int) -> Self:
        blocks = tuple(
            ClusterBlock(
                positions[block.keys >> _HASH_BITS] << _HASH_BITS | block.keys % (1 << _HASH_BITS),
                block.values,
                scattered(block.shifts, positions, segments, -np.inf),
            )
            for block in self.blocks
        )
        return replace(self, blocks=blocks)

    def denominators(self) -> tuple[Ints, Floats]:
        """For each unit of each segment, its key without the segment, and every Σb in full."""
        (block,) = self._combined().blocks
        size, scales = block.values.shape[1] // 2, np.exp(np.minimum(block.shifts, 500.0))
        return block.keys % (1 << _HASH_BITS), (block.values * scales[block.keys >> _HASH_BITS])[
            :, size:
        ]

    @cached_property
    def ratios(self) -> Ratios:
        (block,) = self._combined().blocks
        values, shifts, size = block.values.T, block.shifts.T, block.values.shape[1] // 2
        terms = [
            Term(values[k], values[size + k], shifts[k], shifts[size + k]) for k in range(size)
        ]
        return Ratios.of(terms, block.keys >> _HASH_BITS, len(block.shifts))

    def _combined(self) -> Self:
        shifts = np.max([block.shifts for block in self.blocks], axis=0)
        most = min(_MOST_BITS_KEPT, _MOST_CELL_BITS - (shifts.shape[1] - 1).bit_length())
        pooled_bits = most - (len(shifts) - 1).bit_length()
        bits = self.bits if self.bits == _HASH_BITS else pooled_bits
        keys = np.concatenate([block.keys for block in self.blocks]) & -1 << _HASH_BITS - bits
        values = np.concatenate(
            [b.values * rescaling(b.shifts, shifts)[b.keys >> _HASH_BITS] for b in self.blocks]
        )
        order = np.argsort(keys, kind="stable")
        starts = run_starts(keys[order])
        block = ClusterBlock(keys[order[starts]], np.add.reduceat(values[order], starts), shifts)
        if len(starts) > 1 << most:
            return replace(self, blocks=(block,), bits=pooled_bits)._combined()
        return replace(self, blocks=(block,), bits=bits)


def unit_keys(cluster: Hashes, bits: int = _HASH_BITS) -> Ints:
    """The leading bits of each cluster's hash."""
    return (cluster >> np.uint64(64 - _HASH_BITS)).view(np.int64) & -1 << _HASH_BITS - bits


UnitSums: TypeAlias = Ratios | ClusterSums
"""Sums that give `ratios` over independent units, once a log's are all merged."""
