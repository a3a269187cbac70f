"""A feature column's values as numbers or as labels, and a hash of a row's values."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Hashes
from offpolicy.errors import LogError
from offpolicy.files.cells import any_time
from offpolicy.hashing import mix, stable_hash
from offpolicy.keys import plain_type

MOST_WIDTH = 4096
"""The limit on the numbers in one row's features, lists included."""
_NO_VALUE = ["", "-", "?", "#n/a", "n/a", "na", "nan", "none", "null"]
_CODE = r"^0\d+$"
_AMOUNTS = (
    r"^[-+($€£¥ ]*\d[\d,.]* ?[%$€£¥)]?$",
    r"^\d{1,3}(\s\d{3})+([,.]\d+)?$",
    # Without a space or a decimal point, letters and digits may as well be an id.
    r"^[-+]?\d[\d,]*(\.\d+ ?| )[a-zµ°/]{1,8}$",
    r"^[a-z]{3} [-+]?\d[\d,]*\.\d+$",
    r"^\d\d?[-/.]\d\d?[-/.]\d{2,4}( |$)",
    r"^\d{4}/\d\d?/\d\d?( |$)",
    r"^(\d+ days?,? )?\d\d?:\d\d(:[\d.]+)?( ?[ap]m)?$",
)
_LIST = r"(?i)^\s*\[(?:[-+\d\s.,e]|nan?|null|none|inf(?:inity)?)*\]\s*$"
_LIKE_A_LIST = r"^\s*(?:[\[({]\s*[-+]?[\d.]|[-+]?\d*\.\d)[-+\d.eE]*[\s,;|]+[-+]?[\d.]"


def is_text(column: pl.Series) -> bool:
    return plain_type(column.dtype) == pl.String


def unparsed(column: pl.Series) -> pl.Series:
    """The texts of a column that are no numbers, times or usual words for a missing one.

    A zero in front of a digit marks a code.
    """
    text = _tidied(column)
    is_code = text.str.contains(_CODE)
    return text.filter((_parsed(text).is_null() | is_code) & ~text.is_in(_NO_VALUE))


def holds_labels(column: pl.Series) -> bool:
    """Whether it is a category, or text that is not all numbers or times."""
    if column.dtype != pl.String:
        return is_text(column)
    distinct = column.unique()
    return len(unparsed(distinct)) > 0 or bool(_tidied(distinct).is_in(_NO_VALUE).all())


def look_like_amounts(column: pl.Series) -> pl.Series:
    """Which texts are numbers or dates, even if written as $1,200, 70 kg, 9:30 or 31/01/2025."""
    text = _tidied(column)
    return _parsed(text).is_not_null() | text.str.contains("|".join(_AMOUNTS))


def look_like_lists(text: pl.Series) -> pl.Series:
    """Which texts start with several numbers, as (1, 2) and 0.1|0.2 do."""
    return text.str.contains(_LIKE_A_LIST)


def holds_codes(column: pl.Series) -> bool:
    """Whether a zero in front of a digit marks its numbers as codes."""
    return _tidied(column).str.contains(_CODE).any()


def text_as_lists(text: pl.Series) -> pl.Series:
    """The items of texts such as [1, 2] or a|b, as a text file holds a list."""
    items = text.cast(pl.String).str.extract_all(
        r'"[^"]*"|[^\[\],;|"\s](?:[^\[\],;|"]*[^\[\],;|"\s])?'
    )
    return items.list.eval(pl.element().str.strip_chars("\"'"))


def with_lists(features: pl.DataFrame) -> pl.DataFrame:
    """The features, with lists of numbers for any text that spells them in brackets."""

    def read(column: pl.Series) -> pl.Series:
        if column.dtype != pl.String:
            return column
        if column.null_count() == len(column):
            return column.cast(pl.Null)
        if not (is_list := column.str.contains(_LIST)).any():
            return column
        # NumPy prints dots in the place of all but the ends of a long array.
        is_cut = column.str.contains("...", literal=True).any()
        if is_cut or not _tidied(column.filter(~is_list)).is_in(_NO_VALUE).all():
            return column
        items = column.set(~is_list, None).str.extract_all(r"[^\[\],\s]+")
        return items.cast(pl.List(pl.Float64), strict=False)

    return pl.DataFrame(list(map(read, features)))


