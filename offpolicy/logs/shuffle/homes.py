"""Where a log can be cut between episodes, and where the rows of scattered episodes must go.

An episode's home is the first piece that holds any of it, and later pieces send their rows
there. So a file that is added to a log changes only the pieces whose episodes it continues.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Hashes, Ints, run_starts
from offpolicy.hashing import stable_hash
from offpolicy.keys import MISSING, IntIndex, columns_of
from offpolicy.logs.batch import key_starts, take
from offpolicy.logs.scratch import Scratch
from offpolicy.logs.sources.reader import Piece
from offpolicy.logs.window import EARLIEST, LATEST, Span, span_of, spanning
from offpolicy.roles import CLOCK

_RANGES = 1024
_RANGE_FLOORS = np.arange(_RANGES, dtype=np.uint64) * np.uint64(2**64 // _RANGES)
_HASHES_PER_ROUND = 1_000_000
# A log counts as shuffled if its rows lie, on average, this share of it from their homes.
_SHUFFLED_DISTANCE = 1 / 8


@dataclass(frozen=True)
class Outline:
    """The episodes of a piece, by their hashes.

    Attributes:
        episodes: The distinct hashes, in the order of their ranges.
        rows: How many rows each has.
        head: The first row's episode.
        head_rows: How many rows that episode has at the start, or 0 if it has more further on.
        tail: The last row's episode.
        span: The times of its rows, if the log has a window.
    """

    episodes: Hashes
    rows: NDArray[np.uint32]
    head: int
    head_rows: int
    tail: int
    span: Span


@dataclass(frozen=True)
class Moves:
    """The episodes that leave a piece, and the home of each."""

    episodes: Hashes
    homes: NDArray[np.uint32]


class _Shelves:
    """Rows of (hash, number) that are written in runs, and read across all runs by section."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._runs: list[tuple[int, Ints]] = []
        self.size = 0

    def append(self, hashes: Hashes, numbers: NDArray[np.uint32], section_starts: Ints) -> None:
        self._runs.append((12 * self.size, np.append(section_starts, len(hashes))))
        self._file.write(hashes.data)
        self._file.write(numbers.data)
        self.size += len(hashes)

    def read(self, first: int, stop: int) -> tuple[Hashes, NDArray[np.uint32], list[int]]:
        """The hashes and numbers of these sections, and how many each run has."""
        sizes = [int(starts[stop] - starts[first]) for _, starts in self._runs]
        hashes, numbers = np.empty(sum(sizes), np.uint64), np.empty(sum(sizes), np.uint32)
        filled = 0
        for (place, starts), size in zip(self._runs, sizes, strict=True):
            self._fill(hashes[filled : filled + size], place + 8 * starts[first])
            self._fill(numbers[filled : filled + size], place + 8 * starts[-1] + 4 * starts[first])
            filled += size
        return hashes, numbers, sizes

    def _fill(self, array: NDArray[Any], place: int) -> None:
        self._file.seek(int(place))
        self._file.readinto(array.data)  # type: ignore[attr-defined]


@dataclass
class Homes:
    """Row numbers at which to cut, and what the pieces between them exchange.

    Attributes:
        spans: The times of each piece's rows.
        is_shuffled: Whether homes are of no use, so that every row is to be dealt by its hash.
        sent: The number of rows that go to a home from a later piece, by (home, piece).
        departures: By piece, the sum of the hashes of the episodes that leave it.
    """

    cuts: list[int]
    spans: list[Span]
    is_shuffled: bool = False
    sent: Counter[tuple[int, int]] = field(default_factory=Counter)
    departures: Counter[int] = field(default_factory=Counter)
    shelves: _Shelves | None = None

    def moves(self, piece: int) -> Moves:
        assert self.shelves is not None
        return Moves(*self.shelves.read(piece, piece + 1)[:2])


def outline(piece: Piece, episode: Sequence[str], has_clock: bool) -> Outline:
    rows = piece.read([*episode, CLOCK] if has_clock else episode)
    span = span_of(rows[CLOCK]) if has_clock else (EARLIEST, LATEST)
    if not episode:
        return Outline(np.empty(0, np.uint64), np.empty(0, np.uint32), 0, 0, 0, span)
    runs, lengths = hashed_runs(columns_of(rows, episode))
    episodes, sizes = _distinct(runs, lengths, rows.height)
    head_runs = int(np.argmax(np.append(runs, ~runs[0]) != runs[0]))
    is_together = np.count_nonzero(runs == runs[0]) == head_runs
    head_rows = int(lengths[:head_runs].sum()) if is_together else 0
    return Outline(episodes, sizes.astype(np.uint32), int(runs[0]), head_rows, int(runs[-1]), span)


