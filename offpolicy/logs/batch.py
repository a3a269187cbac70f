"""A batch: whole episodes, each one's rows together and in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Hashes, Ints
from offpolicy.expr.visits import first_visit_in_order
from offpolicy.hashing import stable_hash
from offpolicy.keys import columns_of
from offpolicy.logs.columns import ROW, Column
from offpolicy.logs.spans import Spans

Outcome = TypeVar("Outcome")


@dataclass(frozen=True, eq=False)
class Batch(Spans):
    """Rows under their `Column.name`, and the position at which each episode starts.

    `whole` is the batch of the same episodes in full, if these are only their first steps.
    """

    frame: pl.DataFrame
    columns: Sequence[Column]
    starts: Ints
    whole: "Batch | None" = None

    def __len__(self) -> int:
        return self.frame.height

    def has(self, role: str) -> bool:
        return any(column.role == role for column in self.columns)

    def keys(self, role: str) -> pl.DataFrame:
        """A role's columns, under the user's names."""
        own = (column for column in self.columns if column.role == role)
        return pl.DataFrame([self.frame[column.name].alias(column.label) for column in own])

    def numbers(self, name: str) -> Floats:
        return self.frame[name].to_numpy()

    def once(self, compute: Callable[["Batch"], Outcome]) -> Outcome:
        """`compute(batch)`, which is worked out only for the first caller that asks."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        found: Outcome = self._computed[compute]
        return found

    @cached_property
    def _computed(self) -> dict[object, Any]:
        return {}

    @cached_property
    def episode_numbers(self) -> pl.Series:
        """Each row's episode, numbered within the batch: the quickest key for a window."""
        numbers = np.repeat(np.arange(len(self.starts), dtype=np.uint32), self.lengths)
        return pl.Series("episode", numbers).set_sorted()

    @cached_property
    def hashes(self) -> Hashes:
        """Each episode's stable hash: of its key, or for a bandit of its row number."""
        keys = self.keys("episode") if self.has("episode") else self.frame.select(ROW)
        return stable_hash(self.firsts(keys))

    @cached_property
    def truncated(self) -> Flags:
        """For each episode, whether it was cut off and did not end by itself."""
        if self.has("terminated"):
            return ~self.frame["terminated"].gather(self.ends).to_numpy()
        if self.has("truncated"):
            return self.frame["truncated"].gather(self.ends).to_numpy()
        return np.zeros(len(self.starts), dtype=bool)

    def visits(self, codes: Ints) -> tuple[Ints, Ints, Flags]:
        """The rows' coded keys in order, the rows in that order, and which are first visits."""
        codes, rows = _by_code(codes)
        if self.is_one_step:
            return codes, rows, np.ones(len(rows), dtype=bool)
        episode = pl.Series(self.episode_numbers.to_numpy().take(rows))
        return codes, rows, first_visit_in_order(pl.Series(codes), episode).to_numpy()

    def firsts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The first row of each episode."""
        return rows if self.is_one_step else take(rows, self.starts)

    def head(self, steps: int) -> "Batch":
        """Each episode's first steps. One that has so many has come to its end."""
        lengths = np.minimum(self.lengths, steps)
        rows = self.frame if self.longest <= steps else self.frame.filter(self.steps < steps)
        first = Batch(rows, self.columns, lengths.cumsum() - lengths, self)
        vars(first)["truncated"] = self.truncated & (self.lengths < steps)
        return first

    def part(self, first: int, stop: int) -> "Batch":
        """The batch of a range of the episodes."""
        if (starts := self.starts[first:stop]).size == self.starts.size:
            return self
        rows = self.frame[int(starts[0]) : int(self.ends[first:stop][-1]) + 1]
        return Batch(rows, self.columns, starts - starts[0])

    def only(self, keep: Flags) -> "Batch":
        """The batch of the episodes that `keep` marks."""
        if keep.all():
            return self
        lengths = self.lengths[keep]
        rows = self.frame.filter(np.repeat(keep, self.lengths))
        return Batch(rows, self.columns, lengths.cumsum() - lengths)


def arrange(frame: pl.DataFrame, columns: Sequence[Column]) -> Batch:
    """The batch of a frame that holds whole episodes. Order is verified before it is imposed."""
    keys = [column.name for column in columns if column.role == "episode"]
    if not keys:
        return Batch(frame, columns, np.arange(frame.height))
    order = order_of(columns)
    batch = Batch(frame, columns, key_starts(columns_of(frame, keys)))
    if _is_in_order(batch, frame[order]) and _all_differ(batch.hashes):
        return batch
    if (positions := _packed_order(columns_of(frame, keys), frame[order])) is not None:
        grouped = take(frame, positions)
        batch = Batch(grouped, columns, key_starts(columns_of(grouped, keys)))
        # Two episodes whose hashes begin alike may have come out mixed.
        if _all_differ(batch.hashes):
            return batch
    frame = frame.sort(*keys, order)
    return Batch(frame, columns, key_starts(columns_of(frame, keys)))


