"""Where episodes begin."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints, sum_by
from offpolicy.errors import ModelError, described, listed
from offpolicy.files.formats import known_format
from offpolicy.files.names import find_column
from offpolicy.files.tables import TableSource, label_of, read_table
from offpolicy.keys import MISSING, KeyIndex, recast
from offpolicy.policy import PROBABILITY
from offpolicy.policy.rounding import unexplained
from offpolicy.tabular.models.columns import required

Start: TypeAlias = TableSource | Mapping[str, Any] | tuple[Any, ...] | int | float | bool


def is_table(source: object) -> bool:
    """Whether `source` is a frame or names a table file, and so is no label or name."""
    if isinstance(source, str):
        return known_format(source) is not None
    return isinstance(source, os.PathLike | pl.LazyFrame) or (
        hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns")
    )


def start_distribution(start: Start, states: KeyIndex, acting: Flags) -> Floats:
    """The probability of each state: by a table, or 1 for one state."""
    label, names = label_of(start, "The start"), states.keys.columns
    if is_table(start):
        rows, probability = start_table(start, names)
    else:
        rows, probability, label = _one_state(start, states.keys), np.ones(1), "The start"
    codes = acting_codes(rows, states, acting, label)
    return sum_by(codes, probability, len(acting))


def acting_codes(rows: pl.DataFrame, states: KeyIndex, acting: Flags, label: str) -> Ints:
    """The codes of states that must all be in the model, and not terminal."""
    codes = states.codes(rows)
    for wrong, cause in (
        (codes == MISSING, "is not in the model"),
        (~acting[codes], "is terminal"),
    ):
        if wrong.any():
            state = described(rows.row(int(wrong.argmax()), named=True))
            raise ModelError(f"{label} names {state}, which {cause}. Use states that have actions.")
    return codes


def start_table(source: Any, names: Sequence[str]) -> tuple[pl.DataFrame, Floats]:
    """The possible states and their probabilities, which are equal if the table gives none."""
    label = label_of(source, "The start")
    raw = read_table(source, [*names, PROBABILITY])
    rows = pl.DataFrame([required(raw, name, label) for name in names])
    if rows.is_empty():
        raise ModelError(f"{label} has no rows. List the states in which episodes begin.")
    if not find_column(PROBABILITY, raw.columns):
        if raw.width > rows.width:
            required(raw, PROBABILITY, label)
        return rows, np.full(rows.height, 1 / rows.height)
    probability = distribution(required(raw, PROBABILITY, label), rows, label)
    return rows.filter(pl.Series(probability > 0)), probability[probability > 0]


def _one_state(start: Any, states: pl.DataFrame) -> pl.DataFrame:
    names = states.columns
    if isinstance(start, Mapping) and set(start) == set(names):
        parts = [start[name] for name in names]
    elif isinstance(start, str) and len(names) > 1:
        parts = [part.strip() for part in start.split(",")]
    else:
        parts = list(start) if isinstance(start, tuple) else [start]
    if len(parts) != len(names) or any(isinstance(part, Mapping | list) for part in parts):
        raise ModelError(
            f"The start {start!r} is no state. Give a value for each of {listed(names)}, or a "
            "table of states and their probability."
        )
    given = (pl.Series(name, [part]) for name, part in zip(names, parts, strict=True))
    flags = states.select(pl.selectors.boolean()).columns
    return pl.DataFrame([_flag(part) if part.name in flags else part for part in given])


def _flag(part: pl.Series) -> pl.Series:
    """True or false, which on a command line may also be typed as 1 or 0."""
    return recast(part.cast(pl.Int64) if part[0] in ("0", "1") else part, pl.Boolean())


def distribution(column: pl.Series, rows: pl.DataFrame, label: str) -> Floats:
    """A column of probabilities, one for each of `rows`, that sums to 1."""
    numbers: Floats = column.cast(pl.Float64, strict=False).to_numpy()
    wrong = ~((numbers >= 0) & (numbers <= 1))
    if wrong.any():
        row = int(wrong.argmax())
        raise ModelError(
            f"{label}: the probability of {described(rows.row(row, named=True))} is "
            f"{'empty' if column[row] is None else repr(column[row])}, and must be between 0 and 1."
        )
    if unexplained(numbers, np.zeros(len(numbers), np.int64), numbers.sum(keepdims=True))[0]:
        raise ModelError(
            f"{label}: the probabilities sum to {numbers.sum():.8g}, not 1. Look for a missing "
            "or repeated row, or give more digits."
        )
    return numbers / float(numbers.sum())
