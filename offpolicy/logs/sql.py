"""SQL text as a Polars expression, and the tree in which an expression can be looked into."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import StringIO
from typing import Any, TypeAlias

import polars as pl

from offpolicy.errors import OptionError
from offpolicy.files.cells import any_time
from offpolicy.files.names import find_column

Tree: TypeAlias = Any

# With more, a tree could be too deep to walk.
_MOST_NODES = 1000
_COMPARISONS = ("Eq", "NotEq", "Lt", "LtEq", "Gt", "GtEq")


def sql_expression(text: str, option: str) -> pl.Expr:
    try:
        return pl.sql_expr(text)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise OptionError(
            f"{option}: {text!r} is no SQL expression ({cause}). Write it as in a query, with "
            "'single quotes' around text and \"double quotes\" around unusual column names."
        ) from None


def sql_condition(text: str) -> pl.Expr:
    """A condition. Polars would take a last word that lacks its AND for a name, and drop it."""
    condition = sql_expression(text, "where")
    try:
        pl.sql_expr(f"({text}\n)")
    except pl.exceptions.PolarsError:
        raise OptionError(
            f"where: {text!r} goes on after its condition. Join conditions with AND or OR."
        ) from None
    return condition


def tree_of(expression: pl.Expr) -> Tree | None:
    """Polars' JSON form of it; None if it is huge, calls Python or would not come back the same."""
    with suppress(pl.exceptions.PolarsError, ImportError):
        text = expression.meta.serialize(format="json")
        is_plain = "Anonymous" not in text and text.count("{") <= _MOST_NODES
        if is_plain and expression_of(tree := json.loads(text)).meta.eq(expression):
            return tree
    return None


def expression_of(tree: Tree) -> pl.Expr:
    return pl.Expr.deserialize(StringIO(json.dumps(tree)), format="json")


def comparison(tree: Tree) -> tuple[str, str, list[Tree]] | None:
    """The test, the column and the literals, if the tree compares a column with literals."""
    match tree:
        case {"BinaryExpr": {"op": test, "left": left, "right": right}} if test in _COMPARISONS:
            sides = [right, left] if "Literal" in left else [left, right]
        case {"Function": {"input": sides, "function": {"Boolean": {**kind}} | {"Sql": {**kind}}}}:
            test = next(iter(kind))
        case _:
            return None
    is_known = test in (*_COMPARISONS, "IsIn", "IsBetween") and "Column" in sides[0]
    is_plain = is_known and len(sides) > 1 and all("Literal" in side for side in sides[1:])
    return (test, sides[0]["Column"], sides[1:]) if is_plain else None


def fitted(expression: pl.Expr, schema: Mapping[str, pl.DataType]) -> pl.Expr:
    """The expression as a database reads it, which Polars does not do without the schema.

    Columns are found as loosely as those of roles. Text that is compared with a column of times or
    numbers is a time or a number, and a time without a zone is in UTC.
    """
    if (tree := tree_of(expression)) is None:
        return expression
    for node in _nodes(tree):
        if isinstance(name := node.get("Column"), str):
            node["Column"] = find_column(name, schema) or name
        test, name, literals = comparison(node) or ("", "", [])
        for literal in literals:
            if (typed := _typed(values_of(literal), schema.get(name, pl.Null()))) is not None:
                value = typed.implode() if test == "IsIn" else typed
                literal |= tree_of(pl.lit(value.to_list()[0], value.dtype))
    return expression_of(tree)


def compared_with_text(expression: Any) -> list[str]:
    """The columns that it treats as labels, so that a text file's "1.10" must not become 1.1."""
    found = filter(None, map(comparison, _nodes(tree_of(expression))))
    return [name for _, name, literals in found if values_of(literals[0]).dtype == pl.String]


def _nodes(tree: Tree) -> Iterator[dict[str, Any]]:
    """Each node, after those within it."""
    if isinstance(tree, dict | list):
        for inner in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(inner)
    if isinstance(tree, dict):
        yield tree


def values_of(literal: Tree) -> pl.Series:
    """A literal's value, or the items of a literal list."""
    values = pl.select(expression_of(literal)).to_series()
    return values.explode() if isinstance(values.dtype, pl.List) else values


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
