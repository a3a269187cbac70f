"""A stream of rows, kept in a file for as long as anything may read them."""

import weakref
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from offpolicy.files.columnar import Stored
from offpolicy.files.formats import needing_room
from offpolicy.files.frames import from_arrow, objects_as_text
from offpolicy.files.names import distinct_names
from offpolicy.files.tables import FilePath
from offpolicy.logs.columns import column_expr
from offpolicy.logs.scratch import Scratch, require_shared

_ROWS_PER_GROUP = 131_072
_UUID = r"^(.{8})(.{4})(.{4})(.{4})"


class Spooled(Stored):
    """The batches of an Arrow stream, of which only one is in memory at a time."""

    def __init__(self, arrow_schema: Any, batches: Iterable[Any], parent: FilePath | None) -> None:
        scratch = Scratch(parent)
        close = weakref.finalize(self, scratch.close)
        try:
            with needing_room(scratch.parent):
                self._types = _write(arrow_schema, batches, path := scratch.new_path())
        except BaseException:
            close()
            raise
        super().__init__(str(path))
        self.schema |= self._types

    def scan(self, columns: Sequence[str], keys: Collection[str]) -> pl.LazyFrame:
        require_shared(Path(self._path).parent)
        numbers = (column_expr(name).cast(dtype) for name, dtype in self._types.items())
        return super().scan(columns, keys).with_columns(numbers)


def _write(arrow_schema: Any, batches: Iterable[Any], path: Path) -> dict[str, pl.DataType]:
    """Gives the types of PostgreSQL's `numeric` columns, which arrive as text.

    They are floats if any value has a fraction. Whole numbers too long for Int64 stay text.
    """
    from pyarrow import nulls
    from pyarrow.parquet import ParquetWriter

    names = distinct_names(arrow_schema.names)
    kinds = dict(zip(names, map(_database_type, arrow_schema), strict=True))
    numeric = {name for name, kind in kinds.items() if kind == "numeric"}
    fractions, long = set[str](), set[str]()
    empty = (nulls(0, _stored_type(each)) for each in arrow_schema.types)
    schema = _frame(empty, kinds).to_arrow().schema
    with ParquetWriter(path, schema, compression="lz4", use_dictionary=False) as file:
        for batch in batches:
            rows = _frame(batch.columns, kinds)
            for name in numeric - fractions:
                if not rows[name].str.contains(r"^-?\d+$").all():
                    fractions.add(name)
                elif rows[name].cast(pl.Int64, strict=False).count() < rows[name].count():
                    long.add(name)
            file.write_table(rows.to_arrow(), _ROWS_PER_GROUP)
    return dict.fromkeys(numeric - long, pl.Int64()) | dict.fromkeys(fractions, pl.Float64())


def _database_type(arrow_field: Any) -> str:
    """PostgreSQL's name for the type, with _ before that of an array."""
    return str((arrow_field.metadata or {}).get(b"POSTGRESQL:type", b"").decode())


def _stored_type(arrow_type: Any) -> Any:
    """The type without the driver's own marks, which Polars does not know."""
    import pyarrow as pa

    if pa.types.is_list(arrow_type):
        return pa.list_(_stored_type(arrow_type.value_type))
    return getattr(arrow_type, "storage_type", arrow_type)


def _frame(arrays: Iterable[Any], kinds: dict[str, str]) -> pl.DataFrame:
    columns = {}
    for (name, kind), array in zip(kinds.items(), arrays, strict=True):
        column = objects_as_text(from_arrow(array.cast(_stored_type(array.type))))
        if kind == "uuid":
            column = column.bin.encode("hex").str.replace(_UUID, "$1-$2-$3-$4-")
        columns[name] = column.cast(pl.List(pl.Float64)) if kind == "_numeric" else column
    return pl.DataFrame(columns)
