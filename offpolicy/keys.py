"""Dense codes for labelled keys, such as states of several columns, looked up without a join."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
import polars as pl

from offpolicy.arrays import Ints
from offpolicy.errors import InputError

MISSING = -1
_ALWAYS_DENSE = 1 << 20
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)

_Encoder: TypeAlias = Callable[[pl.Series], Ints]


class KeyTypeError(InputError):
    """Two key columns have types whose values can never be equal."""


class IntIndex:
    """The position of each integer among distinct `keys`, or MISSING.

    Keys that lie close together are looked up in an array, others by open addressing.
    """

    def __init__(self, keys: Ints) -> None:
        self._keys = keys
        self._low, self._high = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
        self._dense = self._high - self._low < max(_ALWAYS_DENSE, 8 * len(keys))
        self._bits = max(4 * len(keys), 2).bit_length()
        self._is_identity = self._dense and np.array_equal(keys, np.arange(len(keys)))
        self._slots = self._dense_slots() if self._dense else self._hashed_slots()

    def positions(self, values: Ints) -> Ints:
        """The positions, in an array that may be `values` itself."""
        if self._is_identity and values.view(np.uint64).max(initial=0) < len(self._keys):
            return values
        if not self._dense:
            return self._probe(values)
        # As unsigned numbers, values below the lowest key land above the highest.
        offsets = (values - self._low).view(np.uint64)
        beyond = np.uint64(len(self._slots) - 1)
        return self._slots.take(np.minimum(offsets, beyond, out=offsets).view(np.int64))

    def _dense_slots(self) -> Ints:
        slots = np.full(self._high - self._low + 2, MISSING)
        slots[self._keys - self._low] = np.arange(len(self._keys))
        return slots

    def _home(self, values: Ints) -> Ints:
        return (values.view(np.uint64) * GOLDEN_RATIO >> np.uint64(64 - self._bits)).view(np.int64)

    def _hashed_slots(self) -> Ints:
        slots = np.full(1 << self._bits, MISSING)
        waiting, slot = np.arange(len(self._keys)), self._home(self._keys)
        while len(waiting):
            free = slots[slot] == MISSING
            slots[slot[free]] = waiting[free]
            lost = slots[slot] != waiting
            waiting, slot = waiting[lost], (slot[lost] + 1) % len(slots)
        return slots

    def _probe(self, values: Ints) -> Ints:
        slot = self._home(values)
        found = self._slots.take(slot)
        waiting = np.flatnonzero((self._keys.take(found) != values) & (found != MISSING))
        while len(waiting):
            slot[waiting] += 1
            found[waiting] = tried = self._slots.take(slot[waiting], mode="wrap")
            waiting = waiting[(self._keys.take(tried) != values[waiting]) & (tried != MISSING)]
        return found


class KeyIndex:
    """The row number of each key among the distinct rows of `keys`, or MISSING.

    Columns are matched by position and by value: 3, 3.0 and "3" are one key, and "03" is another.
    With no columns there is one key, which every row has.
    """

    def __init__(self, keys: pl.DataFrame) -> None:
        self.keys = keys
        self._columns = [_ColumnIndex(c if keys.width == 1 else _distinct(c)) for c in keys]
        self._combined: list[IntIndex] = []
        if keys.width > 1:
            codes = self._columns[0].positions(keys.to_series(0))
            for index, column in zip(self._columns[1:], keys.get_columns()[1:], strict=True):
                pairs = index.extend(codes, column)
                self._combined.append(
                    IntIndex(pl.Series(pairs).unique(maintain_order=True).to_numpy())
                )
                codes = self._combined[-1].positions(pairs)

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "KeyIndex":
        """The index of the distinct rows, in sorted order."""
        if rows.width == 1:
            return cls(_distinct(rows.to_series()).to_frame())
        return cls(rows.unique().sort(pl.all()) if rows.width else rows)

    def __len__(self) -> int:
        return self.keys.height if self.keys.width else 1

    def __reduce__(self) -> tuple[type, tuple[pl.DataFrame]]:
        return KeyIndex, (self.keys,)

    def codes(self, rows: pl.DataFrame, height: int | None = None) -> Ints:
        """The code of each row; `height` gives the number of rows when there are no columns."""
        if not self._columns:
            return np.zeros(rows.height if height is None else height, dtype=np.int64)
        first, *others = rows.get_columns()
        codes = self._columns[0].positions(first)
        for index, combined, column in zip(self._columns[1:], self._combined, others, strict=True):
            codes = combined.positions(index.extend(codes, column))
        return codes


class _ColumnIndex:
    """Positions among one column's distinct values, prepared once for each type that asks."""

    def __init__(self, values: pl.Series) -> None:
        self._values = values
        self._encoders: dict[pl.DataType, _Encoder] = {}

    def positions(self, column: pl.Series) -> Ints:
        column = plain(column)
        if column.dtype not in self._encoders:
            is_own_type = column.dtype == self._values.dtype and not self._values.has_nulls()
            prepare = _finder if is_own_type else _encoder
            self._encoders[column.dtype] = prepare(recast(self._values, column.dtype))
        return self._encoders[column.dtype](column)

    def extend(self, codes: Ints, column: pl.Series) -> Ints:
        """Mixed-radix codes of (code, value); a missing part makes a number that no key has."""
        return codes * (len(self._values) + 1) + self.positions(column)


