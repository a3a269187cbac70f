"""The files or the frame that a log is made of."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache, partial
from typing import Any

import polars as pl

from offpolicy.errors import LogError, OptionError
from offpolicy.files.columnar import Stored, Streamed, open_columnar
from offpolicy.files.discovery import find_files, hive_partitions
from offpolicy.files.formats import format_of, reading
from offpolicy.files.frames import as_frame
from offpolicy.files.names import folded
from offpolicy.files.storage import Stamp, located, scan_options, stamp_of
from offpolicy.files.text import EmptyFileError, TextTable
from offpolicy.parallel import ordered_map


class Deferred:
    """Rows whose types and number a cache has told, and which are staged only if they are read."""

    def __init__(self, stage: Callable[[], "Part"]) -> None:
        self.staged = cache(stage)

    def lazy(self) -> pl.LazyFrame:
        return self.staged().scan([])


@dataclass(frozen=True, eq=False)
class Part:
    """One file or frame.

    Attributes:
        label: Its name in messages: the path of a file.
        data: Its rows.
        schema: The stored types by name; a text file has names only, until it is staged.
        rows: The number of rows, or None when they cannot be reached by position.
        partitions: The constant columns that its folders give it.
        stamp: A file's size and times when it was found.
        contents: A name for what the file holds, if there is a cache.
        location: A file's path from any working folder.
    """

    label: str
    data: pl.DataFrame | pl.LazyFrame | Stored | Streamed | Deferred | TextTable
    schema: dict[str, pl.DataType]
    rows: int | None
    partitions: dict[str, pl.Expr] = field(default_factory=dict)
    stamp: Stamp | None = None
    contents: str | None = None
    location: str | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.schema, *self.partitions]

    def scan(self, columns: Sequence[str], keys: Collection[str] = ()) -> pl.LazyFrame:
        """A query that has at least these stored columns, and the partition columns."""
        data = self.data
        rows = data.scan(columns, keys) if isinstance(data, TextTable) else data.lazy()
        return rows.with_columns(**self.partitions) if self.partitions else rows

    def sliced(self, offset: int, length: int) -> "Part":
        assert not isinstance(self.data, TextTable | Streamed), "it is staged before it is cut"
        if isinstance(self.data, Deferred):
            staged = self.data.staged()
            if staged.rows != self.rows:
                raise changed_while_read(self.label)
            return replace(self, data=staged.data).sliced(offset, length)
        if length == self.rows:
            return self
        return replace(self, data=self.data.slice(offset, length), rows=length)

    def has_changed(self) -> bool:
        with reading(self.label):
            return self.stamp is not None and stamp_of(self.location or self.label) != self.stamp


def scan_together(parts: Sequence[Part]) -> pl.LazyFrame | None:
    """One scan of parts with one schema, without their partitions, if all are Parquet files."""
    paths = [p.data.whole_parquet_file if isinstance(p.data, Stored) else None for p in parts]
    files = [path for path in paths if path]
    if len(files) < len(parts):
        return None
    return pl.scan_parquet(files, hive_partitioning=False, **scan_options(files[0]))


def changed_while_read(label: str) -> LogError:
    return LogError(f"{label} changed while it was being read. Run again.")


def open_parts(source: Any, expected: Collection[str]) -> list[Part]:
    """The parts of a source, in order. `expected` helps to find a text file's header."""
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if not sources:
        raise OptionError("No log was given. Name a file, a folder or a glob.")
    paths = [item for item in sources if isinstance(item, str | os.PathLike)]
    if not paths:
        return [_frame_part(frame) for frame in sources]
    if len(paths) < len(sources):
        raise OptionError("A list of logs holds either paths or frames, not both.")
    parts = list(ordered_map(partial(_file_part, expected=expected), find_files(paths)))
    if not any(part.schema for part in parts):
        raise EmptyFileError(parts[0].label)
    return _with_partitions([replace(part, location=located(part.label)) for part in parts])


def _frame_part(source: Any) -> Part:
    if isinstance(source, pl.LazyFrame):
        return Part("The log", source, dict(source.collect_schema()), None)
    frame = as_frame(source)
    return Part("The log", frame, dict(frame.schema), frame.height)


def _file_part(path: str, expected: Collection[str]) -> Part:
    with reading(path):
        stamp, kind = stamp_of(path), format_of(path)
        if kind in ("parquet", "ipc"):
            data, rows = open_columnar(located(path), kind == "parquet")
            return Part(path, data, dict(data.lazy().collect_schema()), rows, stamp=stamp)
        try:
            table = TextTable(path, expected)
        except EmptyFileError:
            return Part(path, pl.LazyFrame(), {}, 0, stamp=stamp)
    schema: dict[str, pl.DataType] = dict.fromkeys(table.columns, pl.Unknown())
    return Part(path, table, schema, None if table.has_rows else 0, stamp=stamp)


def _with_partitions(parts: list[Part]) -> list[Part]:
    found = [hive_partitions(part.label) for part in parts]
    keys = {key for partitions in found for key in partitions}
    types = {key: _partition_type({each.get(key) for each in found}) for key in keys}
    return [
        replace(
            part,
            partitions={
                key: pl.lit(text and types[key][0](text), types[key][1])
                for key, text in partitions.items()
                if folded(key) not in map(folded, part.schema)
            },
        )
        for part, partitions in zip(parts, found, strict=True)
    ]


def _partition_type(texts: set[str | None]) -> tuple[Callable[[str], Any], pl.DataType]:
    """Whole numbers or dates if every value is spelled back exactly, and text otherwise."""
    candidates: list[tuple[Callable[[str], Any], pl.DataType]] = [
        (int, pl.Int64()),
        (date.fromisoformat, pl.Date()),
    ]
    for parse, dtype in candidates:
        try:
            if all(text is None or (str(parse(text)) == text and len(text) < 19) for text in texts):
                return parse, dtype
        except ValueError:
            continue
    return str, pl.String()
