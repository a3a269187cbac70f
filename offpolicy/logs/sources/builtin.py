"""The sources that `scan_logs` makes of paths and frames."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

import polars as pl

from offpolicy.errors import OptionError, counted
from offpolicy.files.discovery import find_files, hive_partitions
from offpolicy.files.formats import known_format, reading
from offpolicy.files.frames import as_frame
from offpolicy.files.lazy_rows import FrameRows
from offpolicy.files.names import folded
from offpolicy.files.storage import is_url, located, stamp_of
from offpolicy.files.tables import FilePath, open_rows
from offpolicy.files.text import EmptyFileError
from offpolicy.logs.sources.lake.table import LakeTable, recognised
from offpolicy.logs.sources.parts import Part, Source
from offpolicy.logs.sources.query.source import Query
from offpolicy.parallel import ordered_map

_DATABASE = re.compile(r"(postgres(ql)?(\+\w+)?|sqlite)://")


def as_source(given: Any, scratch: FilePath | None) -> Source:
    """A source itself, or the source of a table, of paths or of frames."""
    items = list(given) if isinstance(given, list | tuple) else [given]
    if not items:
        raise OptionError("No log was given. Name a file, a folder or a glob.")
    if len(items) == 1 and isinstance(items[0], Source):
        return items[0].spooling_in(scratch) if isinstance(items[0], Query) else items[0]
    if any(isinstance(item, str) and _DATABASE.match(item) for item in items):
        raise OptionError("A database needs a query: --query SQL, or in Python Query(sql, uri).")
    if len(items) == 1 and recognised(items[0]):
        return LakeTable(items[0])
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    if 0 < len(paths) < len(items):
        raise OptionError("A list of logs holds either paths or frames, not both.")
    return FileSource(paths) if paths else FrameSource(items)


class FrameSource(Source):
    """Polars, pandas and Arrow frames, and Polars queries."""

    def __init__(self, frames: Sequence[Any]) -> None:
        self._parts = list(map(_frame_part, frames))

    def parts(self, expected: Collection[str]) -> list[Part]:
        return self._parts


class FileSource(Source):
    """Files, folders, globs and URLs. Folders named `key=value` give their files a column."""

    def __init__(self, named: Sequence[FilePath]) -> None:
        self._named = named
        self.paths = [located(os.path.expanduser(path)) for path in named]  # noqa: PTH111

    def parts(self, expected: Collection[str]) -> list[Part]:
        files, opened = find_files(self._named), partial(_file_part, expected=expected)
        are_far = all(map(is_url, files))
        # Opening a local Parquet file is all Python, which threads would only slow down.
        are_quick = not are_far and all(known_format(file) == "parquet" for file in files)
        parts = list(map(opened, files) if are_quick else ordered_map(opened, files, waits=are_far))
        if not any(part.schema for part in parts):
            raise EmptyFileError(parts[0].label)
        return _with_partitions(parts)


def _frame_part(given: Any) -> Part:
    if isinstance(given, pl.LazyFrame):
        return Part.of("The log", FrameRows(given, None))
    frame = as_frame(given)
    description = f"a table of {counted(frame.height, 'row')}"
    return Part.of("The log", FrameRows(frame, frame.height), description=description)


def _file_part(path: str, expected: Collection[str]) -> Part:
    with reading(path):
        stamp = stamp_of(path)
        rows = open_rows(path, expected)
        return Part.of(path, rows, stamp=stamp, size=stamp.size, location=located(path))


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
