"""How a job file writes columns, and the policies of `offpolicy.policies`."""

import math
from collections.abc import Mapping
from typing import Any

from offpolicy.errors import listed, require_choice
from offpolicy.logs.sql import sql_expression
from offpolicy.policy.written import KINDS, PER_ACTION, Written, keywords

_LOGGERS = [kind for kind in KINDS if kind != "matched"]
_PER_ACTION = 'a list column, or a table from action to column such as {1 = "a", 0 = "b"}'
_ARGUMENTS = {"always": "one action"} | dict.fromkeys(PER_ACTION, _PER_ACTION)


def is_sql(entry: object) -> bool:
    return isinstance(entry, dict) and list(entry) == ["sql"] and isinstance(entry["sql"], str)


def column_of(entry: Any, name: str) -> Any:
    """The entry with an expression for each `{sql = ...}`, under `name` unless it says AS."""
    if isinstance(entry, list):
        numbered = enumerate(entry, 1)
        return [column_of(own, f"{name}_{n}" if len(entry) > 1 else name) for n, own in numbered]
    if not isinstance(entry, dict):
        return entry
    expression = sql_expression(entry["sql"], name)
    is_named = expression.meta.is_column() or not expression.meta.undo_aliases().meta.eq(expression)
    return expression if is_named else expression.alias(name)


def target_of(kind: str, entry: Any) -> Written:
    """An entry of the table `[kind]`: the argument alone, or the keywords of the Python call."""
    first = keywords(kind)[0]
    if isinstance(entry, dict) and first in entry:
        return _checked(kind, entry[first], {key: entry[key] for key in entry if key != first})
    return _checked(kind, entry, {})


def logger_of(entry: Mapping[str, Any]) -> Written:
    """A table with one kind and its options, as `{chosen = "recommended", epsilon = 0.1}`."""
    kinds = [kind for kind in _LOGGERS if kind in entry]
    if len(kinds) != 1:
        raise ValueError(f"Give exactly one of {listed(_LOGGERS)} in this table.")
    (kind,) = kinds
    return _checked(kind, entry[kind], {key: entry[key] for key in entry if key != kind})


def spelled(value: Any) -> Any:
    """The value with infinite numbers as text, since JSON has none."""
    if isinstance(value, dict):
        return {key: spelled(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [spelled(own) for own in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _checked(kind: str, argument: Any, options: Mapping[str, Any]) -> Written:
    if keywords(kind)[0] == "column" and is_sql(argument):
        argument, fits = column_of(argument, kind), True
    elif isinstance(argument, dict) and kind in PER_ACTION:
        fits = all(type(own) in (str, int, float) for own in argument.values())
    else:
        fits = isinstance(argument, str) or (kind == "always" and not isinstance(argument, dict))
    if not fits:
        wanted = _ARGUMENTS.get(kind, 'a column, as "NAME" or {column = "NAME"}')
        raise ValueError(f"Give {wanted}.")
    for name, value in options.items():
        require_choice("key", name, keywords(kind))
        if name == keywords(kind)[0] or (name != "rest" and type(value) not in (int, float)):
            raise ValueError(f"Give {name} as a number, or leave it out.")
    # The call holds its options to their rules.
    KINDS[kind](argument, **options)
    return Written(kind, argument, options)
