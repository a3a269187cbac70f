"""The files or the frame that a log is made of."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any

import polars as pl

from offpolicy.errors import OptionError
from offpolicy.files.discovery import find_files, hive_partitions
from offpolicy.files.formats import format_of, reading
from offpolicy.files.names import find_column
from offpolicy.files.tables import as_frame
from offpolicy.files.text import TextTable
from offpolicy.parallel import ordered_map


@dataclass(frozen=True, eq=False)
class Part:
    """One file or frame.

    Attributes:
        label: Its name in messages: the path of a file.
        data: Its rows.
        schema: The stored types by name; a text file has names only, until it is staged.
        rows: The number of rows, or None when they cannot be reached by position.
        partitions: The constant columns that its folders give it.
    """

    label: str
    data: pl.DataFrame | pl.LazyFrame | TextTable
    schema: dict[str, pl.DataType]
    rows: int | None
    partitions: dict[str, pl.Expr] = field(default_factory=dict)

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
        return self if length == self.rows else replace(self, data=self.data.slice(offset, length))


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
    return _with_partitions(parts)


def scan_part(label: str, scan: pl.LazyFrame) -> Part:
    """The part for a Parquet or Arrow scan, whose footer tells its types and length."""
    with reading(label):
        return Part(
            label, scan, dict(scan.collect_schema()), scan.select(pl.len()).collect().item()
        )


def _frame_part(source: Any) -> Part:
    if isinstance(source, pl.LazyFrame):
        return Part("The log", source, dict(source.collect_schema()), None)
    frame = as_frame(source)
    return Part("The log", frame, dict(frame.schema), frame.height)


def _file_part(path: str, expected: Collection[str]) -> Part:
    match format_of(path):
        case "parquet":
            return scan_part(path, pl.scan_parquet(path, glob=False, hive_partitioning=False))
        case "ipc":
            return scan_part(path, pl.scan_ipc(path, glob=False, hive_partitioning=False))
        case _:
            with reading(path):
                table = TextTable(path, expected)
            return Part(path, table, dict.fromkeys(table.columns, pl.Unknown()), None)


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
