"""Policies and their columns, as they are typed on the command line."""

from pathlib import Path

import polars as pl

from offpolicy.errors import OptionError
from offpolicy.logs import Logs
from offpolicy.policy.names import default_name, unique_names
from offpolicy.policy.weighting import TargetSource


def typed_policies(
    logs: Logs, tables: list[str] | None, targets: list[str] | None
) -> dict[str, TargetSource]:
    """The policies of `--policy [NAME=]FILE` and `--target [NAME=]COLUMN`."""
    policies: list[tuple[str, TargetSource]] = []
    for text in tables or []:
        name, path = (None, text) if Path(text).exists() else _named(text)
        policies.append((name or default_name(path), path))
    for text in targets or []:
        name, column = (None, text) if text in logs.names else _named(text)
        policies.append((name or column, logs.column_named(column, "target")))
    return unique_names(policies)


def one_policy(logs: Logs, table: str | None, target: str | None) -> TargetSource | None:
    """The policy of a command that takes at most one."""
    if table and target:
        raise OptionError("Give either --policy or --target, not both.")
    policies = typed_policies(logs, [table] if table else None, [target] if target else None)
    return next(iter(policies.values()), None)


def typed_columns(flag: str, texts: list[str] | None) -> str | dict[str, str | pl.Expr] | None:
    """One COLUMN, or NAME=COLUMN for each policy."""
    if not texts:
        return None
    pairs = [_named(text) for text in texts]
    by_name: dict[str, str | pl.Expr] = {name: column for name, column in pairs if name}
    if len(by_name) == len(pairs):
        return by_name
    if len(pairs) > 1:
        raise OptionError(f"Name the policy of each {flag} once, as in {flag} NAME=COLUMN.")
    return pairs[0][1]


def _named(text: str) -> tuple[str | None, str]:
    name, equals, rest = text.partition("=")
    return (name, rest) if equals and "/" not in name else (None, text)
