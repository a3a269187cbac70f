"""The rules that make a table of states, actions and probabilities a policy."""

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints, run_starts, sum_by
from offpolicy.errors import PolicyError, counted, described
from offpolicy.keys import widened
from offpolicy.policy.columns import PROBABILITY, TableColumns
from offpolicy.policy.rounding import FLOAT16_NOISE, NOISE, unexplained


def checked(table: TableColumns, label: str) -> pl.DataFrame:
    """The table with probabilities that sum to 1 in each state, or the first rule it breaks."""
    keys = table.keys
    for column in keys:
        _require_labels(column, label)
    probability = _probabilities(table, label)
    *state_columns, action = keys.get_columns()
    state, states = np.zeros(keys.height, dtype=np.int64), 1
    for column in state_columns:
        state, states = _extended(state, states, column)
    if table.probability is None:
        _require_distinct(state, keys[:, :-1], table, label)
    else:
        _require_distinct(_extended(state, states, action)[0], keys, table, label)
    totals = sum_by(state, probability, states)
    is_narrow = table.probability is not None and table.probability.dtype == pl.Float16
    wrong = unexplained(probability, state, totals, FLOAT16_NOISE if is_narrow else NOISE)[state]
    # Percentages typed without their sign.
    if wrong.all() and not unexplained(probability / 100, state, totals / 100)[state].any():
        wrong[:] = False
    if wrong.any():
        row = int(wrong.argmax())
        where = (
            f" in {counted(len(np.unique(state[wrong])), 'state')}, such as "
            f"{described(keys[:, :-1].row(row, named=True))}"
            if state_columns
            else ""
        )
        raise PolicyError(
            f"{label}: the probabilities do not sum to 1{where}: they sum to "
            f"{totals[state[row]]:.8g}. Add any missing rows, or correct the numbers; if they are "
            f"rounded, give more digits.{table.note}"
        )
    return keys.hstack([pl.Series(PROBABILITY, probability / totals[state])])


def _require_labels(column: pl.Series, label: str) -> None:
    if column.dtype == pl.Object:
        raise PolicyError(
            f"{label}: column {column.name!r} holds values of mixed or unknown types. Give it one "
            "type, for example with astype(str)."
        )
    if column.dtype.is_nested():
        raise PolicyError(
            f"{label}: column {column.name!r} holds {column.dtype} values. Give each part of a "
            "state or action a column of its own, with numbers or text."
        )
    if column.has_nulls() or (column.dtype.is_float() and column.is_nan().any()):
        empty = (column.fill_nan(None) if column.dtype.is_float() else column).is_null()
        raise PolicyError(
            f"{label}: column {column.name!r} is empty in {counted(int(empty.sum()), 'row')}, "
            f"first in row {empty.arg_true()[0] + 1} below the header. Fill in every row (merged "
            "cells are saved empty), and remove totals and footnotes."
        )


def _probabilities(table: TableColumns, label: str) -> Floats:
    given = table.probability
    if given is None:
        return np.ones(table.keys.height)
    if not (given.dtype.is_numeric() or given.dtype in (pl.String, pl.Boolean, pl.Null)):
        raise PolicyError(f"{label}: column {given.name!r} holds {given.dtype}. Give numbers.")
    if given.dtype == pl.Float16:
        given = pl.select(widened(pl.lit(given), given.dtype)).to_series()
    numbers: Floats = given.cast(pl.Float64, strict=False).to_numpy()

    def refuse(broken: Flags, fault: str) -> None:
        if broken.any():
            row = int(broken.argmax())
            value = "nothing" if given[row] is None else repr(given[row])
            raise PolicyError(
                f"{label}: column {given.name!r} is {fault} in {counted(int(broken.sum()), 'row')}"
                f", such as {described(table.keys.row(row, named=True))}, which has {value}. "
                f"Give a number from 0 to 1, or a percentage.{table.note}"
            )

    refuse(~np.isfinite(numbers), "empty or not a finite number")
    refuse(numbers < 0, "negative")
    return numbers


def _require_distinct(codes: Ints, keys: pl.DataFrame, table: TableColumns, label: str) -> None:
    counts = np.bincount(codes)
    if counts.max() == 1:
        return
    repeated = counts[codes] > 1
    example = described(keys.row(int(repeated.argmax()), named=True)) if keys.width else ""
    rows = counted(int(repeated.sum()), "row")
    if table.probability is not None:
        fault = f"repeats a pair in {rows}, such as {example}. Keep one row for each pair."
    else:
        fault = (
            f"has no column {PROBABILITY!r}, so it must give one action for each state, but it "
            f"repeats {f'a state in {rows}, such as {example}' if example else f'in {rows}'}. "
            "Add the probabilities, or keep one row for each state."
        )
    raise PolicyError(f"{label} {fault}{table.note}")


def _extended(codes: Ints, size: int, column: pl.Series) -> tuple[Ints, int]:
    """Codes for the pairs (code, value), and a bound on them that is not far above their number."""
    values, count = _compact(column)
    return (values, count) if size == 1 else _compact(pl.Series(codes * count + values))


def _compact(column: pl.Series) -> tuple[Ints, int]:
    if column.dtype == pl.Int64:
        values: Ints = column.to_numpy()
        low, high = int(values.min()), int(values.max())
        if high - low < 4 * len(values):
            return values - low, high - low + 1
    # A state's rows mostly stand together, so there are far fewer runs than rows.
    run = column.rle_id().to_numpy()
    heads = column.gather(run_starts(run)).to_frame("value").with_row_index()
    first = heads.select(pl.col("index").first().over("value")).to_series().to_numpy()
    distinct = np.cumsum(first == np.arange(len(first)))
    return (distinct.take(first) - 1).take(run), int(distinct[-1])
