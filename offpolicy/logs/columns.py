"""The columns that a question needs, and the type in which each role is worked on."""

import re
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from offpolicy.errors import LogError
from offpolicy.files.frames import objects_as_text
from offpolicy.files.names import folded
from offpolicy.keys import plain_type, widened
from offpolicy.roles import KEPT, ROLES, ValueKind

ColumnSource: TypeAlias = str | pl.Expr

_PART = re.compile(r"\.(?:field_by_name|get|json_path_match|extract|slice)\([^()]*\)")
"""How Polars prints the taking of a field, an item or a piece of text."""

ROW = "row"
"""A batch's column of row numbers, counted over the whole log in file order."""

_FIXED_TYPES = {"number": pl.Float64(), "flag": pl.Boolean(), "counter": pl.Int64()}
_FIX = "Name another column, or derive one with an expression."
_FIXES = {"keys": "Give a list in each row, or text such as [1, 2] or a|b."}
# Among numbers, a lone "n" could as well mean "not known".
_NUMBER_WORDS = {"true": True, "false": False, "yes": True, "no": False}
_FLAG_WORDS = _NUMBER_WORDS | {"y": True, "n": False}
_FLAG_WORDS |= {"1": True, "0": False, "1.0": True, "0.0": False}


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a batch.

    Attributes:
        role: What it means, which decides its type and its rules.
        source: The log's column, or an expression over the log's columns.
        label: Its name for the user.
        index: Tells apart the columns of one role.
    """

    role: str
    source: ColumnSource
    label: str
    index: int = 0

    @property
    def name(self) -> str:
        """Its name in a batch, which no label can collide with: `state`, `state.1`, ..."""
        return f"{self.role}.{self.index}" if self.index else self.role

    @property
    def kind(self) -> ValueKind:
        """The kind of value that its role holds."""
        return ROLES[self.role].kind


def column_expr(name: str) -> pl.Expr:
    """The column of exactly this name, even if Polars would read the name as a pattern."""
    return pl.selectors.by_name(name).as_expr() if name[:1] in "^*" and name else pl.col(name)


def names_in(source: ColumnSource) -> list[str]:
    """The names of the log's columns that `source` reads."""
    return [source] if isinstance(source, str) else source.meta.root_names()


def reveals(source: ColumnSource, outcome: ColumnSource) -> bool:
    """Whether `source` reads the one column which `outcome` is made from, and not another part.

    An outcome of several columns, such as price × sold, does not say which of them came later.
    """
    read, own = (set(map(folded, names_in(each))) for each in (source, outcome))
    parts, own_parts = (set(_PART.findall(str(each))) for each in (source, outcome))
    return len(own) == 1 and own <= read and (not parts or own_parts <= parts)


def working_type(column: Column, stored: dict[pl.DataType, str]) -> pl.DataType:
    """The one type for a column whose files (named by example) store it in these types."""
    for dtype, file in stored.items():
        if dtype == pl.Object and column.role != KEPT:
            raise LogError(
                f"{file}: column {column.label!r} holds values of mixed or unknown types, which "
                f"cannot serve as {column.role}. Give it one type, for example with astype(str)."
            )
        if not _fits(column.kind, dtype):
            raise LogError(
                f"{file}: column {column.label!r} has type {dtype}, which cannot serve as "
                f"{column.role}. {_FIXES.get(column.kind, _FIX)}"
            )
    if column.kind == "numbers":
        return pl.List(pl.Float64) if any(dtype.is_nested() for dtype in stored) else pl.Float64()
    if column.kind in _FIXED_TYPES:
        return _FIXED_TYPES[column.kind]
    if pl.Object() in stored:
        return pl.String()
    if column.kind in ("anything", "feature") and len(stored) == 1:
        return next(iter(stored))
    if column.kind in ("keys", "feature") and (inner := _inner_types(stored)):
        return pl.List(_common_type(column, inner))
    return _common_type(column, stored)


