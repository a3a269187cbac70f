"""Reading any range of a log's rows, with one name and one type for each column."""

import uuid
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, groupby, pairwise
from pathlib import PurePath

import numpy as np
import polars as pl

from offpolicy.cache.entries import digest
from offpolicy.errors import LogError
from offpolicy.files.cells import time_reading
from offpolicy.files.formats import reading
from offpolicy.files.names import find_column
from offpolicy.files.storage import is_url
from offpolicy.logs.columns import ROW, Column, column_expr, converted, names_in, working_type
from offpolicy.logs.log import Logs
from offpolicy.logs.missing import lacked_by_some
from offpolicy.logs.scratch import Scratch
from offpolicy.logs.sources.parts import Part, changed_while_read
from offpolicy.logs.sources.staging import in_part, staged, stored_names, with_whole_log_expressions
from offpolicy.logs.trees import tree_of
from offpolicy.logs.window import Window
from offpolicy.parallel import ordered_map
from offpolicy.roles import CLOCK, WHERE

# With a cache, small files are grouped into this share of a batch, since a change redoes a group.
_GROUP_SHARE = 1 / 4
_SAMPLE_ROWS = 128
# A smaller file may be mostly footer.
_LEAST_ROWS_TO_COMPARE = 1000


@dataclass(frozen=True)
class Piece:
    """A range of rows that one task reads: those of each file that it touches, and its columns."""

    start: int
    stop: int
    parts: tuple[tuple[Part, Sequence[pl.Expr]], ...]

    def read(self, names: Sequence[str] | None = None) -> pl.DataFrame:
        """The named columns, or else all of them and the row numbers."""
        frames = []
        for _, run in groupby(self.parts, key=lambda item: id(item[1])):
            parts, (selection, *_) = zip(*run, strict=True)
            frames += _read(parts, selection, names)
        frame = pl.concat(frames, rechunk=True).rechunk()
        if names is None:
            frame.insert_column(frame.width, pl.Series(ROW, np.arange(self.start, self.stop)))
        return frame

    def narrowed(self, first: int, stop: int) -> "Piece":
        """The piece of some of its rows, counted from its start."""
        ranges = _overlaps(_starts([part for part, _ in self.parts]), first, stop)
        parts = tuple((self.parts[i][0].sliced(*rows), self.parts[i][1]) for i, *rows in ranges)
        return Piece(self.start + first, self.start + stop, parts)


