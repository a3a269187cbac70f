"""The live rows of one file of a table, under the table's present columns."""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl

from offpolicy.errors import FileError
from offpolicy.files.lazy_rows import LazyRows
from offpolicy.files.storage import is_url, open_file, scan_options
from offpolicy.logs.sources.lake.fields import Field, table_columns
from offpolicy.logs.sources.lake.snapshot import DataFile
from offpolicy.parallel import ordered_map


class FileReader:
    """Opens the file when its rows are first wanted, in whichever process that is."""

    def __init__(
        self, file: DataFile, fields: Sequence[Field], settings: Mapping[str, str] | None
    ) -> None:
        self.file, self.fields, self.settings = file, fields, settings
        # Not `cached_property`, which before Python 3.12 has all threads wait for one file.
        self._stored: Any = None
        self._query: tuple[pl.LazyFrame, list[pl.Expr]] | None = None
        self.rows: int = self._footer().num_rows if file.rows is None else file.rows

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stored": None, "_query": None}

    def scan(self, first: int, stop: int) -> pl.LazyFrame:
        """The rows at these places in the file, without the deleted ones."""
        self._query = stored, columns = self._query or _query([self])
        rows = stored if stop - first == self.rows else stored.slice(first, stop - first)
        if self.file.deleted is not None:
            rows = rows.filter(pl.Series(self.is_live()[first:stop]))
        return rows.select(columns)

    def is_live(self) -> np.ndarray:
        assert self.file.deleted is not None
        return ~np.unpackbits(self.file.deleted, count=self.rows).view(bool)

    def stored(self) -> Any:
        """The file's Arrow schema."""
        if self._stored is not None:
            return self._stored
        if (footer := self._footer()).num_rows != self.rows:
            raise FileError(
                f"{self.file.path} has {footer.num_rows:,} rows, but its table lists "
                f"{self.rows:,}. It was changed in place: restore it, or write its rows again."
            )
        self._stored = footer.schema.to_arrow_schema()
        return self._stored

    def _footer(self) -> Any:
        from pyarrow.parquet import read_metadata

        try:
            with open_file(self.file.path, self.settings) as file:
                return read_metadata(file)
        except FileNotFoundError:
            raise FileError(
                f"{self.file.path} belongs to this version of its table, but is gone. If old "
                "versions were vacuumed or expired, read a newer one."
            ) from None


class LiveRows(LazyRows):
    """Those of the rows from `first` to `stop` that are not deleted."""

    def __init__(self, reader: FileReader, first: int, stop: int) -> None:
        self._reader, self._first, self._stop = reader, first, stop
        self.schema = {field.name: field.dtype for field in reader.fields}
        self.count = stop - first
        if reader.file.deleted is not None:
            self.count = int(np.count_nonzero(reader.is_live()[first:stop]))

    def scan(self, columns: Sequence[str], keys: Collection[str]) -> pl.LazyFrame:
        return self._reader.scan(self._first, self._stop)

    def scan_with(self, following: Sequence[LazyRows]) -> pl.LazyFrame | None:
        files = [self, *following]
        readers = [
            rows._reader
            for rows in files
            if isinstance(rows, LiveRows) and rows.count == rows._reader.rows
        ]
        if len(readers) < len(files):
            return None
        if is_url(self._reader.file.path):
            list(ordered_map(FileReader.stored, readers, waits=True))
        queries = (_query(list(run)) for _, run in groupby(readers, _layout))
        return pl.concat([stored.select(columns) for stored, columns in queries])

    def slice(self, offset: int, length: int) -> LazyRows:
        if length == self.count:
            return self
        first, last = offset, offset + length - 1
        if self._reader.file.deleted is not None:
            live = np.flatnonzero(self._reader.is_live()[self._first : self._stop])
            first, last = int(live[first]), int(live[last])
        return LiveRows(self._reader, self._first + first, self._first + last + 1)


def _layout(reader: FileReader) -> object:
    """Equal for files that hold the same columns under the same names and ids."""
    return reader.stored().remove_metadata().serialize(), list(reader.file.partition)


def _query(readers: Sequence[FileReader]) -> tuple[pl.LazyFrame, list[pl.Expr]]:
    """The stored rows of files of one layout, and the expressions that give the table's columns."""
    first, constants = readers[0], {}
    for field in (field for field in first.fields if field.name in first.file.partition):
        values = [reader.file.partition[field.name] for reader in readers]
        if len(readers) == 1:
            constants[field.name] = pl.repeat(values[0], pl.len(), dtype=field.dtype)
        else:
            ends = pl.lit(pl.Series([reader.rows for reader in readers]).cum_sum())
            places = ends.search_sorted(pl.int_range(pl.len()), side="right")
            constants[field.name] = pl.lit(pl.Series(values, dtype=field.dtype)).gather(places)
    columns = list(table_columns(first.fields, list(first.stored()), constants))
    paths = [reader.file.path for reader in readers]
    options = scan_options(paths[0], first.settings)
    return pl.scan_parquet(paths, hive_partitioning=False, **options), columns
