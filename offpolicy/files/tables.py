"""Reading a table that fits in memory, from a file or from another library's frame."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol, TypeAlias

import polars as pl

from offpolicy.errors import FileError
from offpolicy.files.columnar import open_columnar
from offpolicy.files.discovery import find_files, hive_partitions, unescaped
from offpolicy.files.formats import format_of, reading
from offpolicy.files.frames import as_frame
from offpolicy.files.lazy_rows import FrameRows, LazyRows
from offpolicy.files.names import folded
from offpolicy.files.storage import located
from offpolicy.files.text import EmptyFileError, TextTable
from offpolicy.forking import require_running_polars


class ArrowStream(Protocol):
    """A pandas frame, an Arrow table, or anything else that exports an Arrow stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


FilePath: TypeAlias = str | os.PathLike[str]
TableSource: TypeAlias = FilePath | pl.DataFrame | pl.LazyFrame | ArrowStream


def _usual_amounts(columns: Sequence[str]) -> list[str]:
    return [name for name in columns if folded(name) in ("probability", "reward", "value")]


def read_table(
    source: TableSource,
    expected: Collection[str] = (),
    amounts: Callable[[Sequence[str]], Collection[str]] = _usual_amounts,
) -> pl.DataFrame:
    """The whole table, from a frame, a file, or the parts that a folder or a glob names.

    Args:
        expected: Names that a text file's header is likely to have.
        amounts: Picks the columns of a text file that hold amounts. The others hold labels.
    """
    require_running_polars()
    if not isinstance(source, str | os.PathLike):
        return as_frame(source)
    path = os.fspath(source)
    files = find_files([path])
    spelled_out = hive_partitions(f"{unescaped(path)}/part").items()
    if any(hive_partitions(file).items() - spelled_out for file in files):
        raise FileError(f"{path} is partitioned by a column. Save the table unpartitioned.")
    parts = []
    for file in files:
        with reading(file):
            rows = open_rows(file, expected)
            if names := list(rows.schema):
                parts.append(rows.scan(names, set(names).difference(amounts(names))).collect())
    if not parts:
        raise EmptyFileError(path)
    with reading(path):
        return _stacked([part for part in parts if part.height] or parts[:1])


def open_rows(path: str, expected: Collection[str]) -> LazyRows:
    """A file of any format. An empty text file has no columns."""
    kind = format_of(path)
    if kind in ("parquet", "ipc"):
        return open_columnar(located(path), kind == "parquet")
    try:
        return TextTable(path, expected)
    except EmptyFileError:
        return FrameRows(pl.DataFrame(), 0)


def _stacked(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One table of all parts. A column whose types clash has the type Object."""
    if len(parts) == 1:
        return parts[0]
    columns = {}
    for name in dict.fromkeys(name for part in parts for name in part.columns):
        pieces = [
            part[name] if name in part else pl.Series(dtype=pl.Null).clear(part.height)
            for part in parts
        ]
        try:
            frames = [piece.to_frame("values") for piece in pieces]
            columns[name] = pl.concat(frames, how="vertical_relaxed").to_series()
        except pl.exceptions.PolarsError:
            columns[name] = pl.Series([v for p in pieces for v in p.to_list()], dtype=pl.Object)
    return pl.DataFrame(columns)


def label_of(source: object, otherwise: str) -> str:
    """How a message names a source: by its path, if it has one."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise
