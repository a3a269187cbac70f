"""Fitting a user's expression to the types of a file's columns, as a database would."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TypeAlias

import polars as pl

from offpolicy.errors import OptionError, listed
from offpolicy.files.cells import any_time
from offpolicy.files.names import find_column
from offpolicy.keys import plain_type
from offpolicy.logs.trees import Tree, comparison, expression_of, nodes, tree_of, values_of

Schema: TypeAlias = Mapping[str, pl.DataType]
_Casts: TypeAlias = Mapping[pl.DataType, pl.DataType]

_ORDERINGS = ("Lt", "LtEq", "Gt", "GtEq", "IsBetween")
_WIDER: _Casts = {
    **dict.fromkeys((pl.Int8(), pl.Int16(), pl.Int32()), pl.Int64()),
    **dict.fromkeys((pl.UInt8(), pl.UInt16(), pl.UInt32()), pl.Int64()),
    pl.UInt64(): pl.Int128(),
}


def fitted(expression: pl.Expr, schema: Schema) -> pl.Expr:
    """The expression as its writer means it, whichever types the file stores.

    Columns are found as loosely as those of roles. Text that is compared with a column of times or
    numbers is a time or a number, and a time without a zone is in UTC. A column of text that is
    ordered against a date must hold dates. Arithmetic on small or unsigned integers does not wrap
    around.
    """
    if (tree := tree_of(expression)) is None:
        return expression
    for node in nodes(tree):
        if isinstance(name := node.get("Column"), str):
            node["Column"] = find_column(name, schema) or name
        if compared := comparison(node):
            test, subject, literals = compared
            _fit_comparison(node, test, expression_of(subject), literals, schema)
        operands, wider = _overflowing(node)
        for operand in operands:
            _widen(operand, schema, wider)
    return expression_of(tree)


def _fit_comparison(
    node: Tree, test: str, subject: pl.Expr, literals: list[Tree], schema: Schema
) -> None:
    dtype, given = _type_of(subject, schema), list(map(values_of, literals))
    if plain_type(dtype) == pl.String and test in _ORDERINGS and all(map(_is_time, given)):
        _replace(node, expression_of(node) & _sorts_by_time(subject))
        return
    for literal, values in zip(literals, given, strict=True):
        _require_no_number_for_time(subject, dtype, values)
        if (typed := _typed(values, dtype)) is not None:
            value = typed.implode() if test == "IsIn" else typed
            _replace(literal, pl.lit(value.to_list()[0], value.dtype))


def _is_time(values: pl.Series) -> bool:
    return values.dtype == pl.String and _typed(values, pl.Datetime()) is not None


def _sorts_by_time(subject: pl.Expr) -> pl.Expr:
    """True, but it fails on text such as 31/01/2025, which does not begin with year and month."""
    text = subject.cast(pl.String)
    unsortable = pl.when(~text.str.contains(r"^\d{4}-\d\d|^$")).then(text)
    return unsortable.str.to_datetime("%+").is_null()


def _replace(node: Tree, expression: pl.Expr) -> None:
    if (tree := tree_of(expression)) is not None:
        node.clear()
        node |= tree


def _require_no_number_for_time(subject: pl.Expr, dtype: pl.DataType, values: pl.Series) -> None:
    """Polars would compare the number with the days or microseconds that it stores."""
    if dtype in (pl.Date, pl.Datetime) and values.dtype.is_numeric():
        raise OptionError(
            f"The dates or times of {listed(subject.meta.root_names())} are compared with the "
            f"number {values[0]}. Write a date in single quotes, as in '2025-01-31'."
        )


def _overflowing(tree: Tree) -> tuple[list[Tree], _Casts]:
    """The operands, if Polars would keep their type though it overflows, and the types to use."""
    match tree:
        case {"BinaryExpr": {"op": "Plus" | "Minus" | "Multiply", "left": left, "right": right}}:
            return [left, right], _WIDER
        case {"Function": {"function": {"Pow": _} | {"Diff": _} | {"Sql": {"Binary": "Mul"}}}}:
            return tree["Function"]["input"], _WIDER
        case {"Function": {"function": "Negate", "input": operands}}:
            # Polars cannot negate an integer of 128 bits.
            return operands, dict.fromkeys(_WIDER, pl.Int64())
    return [], {}


def _widen(operand: Tree, schema: Schema, casts: _Casts) -> None:
    value = expression_of(operand)
    if "Literal" not in operand and (wider := casts.get(_type_of(value, schema))):
        _replace(operand, value.cast(wider))


def _type_of(value: pl.Expr, schema: Schema) -> pl.DataType:
    """Null if it has none, or several. The reader then tells what is wrong."""
    names = value.meta.root_names()
    known = {name: schema[name] for name in names if schema.get(name, pl.Unknown) != pl.Unknown}
    with suppress(pl.exceptions.PolarsError, ValueError):
        (dtype,) = pl.LazyFrame(schema=known).select(value).collect_schema().dtypes()
        return dtype
    return pl.Null()


def _typed(values: pl.Series, column: pl.DataType) -> pl.Series | None:
    """The values in a type that compares with the column; None to leave them as they are."""
    typed = values
    if values.dtype == pl.String and column.is_numeric():
        whole = values.cast(pl.Int64, strict=False)
        typed = values.cast(pl.Float64, strict=False) if whole.has_nulls() else whole
    elif values.dtype == pl.String and column in (pl.Date, pl.Datetime):
        typed = pl.select(any_time(pl.lit(values))).to_series()
    if typed.dtype == pl.Datetime and column == pl.Date and (typed.dt.date() == typed).all():
        typed = typed.dt.date()
    elif typed.dtype == pl.Datetime and isinstance(column, pl.Datetime):
        typed = typed.cast(pl.Datetime("us", column.time_zone))
    is_new = typed.dtype != values.dtype and typed.null_count() == values.null_count()
    return typed if is_new else None
