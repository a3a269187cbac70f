"""Numbering the labels of states and actions, in sorted order."""

import numpy as np
import polars as pl

from offpolicy.keys import KeyIndex
from offpolicy.tabular.models.dynamics import Indices

_SLICE = 1 << 18


def numbered(*tables: pl.DataFrame) -> tuple[pl.DataFrame, list[Indices]]:
    """The distinct rows of the tables, and each row's number. Empty rows get the next number.

    The first table has no empty rows, and should hold most of the labels.
    """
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


def _codes(index: KeyIndex, table: pl.DataFrame) -> Indices:
    """Slices keep the temporary arrays small."""
    codes = np.empty(table.height, np.uint32)
    for begin in range(0, len(codes), _SLICE):
        found = index.codes(table.slice(begin, _SLICE))
        # As an unsigned number, MISSING is above every code.
        np.minimum(found.astype(np.uint32), len(index), out=codes[begin : begin + _SLICE])
    return codes
