"""Reading a table that fits in memory, from a file or from another library's frame."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import polars as pl

from offpolicy.errors import FileError, InputError, OptionError
from offpolicy.files.formats import format_of, known_format, reading
from offpolicy.files.names import folded
from offpolicy.files.storage import is_url, require_plain_url, scan_options
from offpolicy.files.text import TextTable
from offpolicy.result import Result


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
    """The whole table.

    Args:
        expected: Names that a text file's header is likely to have.
        amounts: Picks the columns of a text file that hold amounts. The others hold labels.
    """
    if not isinstance(source, str | os.PathLike):
        return as_frame(source)
    path = os.fspath(source)
    if is_url(path):
        require_plain_url(path)
    if Path(path).is_dir() or (is_url(path) and not known_format(path)):
        return _read_folder(path, lambda file: read_table(file, expected, amounts))
    with reading(path):
        match format_of(path):
            case "parquet":
                return pl.scan_parquet(
                    path, hive_partitioning=False, **scan_options(path)
                ).collect()
            case "ipc":
                return pl.scan_ipc(path, hive_partitioning=False, **scan_options(path)).collect()
            case _:
                table = TextTable(path, expected)
                keys = set(table.columns).difference(amounts(table.columns))
                return table.scan(table.columns, keys).collect()


def _read_folder(folder: str, read: Callable[[str], pl.DataFrame]) -> pl.DataFrame:
    """One table from the parts that Spark or Dask wrote."""
    from offpolicy.files.discovery import find_files, hive_partitions

    files = find_files([folder])
    for file in files:
        format_of(file)
    if any(hive_partitions(os.path.relpath(file, folder)) for file in files):
        raise FileError(f"{folder} is partitioned by a column. Save the table unpartitioned.")
    with reading(folder):
        return pl.concat(map(read, files), how="diagonal_relaxed")


def as_frame(source: Any) -> pl.DataFrame:
    """A Polars, pandas or Arrow frame as a Polars frame; a named pandas index becomes columns."""
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    if type(source).__module__.partition(".")[0] == "pandas":
        named = any(name is not None and name not in source for name in source.index.names)
        try:
            return pl.DataFrame(pl.from_pandas(source, include_index=named))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The pandas frame cannot be read ({error}). Give each column a name of its own "
                "and one type, for example with astype(str)."
            ) from None
    if hasattr(source, "__arrow_c_stream__"):
        return pl.DataFrame(source)
    hint = " Give one of its tables, such as .policy." if isinstance(source, Result) else ""
    raise OptionError(
        f"Expected a path or a Polars, pandas or Arrow frame, not {type(source).__name__}.{hint}"
    )


def label_of(source: object, otherwise: str) -> str:
    """How a message names a source: by its path, if it has one."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise
