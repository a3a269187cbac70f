"""Policies and their columns, as they are typed on the command line."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from offpolicy.errors import OptionError, require_choice
from offpolicy.logs import Logs
from offpolicy.policy.names import default_name, unique_names
from offpolicy.policy.weighting import TargetSource
from offpolicy.policy.written import KINDS, PER_ACTION, Written, keywords, written_logs

_Flags: TypeAlias = Mapping[str, list[str] | None]

_OPTIONS = ("epsilon", "temperature")
_LOGGER = "behavior_"


def typed_policies(logs: Logs, flags: _Flags) -> dict[str, TargetSource]:
    """The policies of a command's flags, by name."""
    policies: list[tuple[str, TargetSource]] = []
    for text in flags["policy"] or []:
        name, path = (None, text) if Path(text).exists() else _named(text)
        policies.append((name or default_name(path), path))
    for text in flags["target"] or []:
        name, column = (None, text) if text in logs.names else _named(text)
        policies.append((name or column, logs.column_named(column, "target")))
    forms = [each for kind in KINDS for each in _forms(logs, kind, flags[kind] or [])]
    for option in _OPTIONS:
        for text in flags[option] or []:
            forms = _with_option(logs, forms, option, text)
    for name, form in forms:
        policy = form.on(logs)
        policies.append((name or policy.name, policy))
    return unique_names(policies)


def one_policy(logs: Logs, flags: _Flags) -> TargetSource | None:
    """The policy of a command that takes at most one."""
    if flags["policy"] and flags["target"]:
        raise OptionError("Give either --policy or --target, not both.")
    if len(policies := typed_policies(logs, flags)) > 1:
        raise OptionError(f"This command takes one policy, not {len(policies)}.")
    return next(iter(policies.values()), None)


def typed_logs(sources: list[str], flags: dict[str, Any]) -> Logs:
    """The log of the column flags, among which `--behavior-KIND` describes the logger."""
    own = {name: flags.pop(name) for name in list(flags) if name.startswith(_LOGGER)}
    given = {name.removeprefix(_LOGGER): value for name, value in own.items() if value is not None}
    options = {name: given.pop(name) for name in _OPTIONS if name in given}
    behavior = _logger_tables(flags.pop("behavior"))
    if len(given) + (behavior is not None) > 1:
        raise OptionError("A log has one logger. Give only one of the --behavior flags for it.")
    for option in options:
        if not any(option in keywords(kind) for kind in given):
            raise OptionError(f"--behavior-{option} needs {_takers(option, '--behavior-')}.")
    for kind, value in given.items():
        argument = _per_action(f"behavior-{kind}", value) if kind in PER_ACTION else value
        behavior = Written(kind, argument, options)
    return written_logs(sources, behavior, **flags)


def _logger_tables(texts: list[str] | None) -> Any:
    """One FILE, or NAME=FILE for each of several loggers."""
    pairs = [(None, text) if Path(text).exists() else _named(text) for text in texts or []]
    if len(pairs) > 1 and len({name for name, _ in pairs if name}) < len(pairs):
        raise OptionError("For several loggers, give --behavior NAME=FILE once for each name.")
    return (dict(pairs) if pairs[0][0] else pairs[0][1]) if pairs else None


def _forms(logs: Logs, kind: str, texts: list[str]) -> Iterator[tuple[str | None, Written]]:
    """The policies of one kind's flag, with their names if they have any."""
    if kind not in PER_ACTION:
        for text in texts:
            name, argument = (None, text) if text in logs.names else _named(text)
            yield name, Written(kind, argument)
        return
    by_name: dict[str | None, list[str]] = {}
    for text in texts:
        is_named = ":" in text.partition("=")[0] and text not in logs.names
        name, entry = text.split(":", 1) if is_named else (None, text)
        by_name.setdefault(name, []).append(entry)
    for name, entries in by_name.items():
        yield name, Written(kind, _per_action(kind, entries))


def _per_action(flag: str, entries: Sequence[str]) -> str | dict[str, str]:
    """One list column, or ACTION=COLUMN for each action."""
    if len(entries) == 1 and "=" not in entries[0]:
        return entries[0]
    columns = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    if len(columns) < len(entries):
        raise OptionError(
            f"Give --{flag} ACTION=COLUMN once for each action, or once with a list column."
            + " To tell several policies apart, put NAME: before each." * (flag in PER_ACTION)
        )
    return columns


def _with_option(
    logs: Logs, forms: list[tuple[str | None, Written]], option: str, text: str
) -> list[tuple[str | None, Written]]:
    """The forms with `--option [NAME=]NUMBER`, which without a name is for all that take it."""
    wanted, number = _named(text)
    try:
        value = float(number)
    except ValueError:
        raise OptionError(f"--{option} takes NUMBER or NAME=NUMBER, not {text!r}.") from None
    takers = {
        place: name or replace(form, options={}).on(logs).name
        for place, (name, form) in enumerate(forms)
        if option in keywords(form.kind)
    }
    if not takers:
        raise OptionError(f"--{option} needs {_takers(option, '--')}.")
    if wanted:
        require_choice(f"policy for --{option}", wanted, list(takers.values()))
    forms = list(forms)
    for place in (place for place, name in takers.items() if wanted in (None, name)):
        name, form = forms[place]
        if option in form.options:
            raise OptionError(f"{takers[place]!r} gets --{option} twice. Give it once.")
        forms[place] = name, replace(form, options={**form.options, option: value})
    return forms


def _takers(option: str, prefix: str) -> str:
    return " or ".join(prefix + kind for kind in KINDS if option in keywords(kind))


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
