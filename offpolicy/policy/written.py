"""Policies, loggers and numbers as they are written in text: in flags and in job files."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Any

import polars as pl

from offpolicy.errors import OptionError
from offpolicy.files.names import find_column
from offpolicy.logs import Logs, scan_logs
from offpolicy.policy.deterministic import always, chosen, matched
from offpolicy.policy.kinds import PolicyKind
from offpolicy.policy.per_action import probabilities, scores
from offpolicy.roles import CONSTANT_ROLES

KINDS: dict[str, Any] = {
    kind.__name__: kind for kind in (always, chosen, matched, probabilities, scores)
}
PER_ACTION = ("probabilities", "scores")
_REST = "rest"


def keywords(kind: str) -> list[str]:
    """What a kind of policy is made from: its argument, and then its options."""
    return list(signature(KINDS[kind]).parameters)


@dataclass(frozen=True)
class Written:
    """A call of one of `KINDS`. In a mapping from actions, a text may be a number, or `rest`."""

    kind: str
    argument: Any
    options: Mapping[str, Any] = field(default_factory=dict)

    def on(self, logs: Logs) -> PolicyKind:
        """The policy. Where a text can be read in two ways, a column of that name wins."""
        argument, options = self.argument, dict(self.options)
        if isinstance(argument, Mapping):
            argument = {action: _column_or_number(logs, own) for action, own in argument.items()}
            self._refuse_options_as_actions(argument, logs)
            if self.kind == "probabilities" and not find_column(_REST, logs.names):
                for action in [action for action, own in argument.items() if own == _REST]:
                    if _REST in options:
                        raise OptionError("Only one action can get the rest of the probability.")
                    options[_REST] = action
                    del argument[action]
        policy: PolicyKind = KINDS[self.kind](argument, **options)
        return policy

    def _refuse_options_as_actions(self, columns: Mapping[str, Any], logs: Logs) -> None:
        for name in columns.keys() & keywords(self.kind)[1:]:
            if (own := columns[name]) != _REST and not find_column(str(own), logs.names):
                how = (
                    'For the action that gets what is left, write ACTION=rest (ACTION = "rest").'
                    if name == _REST
                    else f"Give --{name}, or in a job {{columns = {{...}}, {name} = {own}}}."
                )
                raise OptionError(f"{name!r} stands among the actions of {self.kind}. {how}")


def written_logs(source: list[str], behavior: Any, **settings: Any) -> Logs:
    """`scan_logs`, where the logger may be `Written`, and a propensity a number in text."""
    logs = scan_logs(
        source, behavior=None if isinstance(behavior, Written) else behavior, **settings
    )
    given = {r: _column_or_number(logs, settings[r]) for r in logs.roles.keys() & CONSTANT_ROLES}
    constants = {role: [pl.lit(own)] for role, own in given.items() if isinstance(own, float)}
    logger = behavior.on(logs) if isinstance(behavior, Written) else behavior
    return replace(logs, roles={**logs.roles, **constants}, behavior=logger)


def _column_or_number(logs: Logs, given: str | float) -> str | float:
    try:
        number = float(given)
    except (ValueError, TypeError):
        return given
    return given if isinstance(given, str) and find_column(given, logs.names) else number
