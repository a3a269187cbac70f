"""What every command returns: named tables, a few scalars, and the answer in words."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from html import escape
from typing import Any, ClassVar

import polars as pl

from offpolicy.printing import cell_text, printable

_MOST_ROWS = 30
_POINTS = ("value", "std_error", "difference", "relative")


class Result(ABC):
    """Base of the result dataclasses; declare them with `@dataclass(frozen=True, repr=False)`.

    Fields that hold a frame are the result's tables, and the first is the main one. Fields that
    hold a number, text, None or a tuple of those are its scalars.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        """Every summary quotes users' text, and is made to be printed."""
        if "summary" in vars(cls):
            cls.summary = _made_printable(cls.summary)  # type: ignore[method-assign, assignment]

    def tables(self) -> dict[str, pl.DataFrame]:
        """The tables by name, the main one first."""
        return self._fields_of(pl.DataFrame)

    def scalars(self) -> dict[str, Any]:
        """The settings and single figures that go with the tables."""
        return self._fields_of(bool, int, float, str, tuple, type(None))

    @abstractmethod
    def summary(self) -> str:
        """The answer in plain words."""

    def shown(self) -> dict[str, pl.DataFrame]:
        """The tables that a person sees under the summary."""
        name, main = next(iter(self.tables().items()))
        return {name: main}

    def _fields_of(self, *kinds: type) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, kinds)}

    def __repr__(self) -> str:
        tables = [f"{name}\n{table_text(table)}" for name, table in self.shown().items()]
        return "\n\n".join([self.summary(), *tables])

    def _repr_html_(self) -> str:
        words = f'<p style="white-space: pre-wrap; max-width: 50em">{escape(self.summary())}</p>'
        tables = "".join(_html_table(name, table) for name, table in self.shown().items())
        # These classes keep Jupyter from typesetting what stands between two dollar signs.
        inert = "tex2jax_ignore mathjax_ignore"
        return f'<div class="{inert}" style="overflow-x: auto">{words}{tables}</div>'


def _made_printable(summary: Callable[[Any], str]) -> Callable[[Any], str]:
    return wraps(summary)(lambda result: printable(summary(result)))


def table_text(table: pl.DataFrame) -> str:
    """A table as Polars prints it, but safe for a terminal."""
    return printable(str(table))


def _html_table(name: str, table: pl.DataFrame) -> str:
    head = table.head(_MOST_ROWS if table.height <= _MOST_ROWS else _MOST_ROWS // 3)
    note = ""
    if "lower" in head and ("verdict" in head or "decision" in head) and head["lower"].has_nulls():
        # A number without an interval is no answer, and must not look like one.
        points = pl.selectors.by_name(_POINTS, require_all=False).as_expr()
        head = head.with_columns(pl.when(pl.col("lower").is_not_null()).then(points))
        note = "Rows without numbers have too little evidence. "
    if rest := table.height - head.height:
        note += f"{rest:,} more rows are in the result's tables."
    header = "".join(f"<th>{escape(column)}</th>" for column in head.columns)
    rows = ("".join(f"<td>{escape(cell_text(cell))}</td>" for cell in row) for row in head.rows())
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return (
        f"<h4>{escape(name.replace('_', ' ').capitalize())}</h4>"
        f"<table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>"
        + (f"<small>{note.strip()}</small>" if note else "")
    )