class Reader:
    """The wanted columns of a log, as one long table whose rows are numbered in file order."""

    def __init__(
        self, logs: Logs, columns: Sequence[Column], scratch: Scratch, executor: Executor | None
    ) -> None:
        copies = zip(staged(logs, columns, scratch, executor), logs.parts, strict=True)
        originals = {copy: part for copy, part in copies if copy.rows}
        parts = list(originals)
        if not parts:
            raise LogError(f"{logs.label} has no rows. Check the path, and the job that writes it.")
        self._labels = [part.label for part in parts]
        self.file_starts = _starts(parts)
        self.rows = self.file_starts[-1]
        self._outside = logs.window.outside if logs.window else frozenset()
        _require_columns(originals, columns, self._outside)
        self._parts, self.columns = with_whole_log_expressions(parts, columns, scratch)
        self._starts = _starts(self._parts)
        self._is_cached = logs.cache is not None
        self._kept_apart = logs.source.parts_cached_apart
        examples = {self._layout(part): part for part in reversed(self._parts)}
        selections = _selections(list(examples.values()), self.columns, logs.window)
        self._selections = dict(zip(examples, selections, strict=True))
        self._bytes = {part.label: part.size for part in logs.parts}

    def file_of(self, row: int) -> tuple[str, int]:
        """The file that holds a row, and the row's number there, from 1."""
        index = bisect_right(self.file_starts, row) - 1
        return self._labels[index], row - self.file_starts[index] + 1

    def cuts(self, size: int) -> list[int]:
        """Row numbers that cut the log into ranges of about `size`, at files' edges if possible.

        With a cache, a file's name also decides whether a range starts there, so that most
        ranges stay the same when files come and go.
        """
        cuts = [0]
        for number, (start, stop) in enumerate(pairwise(self._starts), 1):
            part = self._parts[number - 1]
            chance = max((stop - start) / (size * _GROUP_SHARE), self._kept_apart / number)
            is_anchor = self._is_cached and _draw_for(part.label) < chance
            if (is_anchor or stop - cuts[-1] > size) and start > cuts[-1]:
                cuts.append(start)
            if (shares := -((start - stop) // size)) > 1:
                cuts += [start + (stop - start) * share // shares for share in range(1, shares + 1)]
        return cuts if cuts[-1] == self.rows else [*cuts, self.rows]

    def samples(self) -> list[tuple[int, int]]:
        """A few short ranges of rows that tell how wide rows get; none if the types tell that.

        They lie in the files that take most room, in all and for each row, which seldom change
        as a log grows.
        """
        if self._has_fixed_width or self.rows <= _SAMPLE_ROWS:
            return []
        sizes = np.array([self._bytes.get(part.label, 0) for part in self._parts])
        lengths = np.diff(self._starts)
        by_row = sizes / np.maximum(lengths, _LEAST_ROWS_TO_COMPARE)
        return [
            (first, first + min(_SAMPLE_ROWS, int(lengths[index])))
            for index in sorted({int(sizes.argmax()), int(by_row.argmax())})
            for last in [max(0, int(lengths[index]) - _SAMPLE_ROWS)]
            for first in sorted({self._starts[index] + last * half // 2 for half in range(3)})
        ]

    def piece(self, start: int, stop: int) -> Piece:
        ranges = ((self._parts[i], rows) for i, *rows in _overlaps(self._starts, start, stop))
        parts = (
            (part.sliced(*rows), self._selections[self._layout(part)]) for part, rows in ranges
        )
        return Piece(start, stop, tuple(parts))

    def facts(self, start: int, stop: int) -> object:
        """All that the values in a range of rows depend on."""
        return [(self._digests[i], *rows) for i, *rows in _overlaps(self._starts, start, stop)]

    def require_unchanged(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Refuse to go on if a file with these rows is not as it was found."""
        indexes = {i for rows in ranges for i, _, _ in _overlaps(self._starts, *rows)}
        require_unchanged([self._parts[index] for index in indexes])

    def _layout(self, part: Part) -> tuple[object, ...]:
        return (
            part.label in self._outside,
            part.is_unmatched,
            *part.schema.items(),
            *part.partitions,
        )

    @cached_property
    def _has_fixed_width(self) -> bool:
        return all(
            dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean
            for part in {self._layout(part): part for part in self._parts}.values()
            for dtype in (part.schema[name] for name in stored_names(part, self.columns))
        )

    @cached_property
    def _digests(self) -> list[str]:
        readings = {
            layout: digest(layout, self.columns, selection)
            for layout, selection in self._selections.items()
        }
        return [
            digest(part.contents or uuid.uuid4().hex, part.partitions, readings[self._layout(part)])
            for part in self._parts
        ]


def require_unchanged(parts: Sequence[Part]) -> None:
    """Refuse a log with a file that was rewritten, replaced or deleted after it was found."""
    remote = [part for part in parts if is_url(part.label)]
    local = [part for part in parts if not is_url(part.label)]
    changes = chain(map(Part.has_changed, local), ordered_map(Part.has_changed, remote, waits=True))
    for part, has_changed in zip(local + remote, changes, strict=True):
        if has_changed:
            raise changed_while_read(part.label)


def _overlaps(starts: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """The parts that a range of rows touches: the index, and the offset and length in each."""
    for index in range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1)):
        first = max(start, starts[index])
        yield index, first - starts[index], min(stop, starts[index + 1]) - first


def _read(
    parts: Sequence[Part], selection: Sequence[pl.Expr], names: Sequence[str] | None
) -> list[pl.DataFrame]:
    """The rows of parts of one layout. Many small files are far quicker to read in one scan."""

    def collected(rows: pl.LazyFrame) -> pl.DataFrame:
        query = rows.select(selection)
        return (query if names is None else query.select(names)).collect()

    def alone(part: Part) -> pl.DataFrame:
        with reading(part.label):
            try:
                frame = collected(part.scan())
            except pl.exceptions.InvalidOperationError as error:
                cause = str(error).partition("\n")[0]
                raise LogError(
                    f"{part.label}: an expression or where fails on its values ({cause}). Correct "
                    "the values or the expression. Dates must be written as 2025-01-31."
                ) from None
        if frame.height != part.rows:
            raise changed_while_read(part.label)
        return frame

    inner = parts[1:-1]
    if len(inner) > 1:
        # If this fails, reading the files one by one tells which is at fault.
        with suppress(pl.exceptions.PolarsError, OSError):
            scan = inner[0].data.scan_with([part.data for part in inner[1:]])
            if scan is not None and (frame := collected(scan)).height == _starts(inner)[-1]:
                return [alone(parts[0]), frame, alone(parts[-1])]
    return [alone(part) for part in parts]


def _draw_for(path: str) -> float:
    """A number in [0, 1) from a file's name and its folder's, wherever the log as a whole lies."""
    return int(digest(PurePath(path).parts[-2:]), 16) / 2**128


def _starts(parts: Sequence[Part]) -> list[int]:
    return list(accumulate((part.rows or 0 for part in parts), initial=0))


def _selections(
    parts: Sequence[Part], columns: Sequence[Column], window: Window | None
) -> list[list[pl.Expr]]:
    """For each part, the expressions that give every column its name and its working type."""
    selections: list[list[pl.Expr]] = [[] for _ in parts]
    for column in columns:
        values, stored = zip(*(_stored(part, column, window) for part in parts), strict=True)
        if window and column.role == CLOCK:
            typed = list(map(window.microseconds, values, stored, (part.label for part in parts)))
        else:
            typed = _typed(parts, column, values, stored)
        for selection, value in zip(selections, typed, strict=True):
            selection.append(value.alias(column.name))
    return selections


def _typed(
    parts: Sequence[Part], column: Column, values: Sequence[pl.Expr], stored: Sequence[pl.DataType]
) -> list[pl.Expr]:
    working = working_type(column, dict(zip(stored, (p.label for p in parts), strict=True)))
    typed = [converted(column, *pair, working) for pair in zip(values, stored, strict=True)]
    if column.role == "time" and working == pl.String:
        # Text with offsets or fractions does not sort by time.
        example = next(index for index, dtype in enumerate(stored) if dtype != pl.Null)
        if as_time := time_reading(_first(parts[example], typed[example])):
            return [as_time(value) for value in typed]
    return typed


def _stored(part: Part, column: Column, window: Window | None) -> tuple[pl.Expr, pl.DataType]:
    """The column's expression in this part, and its type there."""
    is_outside = window is not None and part.label in window.outside
    if _is_spared(part, column) or (is_outside and _lacking(part, column)):
        return pl.repeat(None, pl.len()), pl.Null()
    if isinstance(column.source, pl.Expr):
        value = in_part(column, part)
        if value.meta.is_literal(allow_aliasing=True):
            value = pl.repeat(value, pl.len())
    else:
        name = find_column(column.source, part.columns, part.label)
        assert name is not None, "a missing column has been refused"
        value = column_expr(name)
        if name in part.schema:
            return value, part.schema[name]
    dtype = _type_of(value, part, column)
    if column.role == WHERE and dtype not in (pl.Boolean, pl.Null):
        raise LogError(
            f"{part.label}: where ({column.label}) gives {dtype}, not true or false. Write a "
            "comparison, such as country = 'DE'."
        )
    return value, dtype


def _type_of(value: pl.Expr, part: Part, column: Column) -> pl.DataType:
    named = {WHERE: f"where ({column.label})", CLOCK: "the window's column"}
    what = named.get(column.role, f"the expression for {column.role}")
    rows = part.scan()
    try:
        dtypes = rows.select(value).collect_schema().dtypes()
        # Polars finds some mistakes, such as text compared with a number, only when it runs.
        if tree_of(value) is not None:
            pl.DataFrame(schema=rows.collect_schema()).select(value)
    except (pl.exceptions.PolarsError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise LogError(
            f"{part.label}: {what} does not fit the types of its columns ({cause}). Put 'single "
            "quotes' around text, write a date as '2025-01-31', or CAST the column."
        ) from None
    if len(dtypes) != 1:
        raise LogError(f"{part.label}: {what} does not give one column, but {len(dtypes)}.")
    return dtypes[0]


def _is_spared(part: Part, column: Column) -> bool:
    return part.is_unmatched and column.role not in ("episode", CLOCK)


def _lacking(part: Part, column: Column) -> list[str]:
    names = names_in(column.source)
    return [name for name in names if find_column(name, part.columns, part.label) is None]


def _require_columns(
    originals: Mapping[Part, Part], columns: Sequence[Column], outside: Collection[str]
) -> None:
    """Refuse files that lack columns which others have. A staged copy has only those wanted."""
    examples: dict[object, Part] = {}
    for part in (part for part in originals if part.label not in outside):
        examples.setdefault((part.is_unmatched, *part.columns), part)
    faults = []
    for part in examples.values():
        needed = (column for column in columns if not _is_spared(part, column))
        if names := list(dict.fromkeys(n for own in needed for n in _lacking(part, own))):
            faults.append((part.label, names, originals[part].columns))
    if faults:
        raise lacked_by_some(faults)


def _first(part: Part, text: pl.Expr) -> str | None:
    with reading(part.label):
        first: str | None = part.scan().select(text).head(1).collect().item()
    return first