def _distinct(runs: Hashes, lengths: Ints, rows: int) -> tuple[Hashes, Ints]:
    """Each hash once, in the order of their ranges, and its number of rows."""
    ordered = np.sort(runs)
    starts = run_starts(ordered)
    if len(runs) == rows:
        return ordered[starts], np.diff(starts, append=rows)
    if len(starts) == len(runs):
        # NumPy sorts narrow integers by radix.
        order = np.argsort((runs // _RANGE_FLOORS[1]).astype(np.uint16), kind="stable")
        return runs[order], lengths[order]
    return ordered[starts], np.add.reduceat(lengths[np.argsort(runs)], starts)


def hashed_runs(keys: pl.DataFrame) -> tuple[Hashes, Ints]:
    """The hash and the length of each run of equal keys, or of each row if runs are short."""
    starts = key_starts(keys)
    if 2 * len(starts) > keys.height:
        return stable_hash(keys), np.broadcast_to(1, keys.height)
    return stable_hash(take(keys, starts)), np.diff(starts, append=keys.height)


def find_homes(cuts: Sequence[int], outlines: Iterable[Outline], scratch: Scratch) -> Homes:
    """Moves each cut past the episode that it would split, then looks for episodes seen twice.

    Two episodes with one hash share a home, which costs time and changes no result.
    """
    found, tail = Homes([], []), None
    with scratch.new_file() as file:
        seen = _Shelves(file)
        for (start, stop), piece in zip(pairwise(cuts), outlines, strict=True):
            episodes, rows = piece.episodes, piece.rows
            if piece.head == tail and piece.head_rows:
                start += piece.head_rows
                others = episodes != piece.head
                episodes, rows = episodes[others], rows[others]
                found.spans[-1] = spanning([found.spans[-1], piece.span])
            if start < stop:
                found.cuts.append(start)
                found.spans.append(piece.span)
                seen.append(episodes, rows, episodes.searchsorted(_RANGE_FLOORS))
            tail = piece.tail
        found.cuts.append(cuts[-1])
        found.shelves = _Shelves(scratch.new_file())
        _fill_in(seen, found)
    return found


def _fill_in(seen: _Shelves, found: Homes) -> None:
    """Finds the episodes that pieces share, a range of hashes at a time."""
    assert found.shelves is not None
    count = len(found.spans)
    width = max(1, _RANGES * _HASHES_PER_ROUND // max(1, seen.size))
    # The small first round is a fair sample, and settles the matter for a shuffled log.
    edges = [0, *range(min(width, _RANGES // 32), _RANGES, width), _RANGES]
    for first, stop in pairwise(edges):
        hashes, rows, sizes = seen.read(first, stop)
        leaving, pieces, homes = _leaving(hashes, np.cumsum(sizes))
        distance = float((pieces - homes) @ rows[leaving].astype(float)) / max(1, rows.sum())
        if first == 0 and distance > max(2, _SHUFFLED_DISTANCE * count):
            found.is_shuffled = True
            return
        if not len(leaving):
            continue
        hashes, starts = hashes[leaving], pieces.searchsorted(np.arange(count))
        found.shelves.append(hashes, homes.astype(np.uint32), starts)
        routes = pl.DataFrame({"home": homes, "piece": pieces, "rows": rows[leaving]})
        for home, piece, sent in routes.group_by("home", "piece").sum().iter_rows():
            found.sent[home, piece] += sent
        starts = run_starts(pieces)
        for piece, total in zip(pieces[starts], np.add.reduceat(hashes, starts), strict=True):
            found.departures[int(piece)] = (found.departures[int(piece)] + int(total)) % 2**64


def _leaving(hashes: Hashes, piece_ends: Ints) -> tuple[Ints, Ints, Ints]:
    """The positions of hashes that an earlier piece has too, their pieces, and those homes."""
    ordered = np.sort(hashes)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeats):
        return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int64)
    repeats = repeats[run_starts(repeats)]
    shared, codes = found_in(repeats, hashes)
    pieces = piece_ends.searchsorted(shared, side="right")
    homes = np.full(len(repeats), len(piece_ends))
    np.minimum.at(homes, codes, pieces)
    is_away = homes[codes] != pieces
    return shared[is_away], pieces[is_away], homes[codes[is_away]]


def found_in(known: Hashes, hashes: Hashes) -> tuple[Ints, Ints]:
    """The positions of the hashes that are known, and their positions in `known`."""
    # Most are not, and a table of their low bits tells that at a fraction of a lookup's cost.
    low_bits = np.uint64((1 << (32 * len(known)).bit_length()) - 1)
    may_be_known = np.zeros(int(low_bits) + 1, dtype=bool)
    may_be_known[(known & low_bits).view(np.int64)] = True
    candidates = np.flatnonzero(may_be_known.take((hashes & low_bits).view(np.int64)))
    codes = IntIndex(known.view(np.int64)).positions(hashes[candidates].view(np.int64))
    return candidates[codes != MISSING], codes[codes != MISSING]