def joined(batches: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The rows of batches, in some of which `with_lists` may have found no lists to read."""
    lists = {name for own in batches for name, dtype in own.schema.items() if dtype.is_nested()}

    def missing(text: pl.Series) -> pl.Series:
        if not _tidied(text).is_in(_NO_VALUE).all():
            raise LogError(
                "A feature holds lists of numbers in some rows, and other text in others. Write "
                "each in full as [0.1, 2], and leave a missing one empty."
            )
        return pl.Series(text.name, dtype=pl.Null).extend_constant(None, len(text))

    alike = (
        own.with_columns(missing(own[name]) for name in lists if own.schema[name] == pl.String)
        for own in batches
    )
    return pl.concat(alike, how="vertical_relaxed", rechunk=True)


def _tidied(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().str.to_lowercase()


def _parsed(text: pl.Series) -> pl.Series:
    """Tidied text as numbers. A Boolean is 0 or 1, and an ISO time its microseconds."""
    numbers = text.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
    if not text.str.contains(r"^\d{4}-").any():
        return numbers
    times = any_time(pl.lit(text.str.to_uppercase())).dt.epoch("us")
    return pl.select(pl.coalesce(numbers, times)).to_series()


def width_of(column: pl.Series) -> int:
    """How many numbers a row holds at most."""
    if not column.dtype.is_nested():
        return 1
    width = int(_lists(column).list.len().fill_null(0).to_numpy().max(initial=0))
    if width > MOST_WIDTH:
        raise LogError(
            f"A feature holds a list of {width:,} numbers, and {MOST_WIDTH:,} is the limit. "
            "Reduce its dimension first."
        )
    return width


def as_numbers(column: pl.Series, width: int) -> Floats:
    """Rows × `width` numbers. NaN stands for all that is missing, infinite or no number."""
    if not column.dtype.is_nested():
        if width == 1:
            return _finite(column)[:, None]
        # Where every list is missing, the column may have any type.
        return np.full((len(column), width), np.nan)
    lists = _lists(column).list.head(width)
    lengths = lists.list.len().fill_null(0).to_numpy()
    numbers = np.full((len(column), width), np.nan)
    numbers[np.arange(width) < lengths[:, None]] = _finite(lists.filter(lengths > 0).explode())
    return numbers


def as_labels(column: pl.Series) -> pl.Series:
    """Text, in which 3.0 is "3"."""
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def row_hashes(features: pl.DataFrame) -> Hashes:
    """A stable hash of each row's values, which is the same for every type of number."""
    hashes = np.zeros(features.height, dtype=np.uint64)
    for column in features:
        if is_text(column):
            words = stable_hash(column.to_frame()) + column.is_null().to_numpy()
        else:
            numbers = as_numbers(column, width_of(column)) + 0.0
            places = np.arange(numbers.shape[1], dtype=np.uint64)
            # A missing number adds nothing, so that a longer list in the batch changes no hash.
            each = np.where(np.isnan(numbers), np.uint64(0), mix(numbers.view(np.uint64) + places))
            words = each.sum(axis=1)
        hashes = mix(hashes ^ words)
    return hashes


def _lists(column: pl.Series) -> pl.Series:
    return column.arr.to_list() if isinstance(column.dtype, pl.Array) else column


def _finite(column: pl.Series) -> Floats:
    if is_text(column):
        column = _parsed(_tidied(column))
    elif column.dtype in (pl.Date, pl.Datetime):
        column = column.dt.epoch("us")
    elif column.dtype == pl.Duration:
        column = column.dt.total_microseconds()
    elif column.dtype == pl.Time:
        column = column.to_physical()
    numbers = column.cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.abs(numbers) < 1e100, numbers, np.nan)
