"""Parquet and Arrow files. Polars scans most; pyarrow reads those that Polars would get wrong.

Those are Arrow streams, files with a column of a type that Polars lacks or with a repeated name,
on which it fails whichever columns are asked for, and files whose footer miscounts their rows.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

import polars as pl
from polars.io.plugins import register_io_source

from offpolicy.files.formats import ARROW_FILE_MARK
from offpolicy.files.frames import from_arrow, objects_as_text, polars_holds
from offpolicy.files.lazy_rows import LazyRows
from offpolicy.files.names import distinct_names
from offpolicy.files.storage import StoreOutage, open_file, scan_options

_Layout: TypeAlias = tuple[str, bytes | None]

_BATCH_ROWS = 65_536
# A log's many files mostly have one layout, so Polars need not be asked about each.
_SCHEMAS: dict[_Layout, dict[str, pl.DataType]] = {}
_MOST_SCHEMAS = 256


class Stored(LazyRows):
    """A file that Polars scans. A worker opens it itself, with its own credentials."""

    def __init__(
        self,
        path: str,
        is_parquet: bool = True,
        count: int | None = None,
        schema: dict[str, pl.DataType] | None = None,
    ) -> None:
        self._path, self._is_parquet = path, is_parquet
        self.count = self._query.select(pl.len()).collect().item() if count is None else count
        self.schema = dict(schema or self._query.collect_schema())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_query"}

    def scan(self, columns: Sequence[str], keys: Collection[str]) -> pl.LazyFrame:
        return self._query

    def scan_with(self, following: Sequence[LazyRows]) -> pl.LazyFrame | None:
        files = [self, *following]
        paths = [rows._path for rows in files if type(rows) is Stored and rows._is_parquet]
        if len(paths) < len(files):
            return None
        return pl.scan_parquet(paths, hive_partitioning=False, **scan_options(self._path))

    @cached_property
    def _query(self) -> pl.LazyFrame:
        """Slices share it, so that the footer is read once."""
        scan = pl.scan_parquet if self._is_parquet else pl.scan_ipc
        return scan(self._path, hive_partitioning=False, **scan_options(self._path))


class Streamed(LazyRows):
    """A file that pyarrow reads from start to end. What Polars cannot hold becomes text."""

    def __init__(self, path: str, is_parquet: bool, arrow_schema: Any) -> None:
        import pyarrow as pa

        self._path, self._batches = path, _parquet_batches if is_parquet else _arrow_batches
        types = (_column(pa.nulls(0, dtype)).dtype for dtype in arrow_schema.types)
        self.schema = dict(zip(distinct_names(arrow_schema.names), types, strict=True))

    def scan(self, columns: Sequence[str], keys: Collection[str]) -> pl.LazyFrame:
        names = list(self.schema)

        def frames(
            wanted: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            wanted = wanted or names
            with open_file(self._path) as file:
                for arrays in self._batches(file, [names.index(name) for name in wanted]):
                    frame = pl.DataFrame(dict(zip(wanted, map(_column, arrays), strict=True)))
                    if limit is not None:
                        frame, limit = frame.head(limit), max(0, limit - frame.height)
                    yield frame if predicate is None else frame.filter(predicate)

        return register_io_source(frames, schema=self.schema)


def open_columnar(path: str, is_parquet: bool) -> LazyRows:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    layout = rows = None
    try:
        with open_file(path) as file:
            if is_parquet:
                layout, rows = _layout_and_rows(parquet := ParquetFile(file))
                if rows is not None and (known := _SCHEMAS.get(layout)):
                    return Stored(path, True, rows, known)
                has_interval = any(each.converted_type == "INTERVAL" for each in parquet.schema)
                schema, is_usual = parquet.schema_arrow, rows is not None and not has_interval
            else:
                reader = _arrow_reader(file)
                schema, is_usual = reader.schema, not _is_stream(reader)
    except StoreOutage:
        raise
    except (pa.ArrowException, OSError):
        # Polars has types of its own, such as 128-bit integers. If it fails too, it tells why.
        return Stored(path, is_parquet)
    if is_usual and len(set(schema.names)) == len(schema) and all(map(polars_holds, schema.types)):
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            stored = Stored(path, is_parquet, rows)
            if layout and len(_SCHEMAS) < _MOST_SCHEMAS:
                _SCHEMAS[layout] = stored.schema
            return stored
    return Streamed(path, is_parquet, schema)


def _layout_and_rows(parquet: Any) -> tuple[_Layout, int | None]:
    """All that a file's types follow from, and its rows unless its footer miscounts them."""
    footer = parquet.metadata
    rows = sum(footer.row_group(group).num_rows for group in range(footer.num_row_groups))
    # The first line of the schema's text is the object's address.
    columns = str(parquet.schema).partition("\n")[2]
    layout = columns, (footer.metadata or {}).get(b"ARROW:schema")
    return layout, rows if rows == footer.num_rows else None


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
