"""Parquet and Arrow files. Polars scans most; pyarrow reads those that Polars would get wrong.

Those are Arrow streams, files with a column of a type that Polars lacks or with a repeated name,
on which it fails whichever columns are asked for, and files whose footer miscounts their rows.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from offpolicy.files.formats import ARROW_FILE_MARK
from offpolicy.files.frames import from_arrow, objects_as_text, polars_holds
from offpolicy.files.names import distinct_names
from offpolicy.files.storage import open_file, scan_options

_BATCH_ROWS = 65_536


class Stored:
    """Rows of a file that Polars scans. A worker opens it itself, with its own credentials."""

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

    def count(self) -> int:
        return int(self.lazy().select(pl.len()).collect().item())


@dataclass(frozen=True)
class Streamed:
    """A file that pyarrow reads from start to end. What Polars cannot hold becomes text."""

    path: str
    is_parquet: bool
    arrow_schema: Any

    def lazy(self) -> pl.LazyFrame:
        import pyarrow as pa

        names = distinct_names(self.arrow_schema.names)
        types = (_column(pa.nulls(0, dtype)).dtype for dtype in self.arrow_schema.types)

        def frames(
            wanted: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            wanted = wanted or names
            for columns in self._batches([names.index(name) for name in wanted]):
                frame = pl.DataFrame(dict(zip(wanted, map(_column, columns), strict=True)))
                if limit is not None:
                    frame, limit = frame.head(limit), max(0, limit - frame.height)
                yield frame if predicate is None else frame.filter(predicate)

        return register_io_source(frames, schema=dict(zip(names, types, strict=True)))

    def _batches(self, positions: list[int]) -> Iterator[list[Any]]:
        with open_file(self.path) as file:
            yield from (_parquet_batches if self.is_parquet else _arrow_batches)(file, positions)


def open_columnar(path: str, is_parquet: bool) -> tuple[Stored | Streamed, int | None]:
    """The file, and its number of rows if they can be reached by position."""
    import pyarrow as pa

    stored = Stored(path, is_parquet)
    try:
        with open_file(path) as file:
            schema, rows, is_usual = (_parquet_facts if is_parquet else _arrow_facts)(file)
    except (pa.ArrowException, OSError):
        # Polars has types of its own, such as 128-bit integers. If it fails too, it tells why.
        return stored, stored.count()
    if is_usual and len(set(schema.names)) == len(schema) and all(map(polars_holds, schema.types)):
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            stored.lazy().collect_schema()
            return stored, stored.count() if rows is None else rows
    return Streamed(path, is_parquet, schema), None


def _parquet_facts(file: Any) -> tuple[Any, int | None, bool]:
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(file)
    footer = parquet.metadata
    rows = sum(footer.row_group(group).num_rows for group in range(footer.num_row_groups))
    has_interval = any(column.converted_type == "INTERVAL" for column in parquet.schema)
    return parquet.schema_arrow, rows, rows == footer.num_rows and not has_interval


def _arrow_facts(file: Any) -> tuple[Any, int | None, bool]:
    reader = _arrow_reader(file)
    return reader.schema, None, not _is_stream(reader)


def _parquet_batches(file: Any, positions: list[int]) -> Iterator[list[Any]]:
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(file)
    names = parquet.schema_arrow.names
    wanted = [names[position] for position in positions]
    # The reader takes columns by name, in which a dot leads into a struct.
    by_name = all(names.count(name) == 1 and "." not in name for name in wanted)
    for group in range(parquet.num_row_groups):
        for batch in parquet.iter_batches(_BATCH_ROWS, [group], wanted if by_name else None):
            yield [batch.column(column) for column in (wanted if by_name else positions)]


def _arrow_batches(file: Any, positions: list[int]) -> Iterator[list[Any]]:
    batches = _arrow_reader(file)
    if not _is_stream(batches):
        batches = map(batches.get_batch, range(batches.num_record_batches))
    for batch in batches:
        yield [batch.column(position) for position in positions]


def _is_stream(reader: Any) -> bool:
    return hasattr(reader, "read_next_batch")


def _arrow_reader(file: Any) -> Any:
    from pyarrow import ipc

    is_stream = file.read_at(len(ARROW_FILE_MARK), 0) != ARROW_FILE_MARK
    file.seek(0)
    return ipc.open_stream(file) if is_stream else ipc.open_file(file)


def _column(array: Any) -> pl.Series:
    return objects_as_text(from_arrow(array))
