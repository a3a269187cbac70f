"""Where a log can be cut between episodes, and which episodes are scattered over the cuts."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import IO

import numpy as np

from offpolicy.arrays import Hashes, Ints, run_starts
from offpolicy.files.tables import FilePath
from offpolicy.hashing import stable_hash
from offpolicy.keys import MISSING, IntIndex
from offpolicy.logs.batch import key_starts, take
from offpolicy.logs.reader import Piece

_RANGES = 1024
_RANGE_FLOORS = np.arange(_RANGES, dtype=np.uint64) * np.uint64(2**64 // _RANGES)
_HASHES_IN_MEMORY = 8_000_000
_HASHES_PER_ROUND = 2_000_000


@dataclass(frozen=True)
class Outline:
    """The episodes of a piece, by their hashes.

    Attributes:
        episodes: The distinct hashes, sorted.
        head: The first row's episode.
        head_rows: How many rows that episode has at the start, or 0 if it has more further on.
        tail: The last row's episode.
    """

    episodes: Hashes
    head: int
    head_rows: int
    tail: int


@dataclass(frozen=True)
class Layout:
    """Row numbers at which to cut, and for each range its episodes that others hold too.

    `scattered` is None when so many are that every row is best repartitioned.
    """

    cuts: list[int]
    scattered: list[Hashes] | None


def outline(piece: Piece, episode: Sequence[str]) -> Outline:
    keys = piece.read(episode)
    starts = key_starts(keys)
    runs = stable_hash(keys if len(starts) == keys.height else take(keys, starts))
    ordered = np.sort(runs)
    head_rows = int(starts[1]) if len(starts) > 1 else keys.height
    is_one_run = np.count_nonzero(runs == runs[0]) == 1
    return Outline(
        ordered[run_starts(ordered)], int(runs[0]), head_rows * is_one_run, int(runs[-1])
    )


def find_layout(
    cuts: Sequence[int], outlines: Iterable[Outline], scratch: FilePath | None
) -> Layout:
    """Moves each cut past the episode that it would split, then looks for episodes seen twice.

    Two episodes with one hash count as scattered, which costs time and changes no result.
    """
    moved: list[int] = []
    tail, folder = None, None if scratch is None else str(scratch)
    with tempfile.SpooledTemporaryFile(8 * _HASHES_IN_MEMORY, dir=folder) as file:
        store = _HashStore(file)
        for start, piece in zip(cuts[:-1], outlines, strict=True):
            episodes = piece.episodes
            if piece.head == tail and piece.head_rows:
                start += piece.head_rows
                episodes = episodes[episodes != piece.head]
            if len(episodes):
                moved.append(start)
                store.append(episodes)
            tail = piece.tail
        return Layout([*moved, cuts[-1]], _scattered(store))


class _HashStore:
    """Sorted arrays of hashes in one file, to be read back a range of values at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets: list[Ints] = []
        self.size = 0

    def append(self, hashes: Hashes) -> None:
        self._offsets.append(self.size + np.append(hashes.searchsorted(_RANGE_FLOORS), len(hashes)))
        self._file.write(hashes.data)
        self.size += len(hashes)

    def read(self, first_range: int, stop_range: int) -> list[Hashes]:
        arrays = []
        for offsets in self._offsets:
            start, stop = int(offsets[first_range]), int(offsets[stop_range])
            self._file.seek(8 * start)
            arrays.append(np.frombuffer(self._file.read(8 * (stop - start)), dtype=np.uint64))
        return arrays


def _scattered(store: _HashStore) -> list[Hashes] | None:
    # The small first round is a fair sample, and settles the matter for a shuffled log.
    width = max(1, _RANGES * _HASHES_PER_ROUND // store.size)
    edges = [0, *range(min(width, _RANGES // 32), _RANGES, width), _RANGES]
    found: list[list[Hashes]] = []
    seen = repeated = 0
    for first, stop in pairwise(edges):
        pieces = store.read(first, stop)
        found.append(_in_several(pieces))
        seen += sum(map(len, pieces))
        repeated += sum(map(len, found[-1]))
        if repeated > min(seen * 0.6, _HASHES_IN_MEMORY):
            return None
    return [np.concatenate(ranges) for ranges in zip(*found, strict=True)]


def _in_several(pieces: list[Hashes]) -> list[Hashes]:
    pooled = np.concatenate(pieces)
    pooled.sort()
    repeats = pooled[1:][pooled[1:] == pooled[:-1]]
    if not len(repeats):
        return [repeats] * len(pieces)
    index = IntIndex(repeats[run_starts(repeats)].view(np.int64))
    return [hashes[index.positions(hashes.view(np.int64)) != MISSING] for hashes in pieces]