def _packed_order(keys: pl.DataFrame, order: pl.Series) -> Ints | None:
    """The positions by episode and then by order, or None if the order is no integer.

    NumPy sorts plain words several times as fast as anything finds a sorting order, so each word
    holds an episode's id or the high bits of its hash, and then a row's rank.
    """
    values = _as_integers(order)
    if values is None:
        return None
    rank_bits = len(values).bit_length()
    mask = np.uint64((1 << rank_bits) - 1)
    by_order = None if order.is_sorted() else _sorting_order(values)
    ids = _as_integers(keys.to_series()) if keys.width == 1 else None
    if ids is not None and (int(ids.max()) - int(ids.min())) >> (64 - rank_bits) == 0:
        # Ids that count up keep an episode's rows near where they were, which is quicker to gather.
        words = ids.view(np.uint64) << np.uint64(rank_bits)
    else:
        words = stable_hash(keys) & ~mask
    words = words if by_order is None else words.take(by_order)
    words |= np.arange(len(values), dtype=np.uint64)
    words.sort()
    found: Ints = np.bitwise_and(words, mask, out=words).view(np.int64)
    return found if by_order is None else by_order.take(found)


def _sorting_order(values: Ints) -> Ints:
    lowest = values.min()
    spread = int(values.max()) - int(lowest)
    if spread < 1 << 16:
        # NumPy sorts narrow integers by radix.
        return np.argsort((values - lowest).astype(np.min_scalar_type(spread)), kind="stable")
    return np.argsort(values)


def _by_code(codes: Ints) -> tuple[Ints, Ints]:
    """The codes in order, and their rows: one plain sort of both, packed into one number."""
    bits = len(codes).bit_length()
    width = int(codes.max()).bit_length() + bits
    if width > 63:
        return np.sort(codes), np.argsort(codes, kind="stable")
    packed: Any = codes.astype(np.uint32 if width <= 32 else np.int64)
    packed <<= bits
    packed |= np.arange(len(codes), dtype=packed.dtype)
    packed.sort()
    codes, rows = packed >> bits, packed & ((1 << bits) - 1)
    return codes.astype(np.int64, copy=False), rows.astype(np.int64, copy=False)


def take(rows: pl.DataFrame, positions: Ints) -> pl.DataFrame:
    """The rows at `positions`, gathered on this thread, since Polars' own are busy reading."""
    index = pl.Series(positions.astype(np.uint32))
    return pl.DataFrame([column.gather(index) for column in rows])


def order_of(columns: Sequence[Column]) -> str:
    """The name of the column that orders the rows of an episode."""
    roles = {column.role for column in columns}
    return next((role for role in ("step", "time") if role in roles), ROW)


def key_starts(keys: pl.DataFrame) -> Ints:
    """The positions at which a run of rows with equal keys begins."""
    changed = np.ones(keys.height, dtype=bool)
    changed[1:] = changes(keys)
    return np.flatnonzero(changed)


def changes(keys: pl.DataFrame) -> Flags:
    """For each row but the first, whether it differs from the row before."""
    differs = [_differs(column) for column in keys]
    return np.logical_or.reduce(differs) if len(differs) > 1 else differs[0]


def _differs(column: pl.Series) -> Flags:
    values = _as_integers(column)
    if values is None:
        return column[1:].ne_missing(column[:-1]).to_numpy()
    differs: Flags = values[1:] != values[:-1]
    return differs


def _is_in_order(batch: Batch, order: pl.Series) -> bool:
    values = _as_integers(order)
    if values is None:
        return not ((order[1:] < order[:-1]).fill_null(False).to_numpy() & batch.continues).any()
    return not ((values[1:] < values[:-1]) & batch.continues).any()


def _as_integers(column: pl.Series) -> Ints | None:
    """A view that NumPy can compare, which spares packing the flags into bits and back."""
    stored = column.to_physical()
    return stored.to_numpy() if stored.dtype == pl.Int64 and not stored.has_nulls() else None


def _all_differ(hashes: Hashes) -> bool:
    ordered = np.sort(hashes)
    return not (ordered[1:] == ordered[:-1]).any()
