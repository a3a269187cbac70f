"""A worker's side of bringing scattered episodes together: sending rows, and gathering them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Hashes, Ints
from offpolicy.logs.scratch import require_shared
from offpolicy.logs.shuffle.homes import Moves, found_in, hashed_runs
from offpolicy.logs.shuffle.spill import Bundle, deal, gathered
from offpolicy.logs.sources.reader import Piece


@dataclass(frozen=True)
class Sent:
    """The rows that left a piece, by task, and one bit for each row that tells if it stayed."""

    bundle: Bundle
    tasks: Ints
    stayed: NDArray[np.uint8] | None


@dataclass(frozen=True)
class Sender:
    """A piece that has rows for other tasks.

    Attributes:
        moves: The episodes whose home is an earlier piece; None in a shuffled log.
        home: Where all its other episodes are to be sent, or None if they stay.
        first_tasks: The number of each home's first task. A large home has several.
    """

    piece: Piece
    episode: Sequence[str]
    moves: Moves | None
    home: int | None
    first_tasks: Ints
    folder: Path | None

    def send(self) -> Sent:
        if self.folder:
            require_shared(self.folder)
        rows = None if self.home is None else self.piece.read()
        keys = self.piece.read(self.episode) if rows is None else rows[list(self.episode)]
        runs, lengths = hashed_runs(keys)
        hashes = runs if len(runs) == keys.height else np.repeat(runs, lengths)
        homes = np.full(keys.height, -1 if self.home is None else self.home)
        if self.moves:
            leaving, codes = found_in(self.moves.episodes, hashes)
            homes[leaving] = self.moves.homes[codes]
        stayed = None
        if rows is None:
            # They usually lie near the start, and the rest need not be read.
            leaving, stayed = np.flatnonzero(homes >= 0), np.packbits(homes < 0)
            rows = self.piece.narrowed(int(leaving[0]), int(leaving[-1]) + 1).read()
            rows, hashes, homes = rows[leaving - leaving[0]], hashes[leaving], homes[leaving]
        tasks = self._tasks(hashes, homes)
        is_used = np.bincount(tasks) > 0
        used = np.flatnonzero(is_used)
        bundle = deal(rows, (is_used.cumsum() - 1).take(tasks), len(used), self.folder)
        return Sent(bundle, used, stayed)

    def _tasks(self, hashes: Hashes, homes: Ints) -> Ints:
        shares = np.diff(self.first_tasks).view(np.uint64).take(homes)
        shares *= hashes >> np.uint64(32)
        tasks: Ints = self.first_tasks.take(homes) + (shares >> np.uint64(32)).view(np.int64)
        return tasks


@dataclass(frozen=True)
class Gatherer:
    """Reads a task's episodes: the rows that stayed in its piece, and those sent from others."""

    piece: Piece | None
    stayed: NDArray[np.uint8] | None
    received: Sequence[Bundle]

    def read(self) -> pl.DataFrame:
        if self.piece is None:
            return gathered(self.received)
        rows = self.piece.read()
        if self.stayed is not None:
            rows = rows.filter(np.unpackbits(self.stayed, count=rows.height).view(bool))
        return gathered(self.received, rows) if self.received else rows
