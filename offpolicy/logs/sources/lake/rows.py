"""The live rows of one file of a table, under the table's present columns."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from offpolicy.errors import FileError
from offpolicy.files.lazy_rows import LazyRows
from offpolicy.files.storage import open_file, scan_options
from offpolicy.logs.sources.lake.fields import Field, table_columns
from offpolicy.logs.sources.lake.snapshot import DataFile


class FileReader:
    """Opens the file when its rows are first wanted, in whichever process that is."""

    def __init__(
        self, file: DataFile, fields: Sequence[Field], settings: Mapping[str, str] | None
    ) -> None:
        self.file, self.fields, self._settings = file, fields, settings
        self.rows: int = self._footer().num_rows if file.rows is None else file.rows

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    def scan(self, first: int, stop: int) -> pl.LazyFrame:
        """The rows at these places in the file, without the deleted ones."""
        stored, columns = self._opened
        rows = stored if stop - first == self.rows else stored.slice(first, stop - first)
        if self.file.deleted is not None:
            rows = rows.filter(pl.Series(self.is_live()[first:stop]))
        return rows.select(columns)

    def is_live(self) -> np.ndarray:
        assert self.file.deleted is not None
        return ~np.unpackbits(self.file.deleted, count=self.rows).view(bool)

    @cached_property
    def _opened(self) -> tuple[pl.LazyFrame, list[pl.Expr]]:
        path, footer = self.file.path, self._footer()
        if footer.num_rows != self.rows:
            raise FileError(
                f"{path} has {footer.num_rows:,} rows, but its table lists {self.rows:,}. It was "
                "changed behind the table's back: restore it, or write its rows again."
            )
        columns = table_columns(
            self.fields, list(footer.schema.to_arrow_schema()), self.file.partition
        )
        options = scan_options(path, self._settings)
        return pl.scan_parquet(path, hive_partitioning=False, **options), list(columns)

    def _footer(self) -> Any:
        from pyarrow.parquet import read_metadata

        try:
            with open_file(self.file.path, self._settings) as file:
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

    def slice(self, offset: int, length: int) -> LazyRows:
        if length == self.count:
            return self
        first, last = offset, offset + length - 1
        if self._reader.file.deleted is not None:
            live = np.flatnonzero(self._reader.is_live()[self._first : self._stop])
            first, last = int(live[first]), int(live[last])
        return LiveRows(self._reader, self._first + first, self._first + last + 1)
