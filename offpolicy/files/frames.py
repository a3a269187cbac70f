"""pandas and Arrow data as Polars columns, where one that Polars cannot hold stops no other."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import polars as pl

from offpolicy.errors import OptionError
from offpolicy.files.names import distinct_names
from offpolicy.result import Result

_USUAL_TYPE = r"u?int\d+|float|double|bool|(large_)?string(_view)?|timestamp\[\w+(, tz=UTC)?\]"


def as_frame(source: Any) -> pl.DataFrame:
    """A Polars, pandas or Arrow frame as a Polars frame; a named pandas index becomes columns.

    A column that fits no type of Polars has the type Object, which no role takes.
    """
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    if type(source).__module__.partition(".")[0] == "pandas" and hasattr(source, "columns"):
        columns = list(source.items())
        index = [
            (name, source.index.get_level_values(level).to_series())
            for level, name in enumerate(source.index.names)
            if name is not None and name not in source
        ]
        return _frame((name, _from_pandas(column)) for name, column in index + columns)
    if (table := _arrow_table(source)) is not None:
        return _frame(zip(table.column_names, map(from_arrow, table.columns), strict=True))
    hint = " Give one of its tables, such as .policy." if isinstance(source, Result) else ""
    raise OptionError(
        f"Expected a path or a Polars, pandas or Arrow frame, not {type(source).__name__}.{hint}"
    )


def from_arrow(column: Any) -> pl.Series:
    """An Arrow column in the nearest type of Polars. Times with an offset are turned to UTC."""
    import pyarrow as pa

    if polars_holds(column.type):
        return pl.Series(column)
    if pa.types.is_timestamp(column.type):
        return pl.Series(column.cast(pa.timestamp(column.type.unit, "UTC")))
    if pa.types.is_decimal(column.type):
        return pl.Series(column.cast(pa.string()))
    if pa.types.is_run_end_encoded(column.type):
        from pyarrow.compute import run_end_decode

        return from_arrow(run_end_decode(column))
    return _objects(list(column))


@lru_cache(maxsize=1024)
def polars_holds(arrow_type: Any) -> bool:
    import pyarrow as pa

    # The trial below imports pyarrow.compute, which takes longer than reading a small log.
    if re.fullmatch(_USUAL_TYPE, str(arrow_type)):
        return True
    # On these Polars panics, and prints that it did.
    if "decimal256" in str(arrow_type):
        return False
    try:
        pl.Series(pa.nulls(0, arrow_type))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException):
        return False
    return True


def objects_as_text(column: pl.Series) -> pl.Series:
    """The column in a type that a file can hold."""
    if column.dtype != pl.Object:
        return column
    texts = [None if value is None else str(value) for value in column]
    return pl.Series(column.name, texts, pl.String)


def _arrow_table(source: Any) -> Any:
    """The table that an object exports; None if it exports nothing, or a single column."""
    import pyarrow as pa

    try:
        batches = pa.RecordBatchReader.from_stream(source)
    except (TypeError, pa.ArrowInvalid):
        return None
    return batches.read_all()


def _from_pandas(column: Any) -> pl.Series:
    import pyarrow as pa

    try:
        return from_arrow(pa.array(column, from_pandas=True))
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return _objects(column.astype(object).where(column.notna(), None).tolist())


def _objects(values: list[Any]) -> pl.Series:
    is_null = (value is None or getattr(value, "is_valid", True) is False for value in values)
    present = [None if null else value for null, value in zip(is_null, values, strict=True)]
    return pl.Series(present, dtype=pl.Object)


def _frame(columns: Iterable[tuple[object, pl.Series]]) -> pl.DataFrame:
    named = list(columns)
    names = distinct_names([str(name) for name, _ in named])
    return pl.DataFrame({name: column for name, (_, column) in zip(names, named, strict=True)})
