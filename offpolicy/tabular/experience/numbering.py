"""Codes for keys that are met a batch at a time, and arrays that grow with them."""

from threading import Lock
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Flags, Ints
from offpolicy.keys import MISSING, KeyIndex, plain

Array = TypeVar("Array", bound=NDArray[Any])

_MOST_OWN_CODES = 1 << 23
_HALF = 32


class Numbering:
    """Gives each distinct row a code that never changes. Some codes may stay unused.

    Columns are folded in one at a time, so a prefix of the columns has codes of its own.
    """

    def __init__(self) -> None:
        self._columns: list[_Values] = []
        self._folds: list[_Fold] = []
        self._lock = Lock()

    def __len__(self) -> int:
        return len(self._folds[-1].values if self._folds else self._columns[0])

    def codes(self, rows: pl.DataFrame) -> Ints:
        """The code of each row. The first call must give all the columns."""
        with self._lock:
            self._columns = self._columns or [_Values(column.name) for column in rows]
            codes, *others = (own.codes(c) for own, c in zip(self._columns, rows, strict=False))
            self._folds = self._folds or [_Fold(len(own)) for own in self._columns[1:]]
            for fold, other in zip(self._folds, others, strict=False):
                codes = fold.codes(codes, other)
            return codes

    def labels(self, codes: Ints, width: int | None = None) -> pl.DataFrame:
        """The rows that have these codes: whole ones, or prefixes of `width` columns."""
        columns = []
        for own, fold in reversed([*zip(self._columns[1:width], self._folds, strict=False)]):
            codes, last = fold.parts(codes)
            columns.append(own.labels(last))
        return pl.DataFrame([self._columns[0].labels(codes), *columns[::-1]])

    def prefixes(self, codes: Ints) -> Ints:
        """The codes of the same rows without their last column."""
        return self._folds[-1].parts(codes)[0]

    def in_order(self, codes: Ints) -> tuple[pl.DataFrame, Ints]:
        """The labels of the codes, sorted, and the codes in that order."""
        labels = self.labels(codes)
        keys = pl.DataFrame({str(number): column for number, column in enumerate(labels)})
        if keys.is_sorted(keys.columns):
            return labels, codes
        order = keys.select(pl.arg_sort_by(keys.columns)).to_series()
        return labels[order], codes[order.to_numpy()]


class _Values:
    """Codes for one column. Small whole numbers are their own codes for as long as all are.

    Other values are kept in indexes of falling size, which merge when they are alike in size, so
    that no batch has to index all the values again.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._levels: list[KeyIndex] = []
        self._size = self._rows = 0

    def __len__(self) -> int:
        return self._size

    def codes(self, column: pl.Series) -> Ints:
        column = plain(column)
        self._rows += len(column)
        if not self._levels and column.dtype == pl.Int64:
            numbers = column.to_numpy()
            highest = int(numbers.view(np.uint64).max(initial=0))
            if highest < max(self._size, min(1024 + 16 * self._rows, _MOST_OWN_CODES)):
                self._size = max(self._size, highest + 1)
                return numbers
            if self._size:
                self._levels.append(KeyIndex(pl.DataFrame({"key": np.arange(self._size)})))
        codes = self._looked_up(column.alias("key").to_frame(), 0, 0)
        while len(self._levels) > 1 and 2 * len(self._levels[-1]) > len(self._levels[-2]):
            self._levels[-2:] = [KeyIndex(pl.concat([level.keys for level in self._levels[-2:]]))]
        return codes

    def labels(self, codes: Ints) -> pl.Series:
        if not self._levels:
            return pl.Series(self._name, codes)
        return pl.concat([level.keys["key"] for level in self._levels])[codes].alias(self._name)

    def _looked_up(self, rows: pl.DataFrame, level: int, offset: int) -> Ints:
        if level == len(self._levels):
            self._levels.append(KeyIndex(rows.unique()))
            self._size += len(self._levels[-1])
        index = self._levels[level]
        found = index.codes(rows)
        missing = np.flatnonzero(found == MISSING)
        if not (offset or len(missing)):
            return found
        codes = found + offset
        if len(missing):
            codes[missing] = self._looked_up(rows[missing], level + 1, offset + len(index))
        return codes


class _Fold:
    """Codes for pairs of codes. Those whose second fits `width` pack into small numbers."""

    def __init__(self, width: int) -> None:
        self._width = width
        self.values = _Values("packed")

    def codes(self, first: Ints, second: Ints) -> Ints:
        packed = first * self._width + second
        if second.max(initial=0) >= self._width:
            packed = np.where(second < self._width, packed, ~(first << _HALF | second))
        return self.values.codes(pl.Series(packed))

    def parts(self, codes: Ints) -> tuple[Ints, Ints]:
        packed = self.values.labels(codes).to_numpy()
        first, second = np.divmod(packed, self._width)
        wide = np.flatnonzero(packed < 0)
        first[wide], second[wide] = np.divmod(~packed[wide], 1 << _HALF)
        return first, second


def grown(array: Array, size: int, fill: float = 0.0) -> Array:
    """The array, or a longer copy, with at least `size` rows."""
    if size <= len(array):
        return array
    longer = np.zeros_like(array, shape=(size + size // 4, *array.shape[1:]))
    longer[: len(array)] = array
    if fill:
        longer[len(array) :] = fill
    return cast(Array, longer)


def marked(flags: Flags, codes: Ints) -> Flags:
    """The flags, grown as needed, with those of `codes` set. Negative codes mark nothing."""
    flags = grown(flags, int(codes.max()) + 1)
    flags[codes[codes >= 0]] = True
    return flags