def columns_of(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """`frame.select(names)` without a query, which would wait for threads that are reading."""
    return pl.DataFrame([frame.get_column(name) for name in names])


def _distinct(column: pl.Series) -> pl.Series:
    """The distinct values, sorted. Integers that lie close together are counted, not hashed."""
    if column.dtype == pl.Int64 and len(column) and not column.has_nulls():
        values = column.to_numpy()
        low = int(values.min())
        if int(values.max()) - low < 4 * len(values):
            return pl.Series(column.name, np.flatnonzero(np.bincount(values - low)) + low)
    return column.unique().sort()


def plain(column: pl.Series) -> pl.Series:
    """The column in its `plain_type`."""
    return column.cast(plain_type(column.dtype))


def plain_type(dtype: pl.DataType) -> pl.DataType:
    """The type in which a key is compared: text for categories, and 64 bits for narrow integers."""
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return pl.String()
    if dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128):
        return pl.Int64()
    return dtype


def widened(number: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Floats in 64 bits, by their shortest digits, so that 0.1 is the same at every width."""
    if dtype == pl.Float16:
        rounded = (number.cast(pl.Float64).round_sig_figs(digits) for digits in range(1, 6))
        fitting = (pl.when(each.cast(dtype) == number).then(each) for each in rounded)
        return pl.coalesce(*fitting, number.cast(pl.Float64))
    return number.cast(pl.String).cast(pl.Float64) if dtype == pl.Float32 else number


def recast(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The same keys in another type, with null for those that the type cannot hold."""
    values = plain(values)
    if values.dtype == dtype:
        return values
    if values.dtype.is_float() and dtype.is_float():
        return pl.select(widened(pl.lit(values), values.dtype).cast(dtype)).to_series()
    try:
        converted = _converted(values, dtype)
    except (pl.exceptions.InvalidOperationError, pl.exceptions.ComputeError):
        converted = values.clear(len(values))
    if converted.null_count() == len(values) > values.null_count():
        raise KeyTypeError(
            f"Column {values.name!r} holds {values.dtype} values such as "
            f"{values.drop_nulls()[0]!r}, which cannot match values of type {dtype}. "
            "Give both sides the same type."
        )
    return converted


def _converted(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    if values.dtype == pl.String and dtype == pl.Boolean:
        words = {"true": True, "false": False}
        return values.str.to_lowercase().replace_strict(words, default=None)
    if values.dtype == pl.Boolean and dtype == pl.String:
        return values.cast(dtype)
    if values.dtype == pl.String and dtype == pl.Date:
        return values.str.to_date(strict=False)
    if values.dtype == pl.String and isinstance(dtype, pl.Datetime):
        return values.str.to_datetime(
            time_unit=dtype.time_unit, time_zone=dtype.time_zone, strict=False
        )
    if values.dtype.is_float() and dtype == pl.String and (values == values.round()).all():
        values = values.cast(pl.Int64, strict=False)
    converted = values.cast(dtype, strict=False)
    if dtype.is_float() and not values.dtype.is_integer():
        return converted
    changed = converted.cast(values.dtype, strict=False).ne_missing(values)
    return pl.select(pl.when(~changed).then(converted).alias(values.name)).to_series()


def _encoder(values: pl.Series) -> _Encoder:
    """A function from a column to positions in `values`, whose nulls match nothing."""
    usable = (values.is_not_null() & values.is_first_distinct()).arg_true()
    known = values.gather(usable)
    find = _finder(known)
    if len(known) == len(values):
        return find
    restored = np.append(usable.to_numpy().astype(np.int64), MISSING)
    return lambda column: restored.take(find(column))


def _finder(known: pl.Series) -> _Encoder:
    if known.dtype == pl.String:
        enum = pl.Enum(known)
        return lambda column: _or_missing(column.cast(enum, strict=False).to_physical())
    if known.to_physical().dtype not in (pl.Int64, pl.Int32, pl.Boolean):
        numbers = pl.int_range(len(known), eager=True)
        return lambda column: _or_missing(column.replace_strict(known, numbers, default=None))
    index = IntIndex(_or_missing(known.to_physical()))

    def find(column: pl.Series) -> Ints:
        positions = index.positions(_or_missing(column.to_physical()))
        return np.where(column.is_null(), MISSING, positions) if column.has_nulls() else positions

    return find


def _or_missing(column: pl.Series) -> Ints:
    wide = column.cast(pl.Int64)
    return (wide.fill_null(MISSING) if wide.has_nulls() else wide).to_numpy()
