"""Reading any range of a log's rows, with one name and one type for each column."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from offpolicy.errors import LogError, suggestion
from offpolicy.files.cells import time_reading
from offpolicy.files.formats import reading
from offpolicy.files.names import find_column
from offpolicy.logs.columns import ROW, Column, column_expr, converted, working_type
from offpolicy.logs.parts import Part
from offpolicy.logs.scan import Logs
from offpolicy.logs.scratch import Scratch
from offpolicy.logs.staging import staged, with_whole_log_expressions


@dataclass(frozen=True)
class Piece:
    """A range of rows that one task reads: a labelled query for each file that it touches."""

    start: int
    stop: int
    queries: tuple[tuple[str, pl.LazyFrame], ...]

    def read(self, names: Sequence[str] | None = None) -> pl.DataFrame:
        """The named columns, or else all of them and the row numbers."""
        frames = []
        for label, query in self.queries:
            with reading(label):
                frames.append((query if names is None else query.select(names)).collect())
        frame = pl.concat(frames, rechunk=True).rechunk()
        if frame.height != self.stop - self.start:
            raise LogError(f"{self.queries[0][0]} changed while it was being read. Run again.")
        if names is None:
            frame.insert_column(frame.width, pl.Series(ROW, np.arange(self.start, self.stop)))
        return frame


class Reader:
    """The wanted columns of a log, as one long table whose rows are numbered in file order."""

    def __init__(self, logs: Logs, columns: Sequence[Column], scratch: Scratch) -> None:
        parts = [part for part in staged(logs.parts, columns, scratch) if part.rows]
        if not parts:
            raise LogError(f"{logs.label} has no rows. Check the path, and the job that writes it.")
        self._labels = [part.label for part in parts]
        self._file_starts = _starts(parts)
        self.rows = self._file_starts[-1]
        self._parts, columns = with_whole_log_expressions(parts, columns, scratch)
        self._starts = _starts(self._parts)
        examples = {_layout(part): part for part in reversed(self._parts)}
        self._selections = dict(
            zip(examples, _selections(list(examples.values()), columns), strict=True)
        )

    def file_of(self, row: int) -> tuple[str, int]:
        """The file that holds a row, and the row's number there, from 1."""
        index = bisect_right(self._file_starts, row) - 1
        return self._labels[index], row - self._file_starts[index] + 1

    def cuts(self, size: int) -> list[int]:
        """Row numbers that cut the log into ranges of about `size`, at files' edges if possible."""
        cuts = [0]
        for start, stop in pairwise(self._starts):
            if stop - cuts[-1] > size and start > cuts[-1]:
                cuts.append(start)
            if (shares := -((start - stop) // size)) > 1:
                cuts += [start + (stop - start) * share // shares for share in range(1, shares + 1)]
        return cuts if cuts[-1] == self.rows else [*cuts, self.rows]

    def piece(self, start: int, stop: int) -> Piece:
        queries = []
        for index in range(
            bisect_right(self._starts, start) - 1, bisect_right(self._starts, stop - 1)
        ):
            part, first = self._parts[index], max(start, self._starts[index])
            rows = part.sliced(
                first - self._starts[index], min(stop, self._starts[index + 1]) - first
            )
            queries.append((part.label, _select(rows, self._selections[_layout(part)])))
        return Piece(start, stop, tuple(queries))


def _starts(parts: Sequence[Part]) -> list[int]:
    return list(accumulate((part.rows or 0 for part in parts), initial=0))


def _layout(part: Part) -> tuple[object, ...]:
    return *part.schema.items(), *part.partitions


def _select(part: Part, selection: Sequence[pl.Expr]) -> pl.LazyFrame:
    return part.scan([]).select(selection)


def _selections(parts: Sequence[Part], columns: Sequence[Column]) -> list[list[pl.Expr]]:
    """For each part, the expressions that give every column its name and its working type."""
    selections: list[list[pl.Expr]] = [[] for _ in parts]
    for column in columns:
        values, stored = zip(*(_stored(part, column) for part in parts), strict=True)
        working = working_type(column, dict(zip(stored, (p.label for p in parts), strict=True)))
        typed = [converted(column, *pair, working) for pair in zip(values, stored, strict=True)]
        is_text_time = column.role == "time" and working == pl.String
        # Text with offsets or fractions does not sort by time.
        if is_text_time and (as_time := time_reading(_first(parts[0], typed[0]))):
            typed = [as_time(value) for value in typed]
        for selection, value in zip(selections, typed, strict=True):
            selection.append(value.alias(column.name))
    return selections


def _stored(part: Part, column: Column) -> tuple[pl.Expr, pl.DataType]:
    """The column's expression in this part, and its type there."""
    if isinstance(column.source, pl.Expr):
        value = column.source
        if value.meta.is_literal(allow_aliasing=True):
            value = pl.repeat(value, pl.len())
    elif (name := find_column(column.source, part.columns)) is not None:
        value = column_expr(name)
        if name in part.schema:
            return value, part.schema[name]
    else:
        raise LogError(
            f"{part.label} has no column {column.source!r}, though other files of the log do. "
            f"{suggestion(column.source, part.columns)} Add the column, or leave the file out."
        )
    try:
        (dtype,) = _select(part, [value]).collect_schema().dtypes()
    except (pl.exceptions.PolarsError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise LogError(
            f"{part.label}: the expression for {column.role} does not give one column ({cause})."
        ) from None
    return value, dtype


def _first(part: Part, text: pl.Expr) -> str | None:
    with reading(part.label):
        first: str | None = _select(part, [text]).head(1).collect().item()
    return first
