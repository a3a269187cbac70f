"""The targets and the logger, however each is given, bound to a log."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from offpolicy.errors import LogError, OptionError
from offpolicy.logs import Column, ColumnSource, Logs
from offpolicy.policy.available import Masked
from offpolicy.policy.counting import estimated_logger, logged_keys
from offpolicy.policy.deterministic import Matched
from offpolicy.policy.distribution import is_full
from offpolicy.policy.fitted_logger import FittedLogger
from offpolicy.policy.hindsight import refuse_hindsight
from offpolicy.policy.kinds import (
    LOGGED,
    Binding,
    PolicyKind,
    ProbabilityColumn,
    Target,
    refuse_densities,
)
from offpolicy.policy.learned import LearnedTarget
from offpolicy.policy.lookup import Table, indexed, read_policy
from offpolicy.policy.pairs import PairIndex
from offpolicy.policy.pooled import Pooled
from offpolicy.policy.sources import TargetSource as TargetSource
from offpolicy.policy.sources import recognised
from offpolicy.policy.table import Policy

_ONE_OF = f"{LOGGED}\0"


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
        clusters: Sequence[ColumnSource] = (),
        segments: Sequence[ColumnSource] = (),
    ) -> "Weighting":
        """Tables that ignore state columns are written out for up to `most_states` logged ones.

        The rows of one of the `clusters` share a fold, if the logger is fitted to features.
        Several loggers are pooled within the `segments`.
        """
        if not targets:
            return cls({}, None, [])
        refuse_hindsight(targets.values(), logs.present("action", "reward"))
        binding = Binding(logs, executor)
        bound = {name: _bound(source, binding) for name, source in targets.items()}
        widths = [len(policy.state) for policy in bound.values() if isinstance(policy, Policy)]
        states = None
        if most_states and widths and logs.has("state") and max(widths) < len(logs.labels("state")):
            states = _discrete_states(logs, most_states, executor)
        loggers = _loggers(binding, clusters)
        bound |= loggers
        policies = {name: own for name, own in bound.items() if isinstance(own, Policy)}
        tables = indexed(policies, states, binding)
        everyone = {n: p if isinstance(p, Target) else tables[n] for n, p in bound.items()}
        if logs.has("available"):
            refuse_densities(logs, "--available")
            binding.columns += logs.columns("action", "available")
            everyone = {name: _masked(target, binding) for name, target in everyone.items()}
        several = {name.removeprefix(_ONE_OF): everyone.pop(name) for name in loggers}
        logger = several.get(LOGGED)
        if isinstance(logs.behavior, Mapping):
            logger = Pooled.of(binding, several, segments)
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
    def everyone(self) -> list[Target]:
        return [*self.targets.values(), *filter(None, [self.logger])]

    @property
    def facts(self) -> object:
        """All that the ratios depend on besides the batch, as plain data."""
        return {n: t.facts for n, t in self.targets.items()}, self.logger and self.logger.facts


def is_counted(logs: Logs) -> bool:
    """Whether the logger is to be estimated from the log, by counts or from its features."""
    return isinstance(logs.behavior, str) and logs.behavior == "estimate"


def _loggers(binding: Binding, clusters: Sequence[ColumnSource]) -> dict[str, Target | Policy]:
    """The logger under its name, or several under names that no target has."""
    logs = binding.logs
    if isinstance(logs.behavior, Mapping) != logs.has("logger"):
        raise OptionError(
            "Several loggers need both a mapping from their names, as behavior (--behavior "
            "NAME=FILE for each), and the column that names each row's, as logger (--logger)."
        )
    if is_counted(logs):
        _propensity_columns(logs)
        refuse_densities(logs, "a logger that is estimated from the log")
        if logs.has("features"):
            return {LOGGED: FittedLogger.of(binding, clusters)}
        if logs.has("available"):
            raise OptionError(
                "Counting each state's actions cannot estimate a logger whose choice was limited "
                "by --available. Name the state's columns with --feature (features=), and a model "
                "is fitted that sees which actions were available."
            )
        return {LOGGED: estimated_logger(logs, binding.executor)}
    given: dict[str, Any] = {} if logs.behavior is None else {LOGGED: logs.behavior}
    if isinstance(logs.behavior, Mapping):
        if any(isinstance(own, str) and own == "estimate" for own in logs.behavior.values()):
            raise OptionError("Several loggers are pooled only if each one's policy is known.")
        given = {f"{_ONE_OF}{name}": source for name, source in logs.behavior.items()}
    for source in (source for source in given.values() if isinstance(source, Matched)):
        raise OptionError(
            f"{source!r} cannot be the logger, which took every logged action. Give "
            "the logger with policies.chosen or policies.probabilities, or give propensities."
        )
    return {name: _bound(source, binding) for name, source in given.items()}


def _bound(source: TargetSource, binding: Binding) -> Target | Policy:
    if isinstance(source := recognised(source), PolicyKind):
        return source.bind(binding)
    if isinstance(source, pl.Expr):
        return ProbabilityColumn(binding.column("target", source))
    refuse_densities(binding.logs, "a policy table")
    return read_policy(binding.logs, source)


def _masked(target: Target, binding: Binding) -> Target:
    if isinstance(target, Masked | FittedLogger | LearnedTarget) or not is_full(target):
        return target
    return Masked(binding.logged_actions, target, label=target.label)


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
