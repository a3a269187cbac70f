"""Telling which columns of a policy table hold the state, the action and the probability."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import polars as pl

from offpolicy.errors import PolicyError, listed, suggestion
from offpolicy.files.inference import typed_labels
from offpolicy.files.names import find_column, folded, is_unnamed
from offpolicy.keys import plain

PROBABILITY = "probability"
TRAINED_ON = "trained_on"

_REMARKS = {"note", "notes", "comment", "comments", "description", "remark", "remarks"}
_TOTALS = {"total", "sum"}
_LIKE_PROBABILITY = r"^(p|pi|π|pr|pct|%|weights?|shares?)$|prob(?!lem)|percent|propensit|chance"


@dataclass(frozen=True)
class TableColumns:
    """A table in long form, not yet checked.

    Attributes:
        keys: The state columns, then the action column.
        probability: None for a deterministic table.
        note: How the table was understood, for the end of a message about a broken rule.
    """

    keys: pl.DataFrame
    probability: pl.Series | None
    note: str


def amount_columns(columns: Sequence[str], state: Sequence[str] | None, action: str) -> list[str]:
    """The columns that may hold probabilities."""
    keys = _state_columns(columns, ["state"] if state is None else state).values()
    others = [name for name in columns if name not in keys and not is_unnamed(name)]
    if found_action := _action_column(columns, state, action):
        return [name for name in others if name != found_action and _resembles_probability(name)]
    return others


def in_long_form(
    raw: pl.DataFrame, state: Sequence[str] | None, action: str, label: str
) -> TableColumns:
    """The table's parts, under the names that were asked for."""
    if not raw.height:
        raise PolicyError(f"{label} has no rows. Give one for each state and action.")
    if state is not None and {action, PROBABILITY}.intersection(state):
        raise PolicyError(f"{label}: a state column cannot be called {action!r} or 'probability'.")
    found_action = _action_column(raw.columns, state, action)
    if found_action is None:
        return _from_wide(raw, state, action, label)
    probability = _probability_column(raw.columns)
    others = [name for name in raw.columns if name not in (found_action, probability)]
    if state is None:
        state = [name for name in others if not _is_aside(raw[name])]
        if probability is None:
            _refuse_misspelt_probability(
                raw, [n for n in state if _resembles_probability(n)], label
            )
    found = _state_columns(others, state)
    unused = [name for name in others if name not in found.values() and not _is_aside(raw[name])]
    if probability is None:
        _refuse_misspelt_probability(raw, unused, label)
    lacking = [name for name in state if name not in found]
    _refuse_misspelt_state(raw, state, found, unused, label)
    keys = [_labels(raw[column], name) for name, column in {**found, action: found_action}.items()]
    note = f" The table has no state column {listed(lacking)}." if lacking else ""
    if unused:
        note += f" Columns that are not part of the state were left out: {listed(unused)}."
    return TableColumns(pl.DataFrame(keys), plain(raw[probability]) if probability else None, note)


def _action_column(columns: Sequence[str], state: Sequence[str] | None, action: str) -> str | None:
    stand_ins = [] if "action" in (state or ()) else columns
    return find_column(action, columns) or find_column("action", stand_ins)


def _probability_column(columns: Sequence[str]) -> str | None:
    percent = (
        name for name in columns if re.fullmatch(r"probability *[(\[]?%[)\]]?", folded(name))
    )
    return find_column(PROBABILITY, columns) or next(percent, None)


def _state_columns(columns: Sequence[str], state: Sequence[str]) -> dict[str, str]:
    """The table's column for each state column that it has; `state` stands in for a sole one."""
    found = {name: column for name in state if (column := find_column(name, columns))}
    if len(state) == 1 and not found and (column := find_column("state", columns)):
        return {state[0]: column}
    return found


def _is_aside(column: pl.Series) -> bool:
    """Whether a column holds remarks or row numbers."""
    if is_unnamed(column.name):
        return True
    if folded(column.name) in _REMARKS:
        return not (column.dtype.is_numeric() and column.count())
    return column.name in ("index", "level_0") and column.is_unique().all()


def _resembles(name: str, wanted: str) -> bool:
    name, wanted = folded(name), folded(wanted)
    return wanted in name or bool(get_close_matches(name, [wanted], cutoff=0.75))


def _resembles_probability(name: str) -> bool:
    return bool(re.search(_LIKE_PROBABILITY, folded(name))) or _resembles(name, PROBABILITY)


