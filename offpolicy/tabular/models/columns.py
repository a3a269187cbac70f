"""Finding and typing the columns of a model table."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from offpolicy.errors import InputError, ModelError, counted, described, suggestion
from offpolicy.files.names import find_column
from offpolicy.keys import plain, recast
from offpolicy.policy import PROBABILITY
from offpolicy.tabular.options import require_distinct

ACTION, REWARD, START = "action", "reward", "start_probability"
EXPECTED = ("state", ACTION, "next_state", PROBABILITY, REWARD)
_ENDINGS = ("terminated", "done")


class ModelColumns(NamedTuple):
    """A model table, taken apart. `successor` has the names and the types of `state`."""

    state: pl.DataFrame
    action: pl.Series
    successor: pl.DataFrame
    probability: pl.Series
    reward: pl.Series

    def place(self, row: int) -> str:
        """A row's state and action, for a message."""
        return described(self.state.with_columns(self.action).row(row, named=True))


def next_name(name: str) -> str:
    """The column that holds the following value of a state column."""
    return f"next_{name}"


def log_columns(state: Sequence[str], action: str) -> list[str]:
    """The columns of a simulated log."""
    outcome = (REWARD, "propensity", "terminated", "truncated")
    return ["episode", "step", *state, action, *outcome, *map(next_name, state)]


def split_columns(raw: pl.DataFrame, action: str, label: str) -> ModelColumns:
    """The table's columns, checked for gaps. Each state column has a `next_` partner."""
    if raw.is_empty():
        raise ModelError(f"{label} has no rows. Give one row for each transition.")
    names = _state_names(raw.columns, action)
    require_distinct([*names, action, "value"], ModelError)
    raw = _with_endings(raw, names, action, label)
    sides = [
        _one_type(
            required(raw, name, label), required(raw, next_name(name), label).alias(name), label
        )
        for name in names
    ]
    columns = ModelColumns(
        pl.DataFrame([state for state, _ in sides]),
        plain(required(raw, action, label)),
        pl.DataFrame([successor for _, successor in sides]),
        required(raw, PROBABILITY, label),
        required(raw, REWARD, label),
    )
    _require_labels(columns, label)
    return columns._replace(
        probability=_numbers(columns.probability, columns, label),
        reward=_numbers(columns.reward, columns, label),
    )


def required(
    table: pl.DataFrame, name: str, label: str, error: type[InputError] = ModelError
) -> pl.Series:
    """The column called `name`, whatever its letter case."""
    found = find_column(name, table.columns)
    if found is None:
        raise error(f"{label} has no column {name!r}. {suggestion(name, table.columns)}")
    return table[found].alias(name)


def _state_names(columns: Sequence[str], action: str) -> list[str]:
    roles = {find_column(name, columns) for name in (action, PROBABILITY, REWARD)}
    plain_state = find_column("state", columns)
    paired = [
        "state" if name == plain_state else name.strip()
        for name in columns
        if name not in roles and find_column(next_name(name.strip()), columns)
    ]
    return paired or ["state"]


def _with_endings(raw: pl.DataFrame, state: Sequence[str], action: str, label: str) -> pl.DataFrame:
    """The table without the next states of the rows that a flag marks as ending the episode."""
    keys = {find_column(name, raw.columns) for name in (*state, action)}
    after = [found for name in state if (found := find_column(next_name(name), raw.columns))]
    for name in _ENDINGS:
        if (found := find_column(name, raw.columns)) and found not in keys:
            words = raw[found].cast(pl.String).str.to_lowercase()
            ends = words.is_in(["true", "1", "1.0"]).fill_null(False)
            if (wrong := ~ends & ~words.is_in(["false", "0", "0.0"])).any():
                raise ModelError(
                    f"{label}: column {found!r} holds {raw[found].filter(wrong)[0]!r}. Give true "
                    "where the episode ends and false elsewhere, or drop the column."
                )
            raw = raw.with_columns(plain(raw[column]).set(ends, None) for column in after)
    return raw


def _one_type(state: pl.Series, successor: pl.Series, label: str) -> tuple[pl.Series, pl.Series]:
    """Both columns in a type that holds both, as when states are numbers but one is 'end'."""
    state, successor = plain(state), plain(successor)
    if state.dtype.is_nested() or successor.dtype.is_nested():
        raise ModelError(
            f"{label}: column {state.name!r} holds {state.dtype} values. Give each part of the "
            "state a column of its own, such as 'x' beside 'next_x'."
        )
    if successor.dtype.is_float():
        successor = successor.fill_nan(None)
    if successor.dtype == pl.String:
        state = recast(state, pl.String())
        # Empty text ends the episode, unless it is the label of a state.
        return state, successor if (state == "").any() else successor.replace("", None)
    converted = recast(successor, state.dtype)
    if converted.null_count() == successor.null_count():
        return state, converted
    return recast(state, successor.dtype), successor


def _require_labels(columns: ModelColumns, label: str) -> None:
    for column in (*columns.state, columns.action):
        column = column.fill_nan(None) if column.dtype.is_float() else column
        if column.has_nulls():
            raise ModelError(
                f"{label} has no {column.name} in {counted(column.null_count(), 'row')}, first at "
                f"{columns.place(column.is_null().arg_true()[0])}. Fill it in. A terminal state "
                "needs no rows of its own."
            )
    if columns.successor.width > 1 and any(column.has_nulls() for column in columns.successor):
        gaps = columns.successor.select(pl.sum_horizontal(pl.all().is_null())).to_series()
        partial = gaps.is_between(0, columns.successor.width, closed="none").arg_true()
        if len(partial):
            raise ModelError(
                f"{label}: the next state of {columns.place(partial[0])} is partly empty. Fill in "
                "all its columns, or leave all empty to end the episode."
            )


def _numbers(column: pl.Series, columns: ModelColumns, label: str) -> pl.Series:
    numbers = plain(column).cast(pl.Float64, strict=False) if column.dtype != pl.Float64 else column
    if numbers.has_nulls():
        row = numbers.is_null().arg_true()[0]
        found = "empty" if column[row] is None else repr(column[row])
        raise ModelError(
            f"{label}: the {column.name} of {columns.place(row)} is {found}. Give a number."
        )
    return numbers
