"""A simulator's states, however they are nested, as the cells of a row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import polars as pl

from offpolicy.errors import ModelError, OptionError, listed

MOST_PARTS = 10_000
_SCALARS = frozenset({int, float, bool, str})


def snapshot(state: Any) -> Any:
    """A state that later steps cannot change: environments reuse their arrays."""
    if type(state) in _SCALARS or (type(state) is tuple and _is_flat(state)):
        return state
    if hasattr(state, "__array__"):
        array = np.asarray(state)
        return tuple(array.ravel().tolist()) if array.ndim else array.item()
    if type(state) in (list, dict) and _is_flat(state.values() if type(state) is dict else state):
        return state.copy()
    return deepcopy(state) if isinstance(state, tuple | list | Mapping) else state


def state_names(state: Any, names: Sequence[str] | None) -> Sequence[str]:
    """The columns of a state: as given, or else its keys and positions, joined by `_`."""
    if names:
        return names
    found = [name for name, _ in _cells(state)]
    if not 0 < len(found) <= MOST_PARTS:
        raise ModelError(
            f"The state has {len(found):,} parts, and a log takes 1 to {MOST_PARTS:,}. Reduce the "
            "observation to the features that the policy uses."
        )
    return ["state"] if found == ["state_0"] else found


def state_parts(state: Any, names: Sequence[str]) -> tuple[Any, ...]:
    """A state's cells. Those of a mapping are picked by name."""
    if state is None:
        return (None,) * len(names)
    if type(state) in _SCALARS:
        parts: tuple[Any, ...] = (state,)
    elif type(state) is tuple and _is_flat(state):
        parts = state
    elif isinstance(state, Mapping):
        parts = tuple(state[name] for name in names if name in state)
        if len(parts) < len(names) or not _is_flat(parts):
            cells = dict(_cells(state))
            parts = tuple(cells[name] for name in names if name in cells)
    else:
        parts = tuple(cell for _, cell in _cells(state))
    if len(parts) != len(names):
        raise OptionError(
            f"The state {state!r} does not fit the columns {listed(names)}. Every state must have "
            "one number, text or Boolean for each."
        )
    return parts


def label_column(name: str, values: Sequence[Any]) -> pl.Series:
    """A column of states' parts or of actions, which loses none of them."""
    try:
        column = pl.Series(name, values, strict=False)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        column = pl.Series(name, values, dtype=pl.Object)
    if column.dtype == pl.Object or (
        column.has_nulls() and column.null_count() > sum(value is None for value in values)
    ):
        examples = {type(value): repr(value) for value in values}
        raise ModelError(
            f"{name} holds {' and '.join(examples.values())}. Use numbers, text or Booleans, and "
            "one kind in each part."
        )
    return column


def _is_flat(parts: Iterable[Any]) -> bool:
    return _SCALARS.issuperset(map(type, parts))


def _cells(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    value = snapshot(value) if hasattr(value, "__array__") else value
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _cells(part, f"{name}_{key}" if name else str(key))
    elif isinstance(value, tuple | list):
        for position, part in enumerate(value):
            yield from _cells(part, f"{name or 'state'}_{position}")
    elif value.__hash__ is None:
        raise ModelError(
            f"{name or 'The state'} is {value!r}, and must hold numbers, text or Booleans."
        )
    else:
        yield name or "state", value
