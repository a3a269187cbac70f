"""The lines of a UTF-8 text file, and the JSON objects on them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from offpolicy.errors import FileError
from offpolicy.files.formats import reading
from offpolicy.files.storage import scan_options

LINE, NUMBER = "line", "number"


@contextmanager
def reading_text(path: str) -> Iterator[None]:
    """Like `reading`, and names the two faults that only text files have."""
    with reading(path):
        try:
            yield
        except pl.exceptions.ComputeError as error:
            cause = str(error).lower()
            if "invalid utf" in cause:
                raise FileError(
                    f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding "
                    "(in a spreadsheet, as 'CSV UTF-8')."
                ) from None
            if "csv malformed" in cause or "as dtype `str`" in cause:
                raise FileError(
                    f'{path} has a quote (") that is not closed. If the file was cut off, write it '
                    "again; otherwise put the cell in quotes and double the quotes inside it."
                ) from None
            raise


def scan_lines(path: str) -> pl.LazyFrame:
    """Each line's number, from 1, and its text without a byte-order mark."""
    lines = pl.scan_lines(
        path, name=LINE, row_index_name=NUMBER, row_index_offset=1, **scan_options(path)
    )
    return lines.with_columns(pl.col(LINE).str.strip_prefix("\ufeff"))


def scan_filled_lines(path: str) -> pl.LazyFrame:
    """The lines that are not blank."""
    return scan_lines(path).filter(pl.col(LINE).str.strip_chars_start() != "")


def json_object(path: str, number: int, line: str, *, allow_nan: bool = True) -> dict[str, Any]:
    """The object on one line of a JSON Lines file."""

    def refuse(constant: str) -> None:
        raise FileError(
            f"{path}, line {number}: {constant} is not valid JSON. Write a number or null."
        )

    try:
        parsed = json.loads(line, parse_constant=None if allow_nan else refuse)
    except (json.JSONDecodeError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        fix = (
            "The file looks like one JSON document. Save it as JSON Lines, one object on each line."
            if line.lstrip().startswith("[") or line.strip() == "{"
            else "If the file was cut off or is still being written, write it again."
        )
        raise FileError(f"{path}, line {number} is not a whole JSON object: {line[:60]!r}. {fix}")
    return parsed


@contextmanager
def decoding_json(path: str, lines: pl.LazyFrame) -> Iterator[None]:
    """When Polars cannot decode these lines, name the first that is no JSON object."""
    try:
        yield
    except (pl.exceptions.ComputeError, pl.exceptions.SchemaError):
        for batch in lines.collect_batches():
            for number, line in batch.select(NUMBER, LINE).iter_rows():
                json_object(path, number, line, allow_nan=False)
        raise
