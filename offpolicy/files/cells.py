"""The ways to read a column of text cells. Each gives null for a cell that it does not fit."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import polars as pl

Reading: TypeAlias = Callable[[pl.Expr], pl.Expr]

_TIMESTAMP = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d([.,]\d+)?)?)?"
_OFFSET = r" ?(Z|UTC|[+-]\d\d(:?\d\d)?)$"
_GROUPING = " \u00a0\u202f'’"


def trimmed(cell: pl.Expr) -> pl.Expr:
    """The cell without outer spaces, or the quotes that a leading space hid; null if empty."""
    text = cell.str.strip_chars()
    unquoted = text.str.strip_prefix('"').str.strip_suffix('"')
    text = pl.when(cell.str.starts_with(' "')).then(unquoted).otherwise(text)
    return pl.when(text != "").then(text)


def readings(*, label: bool, decimal_mark: str) -> Iterator[Reading]:
    """The readings to try, narrowest first. A label is a number only if that loses nothing."""

    def pointed(cell: pl.Expr) -> pl.Expr:
        if decimal_mark == ".":
            return cell
        swapped = cell.str.replace(",", ".", literal=True)
        return swapped if label else pl.when(~cell.str.contains(".", literal=True)).then(swapped)

    yield _exact_integer
    if label:
        # Not three zeros, since 1.000 may be a thousand.
        yield lambda cell: _exact_integer(pointed(cell).str.replace(r"\.(00?|0{4,})$", ""))
        yield lambda cell: _exact_float(pointed(cell))
    else:
        # Digits that no integer spells may be ids in any column, and as text they still cast.
        yield lambda cell: pl.when(cell.str.contains(r"^[0-9]+$")).then(cell)
        yield lambda cell: pointed(cell).cast(pl.Float64, strict=False)
    yield from (_boolean, _date, _local_time, _zoned_time)


def any_time(cell: pl.Expr) -> pl.Expr:
    """The ISO 8601 time in UTC; one without an offset is taken to be in UTC."""
    return pl.coalesce(_local_time(cell), _zoned_time(cell).dt.replace_time_zone(None))


def time_reading(example: str | None) -> Reading | None:
    """The reading of ISO 8601 times that are like the example, with or without an offset."""
    for reading in (_local_time, _zoned_time):
        if pl.select(reading(pl.lit(example, pl.String))).item() is not None:
            return reading
    return None


def written_with(cell: pl.Expr, decimal_mark: str) -> pl.Expr:
    """Whether the cell is a number or percentage with that decimal mark, grouped or not."""
    other = "," if decimal_mark == "." else "."
    whole = rf"(\d+|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)"
    digits = rf"({whole}([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    return cell.str.contains(rf"^[+\-−]?{digits}([eE][+-]?\d+|\s?%)?$")


def shows_mark(cell: pl.Expr, decimal_mark: str) -> pl.Expr:
    """Whether the cell is a number with that decimal mark, and with no other."""
    other = "," if decimal_mark == "." else "."
    return written_with(cell, decimal_mark) & ~written_with(cell, other)


def is_ambiguous(cell: pl.Expr, mark: str) -> pl.Expr:
    """Whether the cell is like 1,234, whose mark could set off decimals or thousands."""
    return cell.str.contains(rf"^[+\-−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")


def plain_number(cell: pl.Expr, decimal_mark: str) -> pl.Expr:
    """Numbers and Booleans respelled so that they cast to a float; other cells as they are.

    `decimal_mark` settles only the cells that could be read both ways.
    """
    comma = shows_mark(cell, ",") | (cell.str.ends_with("%") & written_with(cell, ","))
    has_point = cell.str.contains(".", literal=True) & written_with(cell, ".")
    comma = written_with(cell, ",") if decimal_mark == "," else comma & ~has_point
    shared = dict.fromkeys(_GROUPING, "") | {"−": "-", "%": "e-2"}
    return (
        pl.when(comma)
        .then(cell.str.replace_many(shared | {".": "", ",": "."}))
        .when(written_with(cell, "."))
        .then(cell.str.replace_many(shared | {",": ""}))
        .otherwise(pl.coalesce(_boolean(cell).cast(pl.Int8).cast(pl.String), cell))
    )


def _exact_integer(cell: pl.Expr) -> pl.Expr:
    # Comparing text is a quick test for a plus sign or a leading zero.
    plain = (cell >= "1") | (cell == "0") | ((cell >= "-1") & (cell < "0"))
    return pl.when(plain).then(cell.cast(pl.Int64, strict=False))


def _exact_float(cell: pl.Expr) -> pl.Expr:
    number = cell.cast(pl.Float64, strict=False)
    spelled = number.cast(pl.String)
    same = (spelled == cell) | (spelled == cell + ".0")
    return pl.when(same & number.is_finite()).then(number)


def _boolean(cell: pl.Expr) -> pl.Expr:
    word = cell.str.to_lowercase()
    return pl.when(word == "true").then(True).when(word == "false").then(False)


def _date(cell: pl.Expr) -> pl.Expr:
    return (
        pl.when(cell.str.contains(r"^\d{4}-\d\d-\d\d$")).then(cell).str.to_date("%F", strict=False)
    )


def _local_time(cell: pl.Expr) -> pl.Expr:
    return _iso(cell, "$").str.to_datetime(time_unit="ns", strict=False)


def _zoned_time(cell: pl.Expr) -> pl.Expr:
    plain = {" UTC": "Z", "UTC": "Z", " Z": "Z", " +": "+", " -": "-"}
    text = _iso(cell, _OFFSET).str.replace_many(plain, leftmost=True)
    return text.str.to_datetime(time_unit="ns", time_zone="UTC", strict=False)


def _iso(cell: pl.Expr, ending: str) -> pl.Expr:
    """Only ISO 8601 text, since Polars would also guess at 01/02/2025, and only to nanoseconds."""
    text = pl.when(cell.str.contains(_TIMESTAMP + ending)).then(cell)
    return text.str.replace(",", ".", literal=True).str.replace(r"(\.\d{9})\d+", "${1}")
