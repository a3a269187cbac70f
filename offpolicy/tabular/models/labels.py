"""Numbering the labels of states and actions, in sorted order."""

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Ints
from offpolicy.keys import MISSING, KeyIndex
from offpolicy.tabular.compiled import compiled
from offpolicy.tabular.models.dynamics import Indices

_SLICE = 1 << 18


def numbered(*tables: pl.DataFrame) -> tuple[pl.DataFrame, list[Indices]]:
    """The distinct rows of the tables, and each row's number. Empty rows get the next number.

    The first table has no empty rows, and should hold most of the labels.
    """
    if tables[0].dtypes == [pl.Int64]:
        columns = [table.to_series() for table in tables]
        ends = [end for column in columns for end in (column.min(), column.max())]
        low, high = (pick(end for end in ends if isinstance(end, int)) for pick in (min, max))
        if high - low < 4 * len(columns[0]) and high < np.iinfo(np.int64).max:
            return _numbered_integers(columns, low, high + 1)
    index = KeyIndex.of(tables[0])
    codes = [_codes(index, table) for table in tables]
    unknown = [
        table.filter(pl.Series(found == len(index))).drop_nulls()
        for table, found in zip(tables, codes, strict=True)
        if found.max() == len(index)
    ]
    if any(rows.height for rows in unknown):
        index = KeyIndex.of(pl.concat([index.keys, *unknown]))
        codes = [_codes(index, table) for table in tables]
    return index.keys, codes


def _numbered_integers(
    columns: list[pl.Series], low: int, end: int
) -> tuple[pl.DataFrame, list[Indices]]:
    """Integers that lie close together need no hashing, and without gaps are their own numbers."""
    present = np.zeros(end - low + 1, dtype=bool)
    codes = [np.empty(len(column), np.uint32) for column in columns]
    for column, found in zip(columns, codes, strict=True):
        done = 0
        for chunk in column.get_chunks():
            values = (chunk.fill_null(end) if chunk.has_nulls() else chunk).to_numpy()
            _mark(values, low, present, found[done : done + len(chunk)])
            done += len(chunk)
    if not present[:-1].all():
        numbers = (np.cumsum(present) - present).astype(np.uint32)
        codes = [numbers[found] for found in codes]
    return pl.Series(columns[0].name, np.flatnonzero(present[:-1]) + low).to_frame(), codes


def _codes(index: KeyIndex, table: pl.DataFrame) -> Indices:
    """Slices keep the temporary arrays small."""
    codes = np.empty(table.height, np.uint32)
    for begin in range(0, len(codes), _SLICE):
        found = index.codes(table.slice(begin, _SLICE))
        codes[begin : begin + _SLICE] = np.where(found == MISSING, len(index), found)
    return codes


@compiled
def _mark(values: Ints, low: int, present: Flags, offsets: Indices) -> None:
    for row in range(len(values)):
        offsets[row] = offset = np.uint32(values[row] - low)
        present[offset] = True
