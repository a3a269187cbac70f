"""Looking into a Polars expression, through the tree that is its JSON form."""

import json
from collections.abc import Iterator
from contextlib import suppress
from io import StringIO
from typing import Any, TypeAlias

import polars as pl

Tree: TypeAlias = Any

# With more, a tree could be too deep to walk.
_MOST_NODES = 1000
_COMPARISONS = ("Eq", "NotEq", "Lt", "LtEq", "Gt", "GtEq")


def tree_of(expression: pl.Expr) -> Tree | None:
    """Polars' JSON form of it; None if it is huge, calls Python or would not come back the same."""
    # Serialising a Python function would pickle it, with any model that it holds.
    if "python_udf" in str(expression):
        return None
    with suppress(pl.exceptions.PolarsError, ImportError):
        text = expression.meta.serialize(format="json")
        is_plain = "Anonymous" not in text and text.count("{") <= _MOST_NODES
        if is_plain and expression_of(tree := json.loads(text)).meta.eq(expression):
            return tree
    return None


def expression_of(tree: Tree) -> pl.Expr:
    return pl.Expr.deserialize(StringIO(json.dumps(tree)), format="json")


def nodes(tree: Tree) -> Iterator[dict[str, Any]]:
    """Each node, after those within it."""
    if isinstance(tree, dict | list):
        for inner in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes(inner)
    if isinstance(tree, dict):
        yield tree


def comparison(tree: Tree) -> tuple[str, Tree, list[Tree]] | None:
    """The test, its subject and the literals, if the tree compares something with literals."""
    match tree:
        case {"BinaryExpr": {"op": test, "left": left, "right": right}} if test in _COMPARISONS:
            sides = [right, left] if "Literal" in left else [left, right]
        case {"Function": {"input": sides, "function": {"Boolean": {**kind}} | {"Sql": {**kind}}}}:
            test = next(iter(kind))
        case _:
            return None
    is_known = test in (*_COMPARISONS, "IsIn", "IsBetween") and "Literal" not in sides[0]
    is_plain = is_known and len(sides) > 1 and all("Literal" in side for side in sides[1:])
    return (test, sides[0], sides[1:]) if is_plain else None


def values_of(literal: Tree) -> pl.Series:
    """A literal's value, or the items of a literal list."""
    values = pl.select(expression_of(literal)).to_series()
    return values.explode() if isinstance(values.dtype, pl.List) else values


def labels_in(expression: pl.Expr, gives_labels: bool) -> list[str]:
    """The columns that it treats as labels, so that a text file's "1.10" must not become 1.1.

    These are the ones that it works on as text, and those that it passes on if it `gives_labels`.
    """
    tree = tree_of(expression)
    uses = [tree] * gives_labels + [use for node in nodes(tree) for use in _used_as_text(node)]
    return [name for use in uses for name in _passed_on(use)]


def _used_as_text(tree: Tree) -> list[Tree]:
    if (compared := comparison(tree)) and values_of(compared[2][0]).dtype == pl.String:
        return [compared[1]]
    match tree:
        case {"Function": {"function": {"StringExpr": _}, "input": [*inputs]}}:
            return inputs
        case {"Cast": {"expr": inner, "dtype": {"Literal": "String"}}}:
            return [inner]
    return []


def _passed_on(tree: Tree) -> list[str]:
    """The columns whose values it may give unchanged."""
    match tree:
        case {"Column": str(name)}:
            return [name]
        case {"Alias": [inner, _]}:
            return _passed_on(inner)
        case {"Ternary": {"truthy": first, "falsy": second}}:
            return _passed_on(first) + _passed_on(second)
        case {"Function": {"function": "Coalesce" | "FillNull", "input": inputs}}:
            return [name for inner in inputs for name in _passed_on(inner)]
    return []