def _refuse_misspelt_probability(raw: pl.DataFrame, unused: Sequence[str], label: str) -> None:
    """A column of ones gives the same policy whether or not it is the probability."""
    for name in filter(_resembles_probability, unused):
        if not (raw[name].dtype.is_numeric() and (raw[name] == 1).all(ignore_nulls=False)):
            raise PolicyError(
                f"{label} has no column {PROBABILITY!r}, but has {name!r}. Rename it to "
                f"{PROBABILITY!r}, or remove it if the policy is deterministic."
            )


def _refuse_misspelt_state(
    raw: pl.DataFrame, state: Sequence[str], found: dict[str, str], unused: list[str], label: str
) -> None:
    """Without its column, a table that covers some states would silently apply in all."""
    for wanted in (name for name in state if name not in found):
        for name in unused:
            if _resembles(name, wanted) or _could_be_state(raw, name, list(found.values())):
                raise PolicyError(
                    f"{label} has no state column {wanted!r}, but has {name!r}. Rename it to "
                    f"{wanted!r}, or remove it if the policy does not depend on {wanted!r}."
                )


def _could_be_state(raw: pl.DataFrame, name: str, state: list[str]) -> bool:
    """Whether the sums are the same with the column as without, so that no other rule tells."""
    if raw[name].dtype == pl.Object or raw[name].dtype.is_nested() or raw[name].has_nulls():
        return False
    return raw[[*state, name]].n_unique() == (raw[state].n_unique() if state else 1)


def _labels(column: pl.Series, name: str) -> pl.Series:
    """Keys in their plain type, and as integers if they are whole floats or decimals."""
    column = plain(column).alias(name)
    if column.dtype.is_float() or column.dtype.is_decimal():
        whole = column.cast(pl.Int64, strict=False)
        if whole.cast(column.dtype).equals(column):
            return whole
    return column


def _from_wide(
    raw: pl.DataFrame, state: Sequence[str] | None, action: str, label: str
) -> TableColumns:
    """A table with a row for each state and a column for each action; an empty cell is 0."""
    wanted = ["state"] if state is None else state
    found = _state_columns(raw.columns, wanted)
    if not found and len(wanted) == 1 and raw.height > 1 and is_unnamed(raw.columns[0]):
        found = {wanted[0]: raw.columns[0]}
    rest = [
        column
        for column in raw.drop(pl.selectors.by_name(found.values()))
        if folded(column.name) not in _TOTALS and not _is_aside(column)
    ]
    actions = [column.name for column in rest if _holds_numbers(column)]
    unused = [column.name for column in rest if column.name not in actions]
    if state is None:
        found, unused = found | {name: name for name in unused}, []
    is_long = any(
        folded(name) in ("p", "prob") or (_resembles(name, role) and len(name) <= len(role) + 2)
        for name in raw.columns
        for role in (action, PROBABILITY)
        if not any(map(str.isdigit, name))
    )
    if len(actions) < 2 or is_long:
        raise PolicyError(f"{label} has no column {action!r}. {suggestion(action, raw.columns)}")
    _refuse_misspelt_state(raw, state or (), found, unused, label)

    rows = np.arange(raw.height).repeat(len(actions))
    columns = np.tile(np.arange(len(actions)), raw.height)
    types = {raw[name].dtype for name in actions}
    dtype: type[pl.DataType] = pl.Float64 if all(each.is_numeric() for each in types) else pl.String
    dtype = pl.Float16 if types == {pl.Float16()} else dtype
    cells = pl.concat([raw[name].cast(dtype).fill_null(pl.lit(0).cast(dtype)) for name in actions])
    keys = [_labels(raw[column], name).gather(rows) for name, column in found.items()]
    keys.append(typed_labels([name.strip() for name in actions]).alias(action).gather(columns))
    note = f" With no column {action!r}, these columns were read as actions: {listed(actions)}."
    if not found and raw.height > 1:
        note += f" The table has no state column {listed(wanted)}."
    probability = cells.gather(columns * raw.height + rows).alias(PROBABILITY)
    return TableColumns(pl.DataFrame(keys), probability, note)


def _holds_numbers(column: pl.Series) -> bool:
    if column.dtype.is_numeric() or column.null_count() == len(column):
        return True
    return column.dtype == pl.String and column.cast(pl.Float64, strict=False).count() > 0
