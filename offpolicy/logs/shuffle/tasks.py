"""Cutting a log into tasks, each of which reads whole episodes and no others."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap
from typing import TypeVar

import numpy as np
import polars as pl

from offpolicy.cache.entries import digest
from offpolicy.cache.memo import Memo, cached_map
from offpolicy.logs.log import Logs
from offpolicy.logs.scan import BATCH_ROWS
from offpolicy.logs.scratch import Scratch
from offpolicy.logs.shuffle.exchange import Gatherer, Sender, Sent
from offpolicy.logs.shuffle.homes import Homes, find_homes, outline
from offpolicy.logs.sources.reader import Piece, Reader
from offpolicy.logs.window import EARLIEST, LATEST, Span, spanning
from offpolicy.parallel import ordered_map
from offpolicy.progress import tracked

Outcome = TypeVar("Outcome")

_ROWS_DEALT_IN_MEMORY = 4_000_000
_ROWS_WORTH_A_THREAD = 200_000
_OVERSIZE = 1.5
_BYTES_PER_ROW = 96
_BYTES_PER_NUMBER = 8


@dataclass(frozen=True)
class Task:
    """The episodes of a home, or a share of them if they are too many for one batch.

    Attributes:
        number: Its place among all tasks, with those that a window leaves out.
        pieces: The pieces that hold its rows, the home first.
        origin: The number of the home's first row.
        rows: About how many rows it has.
        span: The times of its rows, or a wider span.
        facts: All that its rows depend on, if there is a cache. Row numbers count from `origin`.
    """

    number: int
    pieces: Sequence[int]
    origin: int
    rows: int
    span: Span
    facts: object


class Tasks(Sequence[Task]):
    """A log's tasks in file order. Rows are sent to a task only when it is to be read.

    `size` is about the most rows that a task has: `batch_rows`, or fewer if rows are wide.
    """

    def __init__(
        self, logs: Logs, reader: Reader, scratch: Scratch, executor: Executor | None
    ) -> None:
        self._logs, self._reader, self._scratch, self._executor = logs, reader, scratch, executor
        self._episode = [column.name for column in reader.columns if column.role == "episode"]
        narrowing = self._narrowing()
        self.size = size = max(1, logs.batch_rows // narrowing)
        if logs.cache is None:
            size = min(size, max(_ROWS_WORTH_A_THREAD, -(-reader.rows // pl.thread_pool_size())))
        self.homes = self._find_homes(reader.cuts(size))
        self._ranges = list(pairwise(self.homes.cuts))
        self._holders, rows = self._holders_and_rows()
        self._shares = np.where(rows > _OVERSIZE * size, -(-rows // size), rows > 0)
        self._first_tasks = np.append(0, self._shares.cumsum())
        self._tasks = [t for home, n in enumerate(rows) if n for t in self._tasks_of(home, int(n))]
        dealt = self.homes.sent.total() + rows[self._shares > 1].sum()
        self._deals_in_memory = dealt * narrowing <= _ROWS_DEALT_IN_MEMORY and executor is None
        self._sent: dict[int, Sent] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def __getitem__(self, index: int) -> Task:  # type: ignore[override]
        return self._tasks[index]

    @property
    def newest(self) -> int:
        """The latest time in a log that has a window, or else the end of what is visible."""
        assert self._logs.window
        newest = max((time for _, time in self.homes.spans if time < LATEST), default=EARLIEST)
        return min(newest, self._logs.window.seen[1])

    def gatherers(self, tasks: Sequence[Task]) -> Iterator[Gatherer]:
        """What reads each of these tasks, once the rows that they need have been sent."""
        pieces = {piece for task in tasks for piece in task.pieces}
        waiting = sorted(piece for piece in pieces - self._sent.keys() if self._sends(piece))
        sent = ordered_map(Sender.send, map(self._sender, waiting), self._executor, len(waiting))
        self._sent |= zip(waiting, tracked(sent, "Gathering episodes", len(waiting)), strict=True)
        return map(self._gatherer, tasks)

    def require_unchanged(self, task: Task) -> None:
        self._reader.require_unchanged(self._ranges[piece] for piece in task.pieces)

    def _narrowing(self) -> int:
        """What `batch_rows` is divided by, so that a batch's bytes are bounded too.

        It is a power of two, so that it stays the same as a log grows, and with it the cache.
        """
        widths = self._over_pieces(_bytes_per_row, "width", self._reader.samples())
        width = max([_BYTES_PER_NUMBER * len(self._reader.columns), *widths])
        rows = self._logs.batch_rows
        excess = width * rows / (_BYTES_PER_ROW * max(rows, BATCH_ROWS))
        return 1 << max(0, math.ceil(math.log2(excess or 1)))

    def _over_pieces(
        self, work: Callable[[Piece], Outcome], name: str, ranges: Sequence[tuple[int, int]]
    ) -> Iterator[Outcome]:
        """`work` on each range of rows, which a cache keeps under `name`."""
        reader, cache = self._reader, self._logs.cache
        memo: Memo[tuple[int, int], Outcome, Outcome] | None = None
        if cache:
            keys = [cache.key(name, reader.facts(*rows)) for rows in ranges]
            memo = Memo(cache, keys, lambda rows: reader.require_unchanged([rows]))
        return cached_map(
            work, ranges, lambda wanted: starmap(reader.piece, wanted), self._executor, memo
        )

    def _find_homes(self, cuts: list[int]) -> Homes:
        has_clock, ranges = self._logs.window is not None, list(pairwise(cuts))
        if not has_clock and (len(ranges) == 1 or not self._episode):
            return Homes(cuts, [(EARLIEST, LATEST)] * len(ranges))
        work = partial(outline, episode=self._episode, has_clock=has_clock)
        outlines = self._over_pieces(work, "outline", ranges)
        return find_homes(cuts, tracked(outlines, "Finding episodes", len(ranges)), self._scratch)

    def _holders_and_rows(self) -> tuple[dict[int, list[int]], np.ndarray]:
        """By home, the later pieces that hold its episodes, and its number of rows."""
        rows, holders = np.diff(self.homes.cuts), defaultdict(list)
        if self.homes.is_shuffled:
            return {0: list(range(1, len(rows)))}, rows.sum(keepdims=True)
        for (home, piece), sent in sorted(self.homes.sent.items()):
            holders[home].append(piece)
            rows[home] += sent
            rows[piece] -= sent
        return holders, rows

    def _tasks_of(self, home: int, rows: int) -> list[Task]:
        pieces, origin = [home, *self._holders.get(home, [])], self.homes.cuts[home]
        window, spans, shares = self._logs.window, self.homes.spans, int(self._shares[home])
        everywhere = spanning(spans[piece] for piece in pieces)
        felt: object = None
        if window:
            takes = window.decides(
                everywhere if self.homes.is_shuffled else spans[home], everywhere
            )
            if takes is False:
                return []
            felt = window.cuts if takes else window.as_felt_by(everywhere)
        facts = self._logs.cache and digest(
            [(self._ranges[p][0] - origin, self._reader.facts(*self._ranges[p])) for p in pieces],
            self.homes.is_shuffled,
            self.homes.departures[home],
            felt,
        )
        first = int(self._first_tasks[home])
        return [
            Task(first + share, pieces, origin, rows // shares, everywhere, (facts, share, shares))
            for share in range(shares)
        ]

    def _sends_all(self, piece: int) -> bool:
        return self.homes.is_shuffled or self._shares[piece] > 1

    def _sends(self, piece: int) -> bool:
        return self._sends_all(piece) or piece in self.homes.departures

    def _sender(self, piece: int) -> Sender:
        home = 0 if self.homes.is_shuffled else piece
        return Sender(
            self._reader.piece(*self._ranges[piece]),
            self._episode,
            self.homes.moves(piece) if piece in self.homes.departures else None,
            home if self._sends_all(piece) else None,
            self._first_tasks,
            None if self._deals_in_memory else self._scratch.folder,
        )

    def _gatherer(self, task: Task) -> Gatherer:
        received = []
        for sent in (self._sent[piece] for piece in task.pieces if piece in self._sent):
            place = int(sent.tasks.searchsorted(task.number))
            if place < len(sent.tasks) and sent.tasks[place] == task.number:
                received.append(sent.bundle.only(place))
        if self._sends_all(home := task.pieces[0]):
            return Gatherer(None, None, received)
        stayed = self._sent[home].stayed if home in self._sent else None
        return Gatherer(self._reader.piece(*self._ranges[home]), stayed, received)


def _bytes_per_row(piece: Piece) -> float:
    rows = piece.read()
    return rows.estimated_size() / rows.height
