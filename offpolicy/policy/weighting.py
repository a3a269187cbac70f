"""The targets and the logger, however each is given, bound to a log."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, cast

import polars as pl

from offpolicy.errors import LogError, OptionError
from offpolicy.logs import Column, Logs
from offpolicy.policy.counting import estimated_logger, logged_keys
from offpolicy.policy.deterministic import Matched
from offpolicy.policy.kinds import (
    LOGGED,
    Binding,
    PolicyKind,
    ProbabilityColumn,
    Target,
    refuse_densities,
)
from offpolicy.policy.lookup import Table, indexed, read_policy
from offpolicy.policy.pairs import PairIndex
from offpolicy.policy.table import Policy, PolicySource

TargetSource: TypeAlias = PolicySource | pl.Expr | PolicyKind


@dataclass(frozen=True)
class Weighting:
    """Where the probabilities of the targets and of the logger come from.

    Attributes:
        targets: The policies by name.
        logger: The logging policy, if it is known or estimated. Otherwise there are propensities.
        columns: The columns of the log that all this needs.
    """

    targets: dict[str, Target]
    logger: Target | None
    columns: list[Column]

    @classmethod
    def of(
        cls,
        logs: Logs,
        targets: Mapping[str, TargetSource],
        executor: Executor | None = None,
        most_states: int = 0,
    ) -> "Weighting":
        """Tables that ignore state columns are written out for up to `most_states` logged ones."""
        if not targets:
            return cls({}, None, [])
        binding = Binding(logs, executor)
        bound = {name: _bound(source, binding) for name, source in targets.items()}
        widths = [len(policy.state) for policy in bound.values() if isinstance(policy, Policy)]
        states = None
        if most_states and widths and logs.has("state") and max(widths) < len(logs.labels("state")):
            states = _discrete_states(logs, most_states, executor)
        if is_counted(logs):
            refuse_densities(logs, "a logger that is counted from the log")
            bound[LOGGED] = estimated_logger(logs, executor)
        elif isinstance(logs.behavior, Matched):
            raise OptionError(
                f"{logs.behavior!r} cannot be the logger, which took every logged action. Give "
                "the logger with policies.chosen or policies.probabilities, or give propensities."
            )
        elif logs.behavior is not None:
            bound[LOGGED] = _bound(cast("TargetSource", logs.behavior), binding)
        tables = indexed({n: p for n, p in bound.items() if isinstance(p, Policy)}, states, binding)
        everyone = {n: p if isinstance(p, Target) else tables[n] for n, p in bound.items()}
        logger = everyone.pop(LOGGED, None)
        columns = binding.columns + _key_columns(logs, tables) + _propensity_columns(logs)
        return cls(everyone, logger, columns)

    @cached_property
    def tables(self) -> dict[str, Table]:
        """The targets that are tables, and the logger's as `LOGGED` if there is one."""
        everyone = self.targets | {LOGGED: self.logger}
        return {name: target for name, target in everyone.items() if isinstance(target, Table)}

    @cached_property
    def indexes(self) -> list[PairIndex]:
        """The distinct indexes of the tables. Shared work goes by a place in this list."""
        return list(dict.fromkeys(table.index for table in self.tables.values()))

    def place_of(self, name: str) -> int:
        """The place of a table's index among `indexes`."""
        return self.indexes.index(self.tables[name].index)

    def shares_logger_index(self, name: str) -> bool:
        """Whether the logger's probability is known for every pair of a target's table."""
        tables = self.tables
        return name in tables and LOGGED in tables and tables[name].index is tables[LOGGED].index

    @property
    def facts(self) -> object:
        """All that the ratios depend on besides the batch, as plain data."""
        return {n: t.facts for n, t in self.targets.items()}, self.logger and self.logger.facts


def is_counted(logs: Logs) -> bool:
    """Whether the logger is to be estimated from the log's counts."""
    return isinstance(logs.behavior, str) and logs.behavior == "estimate"


def _bound(source: TargetSource, binding: Binding) -> Target | Policy:
    if isinstance(source, PolicyKind):
        return source.bind(binding)
    if isinstance(source, pl.Expr):
        return ProbabilityColumn(binding.column("target", source))
    refuse_densities(binding.logs, "a policy table")
    return read_policy(binding.logs, source)


def _discrete_states(logs: Logs, most: int, executor: Executor | None) -> pl.DataFrame | None:
    """The logged states, or None if they are too many or not discrete."""
    try:
        states = logged_keys(logs, "state", most, executor)
    except LogError:
        # The question does not need these columns, so their faults must not stop it.
        return None
    if states is None or any(c.dtype.is_float() and (c != c.round()).any() for c in states):
        return None
    return states


def _key_columns(logs: Logs, tables: Mapping[str, Table]) -> list[Column]:
    if not tables:
        return []
    used = {label for table in tables.values() for label in table.index.state}
    return [c for c in logs.present("state") if c.label in used] + logs.columns("action")


def _propensity_columns(logs: Logs) -> list[Column]:
    named = [role for role in ("propensity", "log_propensity") if role in logs.roles]
    if logs.behavior is not None:
        if named and is_counted(logs):
            raise OptionError("Give either propensities or --behavior estimate, not both.")
        return logs.columns(*named)
    only_logarithms = logs.has("log_propensity") and not logs.has("propensity")
    return logs.columns(*(named or ["log_propensity" if only_logarithms else "propensity"]))
