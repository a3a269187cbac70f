"""The inputs and options that a report lists, without their secrets."""

import os
import re
from collections.abc import Mapping

import polars as pl

from offpolicy.errors import counted, listed
from offpolicy.logs import Logs
from offpolicy.policy.weighting import TargetSource
from offpolicy.urls import without_credentials

HIDDEN = "(hidden)"
_MOST_LISTED = 20
_SECRET_NAME = re.compile(
    r"secret|passw|token|credential|authorization|(access|account|api|private|sas)[ _-]?key",
    re.IGNORECASE,
)


def inputs_of(logs: Logs, policies: Mapping[str, TargetSource]) -> dict[str, object]:
    """The files of a log, the columns that were given a role, and where each policy is from."""
    sources = list(dict.fromkeys(part.description or part.label for part in logs.parts))
    inputs: dict[str, object] = {"Logs": sources}
    inputs |= {f"Policy {name!r}": policy for name, policy in policies.items()}
    inputs |= {f"Column for {role}": list(sources) for role, sources in logs.roles.items()}
    inputs |= {"Bandit": logs.bandit, "Density": logs.density, "Behavior": logs.behavior}
    inputs["Where"] = None if logs.where is None else logs.where.meta.output_name()
    return inputs | {"Estimated propensities": logs.estimated}


def as_stated(options: Mapping[str, object]) -> dict[str, object]:
    """Options that a user has stated, in a form that `listing` shows even if they are false."""

    def words(name: str, value: object) -> object:
        if name == "reward_range" and isinstance(value, list | tuple):
            return " to ".join(f"{float(end):g}" for end in value)
        if isinstance(value, Mapping):
            return as_stated(value)
        return "false" if value is False else value

    return {name: words(name, value) for name, value in options.items()}


def listing(inputs: Mapping[str, object]) -> dict[str, list[str]]:
    """The lines to show for each input. Options that are unset or off are left out."""
    lines = {without_credentials(str(name)): _lines(name, value) for name, value in inputs.items()}
    return {name: _cut_short(own) for name, own in lines.items() if own}


def _lines(name: object, value: object) -> list[str]:
    if value is None or value is False:
        return []
    if _SECRET_NAME.search(str(name)):
        return [HIDDEN]
    if isinstance(value, Mapping):
        return [f"{key}: {line}" for key, own in listing(value).items() for line in own]
    if isinstance(value, list | tuple):
        return [line for item in value for line in _lines(name, item)]
    return [without_credentials(_words(value))]


def _words(value: object) -> str:
    if value is True:
        return "yes"
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, pl.LazyFrame):
        return "a Polars query"
    if isinstance(value, pl.Expr):
        if value.meta.is_literal() and isinstance(number := pl.select(value).item(), float):
            return f"{number:g} in every row"
        kind = "the column" if value.meta.is_column() else "an expression of"
        return f"{kind} {listed(dict.fromkeys(value.meta.root_names())) or 'constants'}"
    if shape := getattr(getattr(value, "table", value), "shape", None):
        return f"a table of {counted(shape[0], 'row')}"
    return str(value)


def _cut_short(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LISTED
    return lines if rest <= 1 else [*lines[:_MOST_LISTED], f"and {rest:,} more"]
