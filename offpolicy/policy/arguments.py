"""The arguments of the kinds of policy: checking them, and showing them in names and reprs."""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from itertools import islice

import numpy as np
import polars as pl

from offpolicy.errors import OptionError, listed
from offpolicy.logs import ColumnSource

_MOST_SHOWN = 6


def action_label(action: object) -> object:
    """One action, as a plain Python value. 3.0 becomes 3, which also matches the text "3"."""
    label = action.item() if isinstance(action, np.generic) else action
    if not isinstance(label, str | int | float | Decimal | date) or label != label:
        raise OptionError(
            f"An action is a number, a text or a Boolean as in the log, not {_shown(action)}. For "
            "an action that differs by row, use policies.chosen."
        )
    if isinstance(label, float) and label.is_integer() and abs(label) < 2**53:
        return int(label)
    return label


def column_source(column: object, kind: str) -> ColumnSource:
    if not isinstance(column, str | pl.Expr):
        raise OptionError(
            f"policies.{kind} takes the name of a column of the log, or an expression, not a value "
            f"of type {type(column).__name__}. Add the values to the log as a column."
        )
    return column


def name_of(source: object, otherwise: str) -> str:
    """A column's name, if that is what `source` is."""
    if isinstance(source, pl.Expr) and source.meta.is_column_selection(allow_aliasing=True):
        return source.meta.output_name(raise_if_undetermined=False) or otherwise
    return source if isinstance(source, str) else otherwise


def with_options(name: str, **options: object) -> str:
    """The name, followed by the options that are set."""
    return f"{name} ({', '.join(given)})" if (given := _given(options)) else name


def call(kind: str, argument: object, **options: object) -> str:
    """The call that makes a policy. Reports show it, so an expression's constants are left out."""
    return f"{kind}({', '.join([_shown(argument), *_given(options)])})"


def _given(options: Mapping[str, object]) -> list[str]:
    return [f"{name}={value!r}" for name, value in options.items() if value is not None]


def _shown(value: object) -> str:
    if isinstance(value, Mapping):
        items = [f"{key!r}: {_shown(own)}" for key, own in islice(value.items(), _MOST_SHOWN)]
        return "{" + ", ".join(items + ["..."] * (len(value) > _MOST_SHOWN)) + "}"
    if isinstance(value, pl.Expr):
        names = listed(dict.fromkeys(value.meta.root_names())) or "constants"
        return names if value.meta.is_column() else f"<an expression of {names}>"
    return repr(value)
