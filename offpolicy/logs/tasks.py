"""Cutting a log into tasks, each of which reads whole episodes and no others."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Hashes
from offpolicy.hashing import stable_hash
from offpolicy.keys import MISSING, IntIndex
from offpolicy.logs.batch import key_starts, take
from offpolicy.logs.layout import find_layout, outline
from offpolicy.logs.reader import Piece, Reader
from offpolicy.logs.scratch import Scratch
from offpolicy.logs.spill import Bundle, Partition, deal
from offpolicy.parallel import ordered_map
from offpolicy.progress import tracked

_ROWS_DEALT_IN_MEMORY = 4_000_000
_ROWS_WORTH_A_THREAD = 200_000


class Task(Protocol):
    def read(self) -> pl.DataFrame:
        """Whole episodes, in any order; possibly none."""


@dataclass(frozen=True)
class Mixed:
    """A piece some of whose episodes, or all if `scattered` is None, have rows elsewhere too."""

    piece: Piece
    episode: Sequence[str]
    scattered: Hashes | None

    def read(self) -> pl.DataFrame:
        """The episodes that this piece alone holds."""
        rows = self.piece.read()
        return rows.filter(~self._is_scattered(self._hashes(rows)))

    def deal(self, count: int, folder: Path | None) -> Bundle:
        """The rows of the other episodes, dealt by episode."""
        rows = self.piece.read()
        hashes = self._hashes(rows)
        if self.scattered is not None:
            leaving = self._is_scattered(hashes)
            rows, hashes = rows.filter(leaving), hashes[leaving]
        partitions = (hashes >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)
        return deal(rows, partitions.view(np.int64), count, folder)

    def _hashes(self, rows: pl.DataFrame) -> Hashes:
        keys = rows.select(self.episode)
        starts = key_starts(keys)
        if 2 * len(starts) > keys.height:
            return stable_hash(keys)
        return np.repeat(stable_hash(take(keys, starts)), np.diff(starts, append=keys.height))

    def _is_scattered(self, hashes: Hashes) -> Flags:
        assert self.scattered is not None
        found: Flags = (
            IntIndex(self.scattered.view(np.int64)).positions(hashes.view(np.int64)) != MISSING
        )
        return found


def cut_into_tasks(
    reader: Reader, episode: Sequence[str], size: int, scratch: Scratch, executor: Executor | None
) -> list[Task]:
    """Tasks of up to `size` rows, in file order; scattered episodes are repartitioned, and last."""
    size = min(size, max(_ROWS_WORTH_A_THREAD, -(-reader.rows // pl.thread_pool_size())))
    cuts = reader.cuts(size)
    pieces = [reader.piece(*span) for span in pairwise(cuts)]
    if len(pieces) == 1 or not episode:
        return list(pieces)
    outlines = ordered_map(partial(outline, episode=episode), pieces, executor)
    layout = find_layout(cuts, tracked(outlines, "Finding episodes", len(pieces)), scratch.parent)
    if layout.cuts != cuts:
        pieces = [reader.piece(*span) for span in pairwise(layout.cuts)]
    if layout.scattered is None:
        everything = [Mixed(piece, episode, None) for piece in pieces]
        return _repartition(everything, reader.rows, size, scratch, executor)
    tasks: list[Task] = [
        Mixed(piece, episode, scattered) if len(scattered) else piece
        for piece, scattered in zip(pieces, layout.scattered, strict=True)
    ]
    mixed = [task for task in tasks if isinstance(task, Mixed)]
    most_rows = sum(task.piece.stop - task.piece.start for task in mixed)
    return tasks + _repartition(mixed, most_rows, size, scratch, executor)


def _repartition(
    mixed: Sequence[Mixed], most_rows: int, size: int, scratch: Scratch, executor: Executor | None
) -> list[Task]:
    if not mixed:
        return []
    count = -(-most_rows // size)
    folder = None if most_rows <= _ROWS_DEALT_IN_MEMORY and executor is None else scratch.folder
    dealt = ordered_map(partial(Mixed.deal, count=count, folder=folder), mixed, executor)
    bundles = list(tracked(dealt, "Gathering episodes", len(mixed)))
    return [Partition(bundles, first, stop) for first, stop in _spans(bundles, count, size)]


def _spans(bundles: Sequence[Bundle], count: int, size: int) -> list[tuple[int, int]]:
    """Runs of partitions that together have about `size` rows."""
    rows = sum(bundle.rows for bundle in bundles)
    width = max(1, size * count // rows)
    return [(first, min(first + width, count)) for first in range(0, count, width)]
