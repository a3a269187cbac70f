"""Printing a result for people, as JSON or as CSV."""

import json
import math
import re
import sys
from io import TextIOWrapper
from typing import TYPE_CHECKING

from offpolicy.cli.flags import OutputFormat
from offpolicy.cli.terminal import write
from offpolicy.printing import cell_text, printable

if TYPE_CHECKING:
    from offpolicy.result import Result

_MOST_ROWS = 60


def emit(result: "Result", format: OutputFormat) -> None:
    """Write the result to standard output."""
    write({"json": _as_json, "csv": _as_csv, "table": _as_text}[format](result), sys.stdout)


def _as_json(result: "Result") -> str:
    from offpolicy.files.spelling import for_json

    members = {
        name: json.dumps(None if isinstance(value, float) and not math.isfinite(value) else value)
        for name, value in result.scalars().items()
    }
    members |= {name: for_json(table).write_json() for name, table in result.tables().items()}
    document = "{" + ", ".join(f'"{name}": {text}' for name, text in members.items()) + "}"
    # ASCII is the same on every code page.
    return re.sub("[^\x00-\x7e]+", lambda text: json.dumps(text[0])[1:-1], document) + "\n"


def _as_csv(result: "Result") -> str:
    from offpolicy.files.spelling import for_csv, inert

    text = inert(for_csv(next(iter(result.tables().values())))).write_csv()
    if sys.stdout.isatty():
        return printable(text)
    if isinstance(sys.stdout, TextIOWrapper):
        # A table that is piped to a file must read back, whatever the code page.
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return text


def _as_text(result: "Result") -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else 200, highlight=False)
    console.begin_capture()
    console.print(Text(result.summary()), soft_wrap=not console.is_terminal)
    for name, frame in result.shown().items():
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column in frame:
            side = "right" if column.dtype.is_numeric() else "left"
            table.add_column(Text(cell_text(column.name)), justify=side, overflow="fold")  # type: ignore[arg-type]
        for row in frame.head(_MOST_ROWS).iter_rows():
            table.add_row(*(Text(cell_text(value)) for value in row))
        console.print(Text(f"\n{name.replace('_', ' ').capitalize()}", style="bold"), table)
        if frame.height > _MOST_ROWS:
            console.print(f"... {frame.height - _MOST_ROWS:,} more rows: see --format json or csv")
        if "verdict" in frame.columns:
            console.print(
                "A verdict rates the evidence, not the policy: a worse one can be ok too."
            )
    return console.end_capture()
