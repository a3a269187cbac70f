"""The files or the frame that a log is made of."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache, partial
from typing import Any

import polars as pl

from offpolicy.errors import LogError, OptionError
from offpolicy.files.discovery import find_files, hive_partitions
from offpolicy.files.formats import format_of, reading
from offpolicy.files.names import find_column
from offpolicy.files.storage import Stamp, is_url, located, scan_options, stamp_of
from offpolicy.files.tables import as_frame
from offpolicy.files.text import TextTable
from offpolicy.parallel import ordered_map

_MANY_FILES = 150


class Stored:
    """Rows of a Parquet or Arrow file. A worker opens it itself, with its own credentials."""

    def __init__(
        self, path: str, is_parquet: bool = True, rows: tuple[int, int] | None = None
    ) -> None:
        self._path, self._is_parquet, self._rows = path, is_parquet, rows
        scan = pl.scan_parquet if is_parquet else pl.scan_ipc
        # Slices share one scan, which reads the footer once.
        self._scan = cache(lambda: scan(path, hive_partitioning=False, **scan_options(path)))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Stored, (self._path, self._is_parquet, self._rows)

    @property
    def whole_parquet_file(self) -> str | None:
        return self._path if self._is_parquet and self._rows is None else None

    def lazy(self) -> pl.LazyFrame:
        return self._scan().slice(*self._rows) if self._rows else self._scan()

    def slice(self, offset: int, length: int) -> "Stored":
        start = offset + (self._rows[0] if self._rows else 0)
        sliced = Stored(self._path, self._is_parquet, (start, length))
        sliced._scan = self._scan
        return sliced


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
    """

    label: str
    data: pl.DataFrame | pl.LazyFrame | Stored | Deferred | TextTable
    schema: dict[str, pl.DataType]
    rows: int | None
    partitions: dict[str, pl.Expr] = field(default_factory=dict)
    stamp: Stamp | None = None
    contents: str | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.schema, *self.partitions]

    def scan(self, columns: Sequence[str], keys: Collection[str] = ()) -> pl.LazyFrame:
        """A query that has at least these stored columns, and the partition columns."""
        data = self.data
        rows = data.scan(columns, keys) if isinstance(data, TextTable) else data.lazy()
        return rows.with_columns(**self.partitions) if self.partitions else rows

    def sliced(self, offset: int, length: int) -> "Part":
        assert not isinstance(self.data, TextTable), "text is staged before it is cut"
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
            return self.stamp is not None and stamp_of(self.label) != self.stamp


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
    files = find_files(paths)
    open_file = partial(_file_part, expected=expected, among_many=len(files) > _MANY_FILES)
    parts = list(ordered_map(open_file, files))
    return _with_partitions(parts)


def stored_part(label: str, stored: Stored, among_many: bool = False) -> Part:
    """The part for a Parquet or Arrow file, whose footer tells its types and length."""
    with reading(label):
        scan = stored.lazy()
        schema = dict(scan.collect_schema())
        return Part(label, stored, schema, _count_rows(label, scan, among_many))


def _count_rows(path: str, scan: pl.LazyFrame, among_many: bool) -> int:
    """pyarrow takes long to import, and then reads a footer in a tenth of the time of a query."""
    if among_many and format_of(path) == "parquet" and not is_url(path):
        from pyarrow.parquet import read_metadata

        with suppress(ValueError, OSError):
            return int(read_metadata(path).num_rows)
    return int(scan.select(pl.len()).collect().item())


def _frame_part(source: Any) -> Part:
    if isinstance(source, pl.LazyFrame):
        return Part("The log", source, dict(source.collect_schema()), None)
    frame = as_frame(source)
    return Part("The log", frame, dict(frame.schema), frame.height)


def _file_part(path: str, expected: Collection[str], among_many: bool) -> Part:
    kind = format_of(path)
    with reading(path):
        stamp = stamp_of(path)
        if kind in ("csv", "jsonl"):
            table = TextTable(path, expected)
            return Part(path, table, dict.fromkeys(table.columns, pl.Unknown()), None, stamp=stamp)
    stored = Stored(located(path), kind == "parquet")
    return replace(stored_part(path, stored, among_many), stamp=stamp)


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
                if not find_column(key, part.schema)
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