def converted(column: Column, value: pl.Expr, stored: pl.DataType, working: pl.DataType) -> pl.Expr:
    """`value` in the working type. What does not convert becomes null, and so breaks a rule."""
    if stored == working:
        return value
    if stored == pl.Object:
        return value.map_batches(objects_as_text, pl.String, is_elementwise=True)
    if column.kind == "flag":
        return as_flag(value)
    if plain_type(stored) == pl.String and working.is_numeric():
        value = value.cast(pl.String).str.strip_chars()
        if column.role in ("reward", "metric"):
            return pl.coalesce(value.cast(working, strict=False), _of_words(value, _NUMBER_WORDS))
    if column.kind == "counter" and not stored.is_integer():
        number = value.cast(pl.Float64, strict=False)
        value = pl.when(number == number.floor()).then(number)
    if column.kind == "key" and working == pl.String and (stored.is_float() or stored.is_decimal()):
        return _number_as_key(value, stored)
    if column.kind == "key":
        value = widened(value, stored)
    return value.cast(working, strict=False)


def as_flag(value: pl.Expr) -> pl.Expr:
    """True and false from Booleans, from 1 and 0 or from words, and null from anything else."""
    return _of_words(value.cast(pl.String), _FLAG_WORDS)


def _of_words(text: pl.Expr, words: dict[str, bool]) -> pl.Expr:
    return text.str.to_lowercase().replace_strict(words, default=None, return_dtype=pl.Boolean)


def _number_as_key(value: pl.Expr, stored: pl.DataType) -> pl.Expr:
    """The number's shortest text, so that 3.0 is "3". NaN is no key."""
    if stored.is_decimal():
        return value.cast(pl.String).str.replace(r"\.0*$|(\.\d*[1-9])0+$", "${1}")
    number = widened(value, stored)
    whole = pl.when(number == number.floor()).then(number.cast(pl.Int128, strict=False))
    return pl.when(number.is_finite()).then(
        pl.coalesce(whole.cast(pl.String), number.cast(pl.String))
    )


def _fits(kind: ValueKind, dtype: pl.DataType) -> bool:
    if kind == "anything" or dtype == pl.Null:
        return True
    if kind == "numbers" and isinstance(dtype, pl.List | pl.Array):
        return _fits("number", dtype.inner)  # type: ignore[arg-type]
    if kind == "feature" and isinstance(dtype, pl.List | pl.Array):
        return dtype.inner.is_numeric() or dtype.inner in (pl.Boolean, pl.Null)
    if kind == "keys":
        is_list = isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested()
        return is_list or plain_type(dtype) == pl.String
    if dtype.is_nested():
        return False
    if kind == "feature":
        return dtype != pl.Binary
    return kind in ("key", "time") or not (dtype.is_temporal() or dtype == pl.Binary)


def _inner_types(stored: dict[pl.DataType, str]) -> dict[pl.DataType, str]:
    """The types of the items, if every file that has values stores lists."""
    filled = {dtype: file for dtype, file in stored.items() if dtype != pl.Null}
    lists = {t.inner: file for t, file in filled.items() if isinstance(t, pl.List | pl.Array)}
    return lists if all(dtype.is_nested() for dtype in filled) else {}  # type: ignore[return-value]


def _common_type(column: Column, stored: dict[pl.DataType, str]) -> pl.DataType:
    types = {plain_type(dtype) for dtype in stored if dtype != pl.Null} or {pl.Int64()}
    if len(types) == 1:
        return types.pop()
    is_text_or_number = all(t == pl.String or t.is_numeric() for t in types)
    if column.kind in ("key", "keys", "feature") and is_text_or_number and pl.String() in types:
        return pl.String()
    same_kind = all(t.is_numeric() for t in types) or all(t.is_temporal() for t in types)
    if same_kind or column.role == KEPT:
        try:
            empty = [pl.DataFrame(schema={"x": dtype}) for dtype in types]
            return pl.concat(empty, how="vertical_relaxed").schema["x"]
        except pl.exceptions.PolarsError:
            pass
    where = " and ".join(f"{dtype} in {file}" for dtype, file in stored.items())
    raise LogError(
        f"Column {column.label!r} has types that cannot match: {where}. "
        "Write it with one type in all files."
    )
