"""Selecting by time: whole episodes by their start, or the rows of each that lie in a window."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Ints
from offpolicy.errors import LogError
from offpolicy.files.cells import any_time
from offpolicy.hashing import stable_hash
from offpolicy.keys import plain_type
from offpolicy.logs.batch import Batch
from offpolicy.logs.columns import Column
from offpolicy.roles import CLOCK

EARLIEST, LATEST = -(2**63), 2**63 - 1
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}

Span: TypeAlias = tuple[int, int]
"""The earliest and the latest time of some rows."""


@dataclass(frozen=True)
class Window:
    """The episodes whose earliest visible row is at or after `since`, and before `before`.

    Attributes:
        unit: What the column counts since 1970, if it holds numbers.
        outside: Files that are known to hold no row of a selected episode, so that a column which
            they lack is null there.
        cuts: Whether only the rows within the window are visible.
        until: The moment at which the log is seen. Rows from then on are not visible.
    """

    column: Column
    since: int = EARLIEST
    before: int = LATEST
    unit: str | None = None
    outside: frozenset[str] = frozenset()
    cuts: bool = False
    until: int = LATEST

    @property
    def seen(self) -> Span:
        """The times of the visible rows, of which the second is not included."""
        return (self.since, self._end) if self.cuts else (EARLIEST, self.until)

    @property
    def selects_rows(self) -> bool:
        """Whether a row's own time tells if it is selected."""
        return self.cuts or (self.since == EARLIEST and self.before >= self.until)

    @property
    def _end(self) -> int:
        return min(self.before, self.until)

    @property
    def columns(self) -> Sequence[Column]:
        return [self.column]

    def visible(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A row without a time stays, for the rules to report it."""
        if self.seen == (EARLIEST, LATEST):
            return rows
        return rows.filter(rows[CLOCK].is_between(*self.seen, closed="left").fill_null(True))

    def with_cuts_flagged(self, batch: Batch, rows: pl.DataFrame) -> Batch:
        """The batch of the visible `rows`, with `truncated` true where the window cuts one off."""
        if not (self.cuts and batch.has("episode") and batch.has("truncated")):
            return batch
        keys = [column.name for column in batch.columns if column.role == "episode"]
        later = rows.filter(rows[CLOCK].is_between(self.before, self.until, closed="left"))
        is_cut = np.isin(batch.hashes, stable_hash(later.select(keys)))
        flags = batch.frame["truncated"].clone().scatter(batch.ends[is_cut], True)
        return replace(batch, frame=batch.frame.with_columns(flags))

    def __call__(self, batch: Batch) -> Flags:
        times = batch.frame[CLOCK]
        starts = np.minimum.reduceat(times.fill_null(LATEST).to_numpy(), batch.starts)
        keep = self.holds(starts)
        if times.has_nulls():
            # A missing time may be the start; the episode is kept, for the rules to report it.
            is_undated = np.logical_or.reduceat(times.is_null().to_numpy(), batch.starts)
            keep |= is_undated & (starts >= self.since)
        return keep

    def holds(self, times: Ints) -> Flags:
        is_inside: Flags = (times >= self.since) & (times < self._end)
        return is_inside

    def overlaps(self, span: Span) -> bool:
        return span[1] >= self.since and span[0] < self._end

    def as_felt_by(self, span: Span) -> tuple[int, int, int, bool]:
        """The window as a cache key for rows of this span, without the ends that miss them."""
        before, until = (end if span[1] >= end else LATEST for end in (self.before, self.until))
        return self.since if span[0] < self.since else EARLIEST, before, until, self.cuts

    def decides(self, home: Span, everywhere: Span) -> bool | None:
        """Whether all or none of some episodes are selected, or None if that cannot be told.

        Each has a row within `home`, and all its rows within `everywhere`.
        """
        home = everywhere if self.cuts else home
        if home[1] < self.since or everywhere[0] >= self._end:
            return False
        is_visible = self.until == LATEST or everywhere[1] < self.until
        return (everywhere[0] >= self.since and home[1] < self.before and is_visible) or None

    def microseconds(self, value: pl.Expr, stored: pl.DataType, file: str) -> pl.Expr:
        """The column in its working form. A time without a zone counts as UTC."""
        if stored.is_numeric() and self.unit:
            return (value.cast(pl.Float64) * _MICROSECONDS[self.unit]).cast(pl.Int64, strict=False)
        if stored == pl.Date or isinstance(stored, pl.Datetime):
            return value.dt.epoch("us")
        if plain_type(stored) in (pl.String, pl.Null):
            return any_time(value.cast(pl.String)).dt.epoch("us")
        raise LogError(
            f"{file}: column {self.column.label!r} has type {stored}, which tells no date. Name a "
            "column of dates or times. If it counts time since 1970, give the window's unit: "
            "s, ms, us or ns."
        )


def span_of(times: pl.Series) -> Span:
    """The span of a clock column; a missing time could be any."""
    if times.has_nulls():
        return EARLIEST, LATEST
    values = times.to_numpy()
    return int(values.min()), int(values.max())


def spanning(spans: Iterable[Span]) -> Span:
    earliest, latest = zip(*spans, strict=True)
    return min(earliest), max(latest)
