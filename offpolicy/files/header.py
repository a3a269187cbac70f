"""Finding the header line and the separator of a CSV file, from the names that it should have."""

import csv
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

from offpolicy.errors import FileError
from offpolicy.files.names import folded

_SEPARATORS = ",;\t|"
_HEADER_LINES = 4
_TAIL_BYTES = 1 << 16


@dataclass(frozen=True)
class Header:
    """Where the table starts, counting lines from 0, and what separates its cells."""

    line: int
    separator: str


def find_header(lines: Sequence[str], expected: Collection[str]) -> Header:
    """The line with the most expected names; among equals, the first as wide as the table."""
    wanted = {folded(name) for name in expected}
    ranked = {}
    for separator in [mark for mark in _SEPARATORS if any(mark in line for line in lines)] or ",":
        rows = {at: _cells(lines[at:], separator) for at, line in enumerate(lines) if line.strip()}
        width = mode(len(cells) for cells in reversed(rows.values()))
        for at, cells in rows.items():
            known = len(wanted.intersection(map(folded, cells)))
            # A spreadsheet pads a title with empty cells, and pandas leaves the first name empty.
            spans = len(cells) >= width > 1 and 2 * sum(map(bool, cells[1:])) >= width - 1
            ranked[Header(at, separator)] = (known, spans, -at, len(cells))
    return max(ranked, key=ranked.__getitem__)


def require_whole_last_line(path: str, header: Header, lines: Sequence[str]) -> None:
    """Refuse a local file that stops in mid-line, where a cut number would pass for a whole one."""
    if not Path(path).is_file() or path.lower().endswith((".gz", ".zst")):
        return
    with Path(path).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        _, newline, tail = file.read().rpartition(b"\n")
    last = tail.decode(errors="replace")
    if not newline or not last.strip() or last.count('"') % 2:
        return
    widths = [len(_cells([line], header.separator)) for line in lines[header.line : -1] if line]
    if len(_cells([last], header.separator)) < min(widths, default=0):
        raise FileError(
            f"{path} ends in the middle of a row: {last[:60]!r}. If it was cut off or is still "
            "being written, write it again; otherwise complete or remove that row."
        )


def _cells(lines: Sequence[str], separator: str) -> list[str]:
    """The first row, which takes several lines if a quoted cell holds line breaks."""
    longest = csv.field_size_limit() // _HEADER_LINES
    bounded = (line[:longest].replace("\r", " ") for line in lines[:_HEADER_LINES])
    return next(csv.reader(bounded, delimiter=separator, skipinitialspace=True))
