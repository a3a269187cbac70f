"""How JSON and CSV spell the values that they have no type for, and text that looks like code."""

import polars as pl

# A spreadsheet runs a cell that starts like this, unless the whole cell is a number.
_FORMULA = r"(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def for_json(table: pl.DataFrame) -> pl.DataFrame:
    """The table with bytes in hexadecimal and durations in seconds, at any depth."""
    return table.with_columns(
        _plain(pl.nth(at), dtype).alias(name)
        for at, (name, dtype) in enumerate(table.schema.items())
        if is_respelled(dtype)
    )


def for_csv(table: pl.DataFrame) -> pl.DataFrame:
    """`for_json`, with each list or struct as JSON text."""
    table = for_json(table)
    return table.with_columns(
        _json_text(pl.nth(at)).alias(name)
        for at, (name, dtype) in enumerate(table.schema.items())
        if dtype.is_nested()
    )


def is_respelled(dtype: object) -> bool:
    """Whether `for_json` changes values of this type."""
    if isinstance(dtype, pl.List | pl.Array):
        return is_respelled(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return any(is_respelled(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.Map):
        return dtype.key != pl.String or is_respelled(dtype.value)
    return isinstance(dtype, pl.Binary | pl.Duration | pl.BaseExtension)


def inert(table: pl.DataFrame) -> pl.DataFrame:
    """The table with an apostrophe before each cell and name that a spreadsheet would run.

    Text that already looks guarded gets one more, so that `unguarded` restores any text.
    """
    guarded = table.with_columns(
        _guarded(pl.nth(at).cast(pl.String)).alias(name)
        for at, (name, dtype) in enumerate(table.schema.items())
        if isinstance(dtype, pl.String | pl.Categorical | pl.Enum)
    )
    names = pl.select(_guarded(pl.lit(pl.Series(table.columns, dtype=pl.String)))).to_series()
    return guarded.rename(dict(zip(table.columns, names, strict=True)))


def unguarded(text: pl.Expr) -> pl.Expr:
    """The text without the apostrophe that `inert` gave it."""
    return pl.when(text.str.contains(f"^'+{_FORMULA}")).then(text.str.slice(1)).otherwise(text)


def _guarded(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(f"^'*{_FORMULA}") & ~text.str.contains(_NUMBER)
    return pl.when(is_formula).then("'" + text).otherwise(text)


def _plain(values: pl.Expr, dtype: object) -> pl.Expr:
    if not is_respelled(dtype):
        return values
    match dtype:
        case pl.Binary():
            return values.bin.encode("hex")
        case pl.Duration():
            return values.dt.total_seconds(fractional=True)
        case pl.List():
            return values.list.eval(_plain(pl.element(), dtype.inner))
        case pl.Array():
            return _plain(values.arr.to_list(), pl.List(dtype.inner))
        case pl.Map():
            entries = pl.List(pl.Struct({"key": dtype.key, "value": dtype.value}))
            return _plain(values.map.entries(), entries)
        case pl.Struct():
            fields = (
                _plain(values.struct[at], field.dtype).alias(field.name)
                for at, field in enumerate(dtype.fields)
            )
            return pl.when(values.is_not_null()).then(pl.struct(fields))
    assert isinstance(dtype, pl.BaseExtension)
    return _plain(values.ext.storage(), dtype.ext_storage())


def _json_text(values: pl.Expr) -> pl.Expr:
    # Polars encodes only structs.
    wrapped = pl.struct(v=values).struct.json_encode()
    return pl.when(values.is_not_null()).then(wrapped.str.strip_prefix('{"v":').str.head(-1))
