"""Printing a result for people, as JSON or as CSV."""

import json
import math
import sys

import polars as pl

from offpolicy.cli.flags import OutputFormat
from offpolicy.cli.terminal import printable
from offpolicy.result import Result, cell_text

_MOST_ROWS = 60
# A spreadsheet runs a cell that starts like this, unless the whole cell is a number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"


def emit(result: Result, format: OutputFormat) -> None:
    """Write the result to standard output."""
    if format == "json":
        print(_as_json(result))
    elif format == "csv":
        sys.stdout.write(_as_csv(next(iter(result.tables().values()))))
    else:
        _show(result)


def _as_json(result: Result) -> str:
    members = {
        name: json.dumps(None if isinstance(value, float) and not math.isfinite(value) else value)
        for name, value in result.scalars().items()
    }
    members |= {name: table.write_json() for name, table in result.tables().items()}
    return "{" + ", ".join(f'"{name}": {text}' for name, text in members.items()) + "}"


def _as_csv(table: pl.DataFrame) -> str:
    table = table.with_columns(_inert(column) for column in table if column.dtype == pl.String)
    table.columns = _inert(pl.Series(table.columns)).to_list()
    return table.write_csv()


def _inert(text: pl.Series) -> pl.Series:
    is_formula = text.str.contains(_FORMULA) & text.cast(pl.Float64, strict=False).is_null()
    return ("'" + text).zip_with(is_formula.fill_null(False), text).alias(text.name)


def _show(result: Result) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else 200, highlight=False)
    console.print(Text(printable(result.summary())), soft_wrap=not console.is_terminal)
    for name, frame in result.shown().items():
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column in frame:
            side = "right" if column.dtype.is_numeric() else "left"
            table.add_column(Text(printable(column.name)), justify=side, overflow="fold")  # type: ignore[arg-type]
        for row in frame.head(_MOST_ROWS).iter_rows():
            table.add_row(*(Text(printable(cell_text(value))) for value in row))
        console.print(Text(f"\n{name.replace('_', ' ').capitalize()}", style="bold"), table)
        if frame.height > _MOST_ROWS:
            console.print(f"... {frame.height - _MOST_ROWS:,} more rows: see --format json or csv")
