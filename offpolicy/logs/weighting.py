"""The targets and the logger, however each is given, as tables or columns of the log."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.errors import OptionError, PolicyError
from offpolicy.logs.columns import Column
from offpolicy.logs.counting import estimated_logger, logged_keys
from offpolicy.logs.pairs import PairIndex, spelled_like, spread_over
from offpolicy.logs.scan import Logs
from offpolicy.policy import Policy, PolicySource

TargetSource: TypeAlias = PolicySource | pl.Expr

_MOST_SPREAD_ROWS = 1 << 22


@dataclass(frozen=True, eq=False)
class Table:
    """A policy table as one probability for each pair of its index."""

    label: str
    index: PairIndex
    probabilities: Floats
    trained_on: str | None

    @cached_property
    def is_complete(self) -> bool:
        """Whether it has every state of its index."""
        return not np.isnan(self.probabilities).any()


@dataclass(frozen=True)
class Weighting:
    """Where the probabilities of the targets and of the logger come from.

    Attributes:
        targets: By name, a table or a column of the log.
        logger: Its table, if that is known or estimated.
        columns: The columns of the log that all this needs.
    """

    targets: dict[str, Table | Column]
    logger: Table | None
    columns: list[Column]

    @classmethod
    def of(
        cls,
        logs: Logs,
        targets: Mapping[str, TargetSource],
        executor: Executor | None = None,
        states: pl.DataFrame | None = None,
    ) -> "Weighting":
        """Tables that ignore state columns are written out for `states`, or a fuller table's."""
        if not targets:
            return cls({}, None, [])
        expressions = {name: t for name, t in targets.items() if isinstance(t, pl.Expr)}
        columns = logs.assign("target", list(expressions.values()))
        policies: dict[str | None, Policy] = {
            name: read_policy(logs, t) for name, t in targets.items() if not isinstance(t, pl.Expr)
        }
        if logs.density and (policies or logs.behavior is not None):
            raise OptionError(
                "With --density the actions are continuous, which no policy table can list. "
                "Give the target's density of the logged action as a column, with --target."
            )
        if logs.behavior is not None:
            estimated = is_estimated(logs)
            policies[None] = (
                estimated_logger(logs, executor) if estimated else read_policy(logs, logs.behavior)
            )
        tables = _tables(policies, states)
        sources = dict(zip(expressions, columns, strict=True))
        return cls(
            {name: sources.get(name) or tables[name] for name in targets},
            tables.get(None),
            [*columns, *_key_columns(logs, list(tables.values())), *_propensity_columns(logs)],
        )

    @property
    def tables(self) -> dict[str, Table]:
        """The targets that are tables."""
        return {name: target for name, target in self.targets.items() if isinstance(target, Table)}


def is_estimated(logs: Logs) -> bool:
    """Whether the logger is to be estimated from the log's counts."""
    return isinstance(logs.behavior, str) and logs.behavior == "estimate"


def read_policy(logs: Logs, source: PolicySource) -> Policy:
    """A policy table under the log's names for its state and action."""
    (action,) = logs.labels("action")
    state = logs.labels("state") if logs.has("state") else None
    if isinstance(source, Policy) and (list(source.state), source.action) == (state, action):
        policy = source
    else:
        policy = Policy(source, state, action)
    if policy.state and state is None:
        raise PolicyError(
            f"{policy.label} depends on {list(policy.state)}, but the log has no column 'state'. "
            f"Name the log's state columns, as in --state {policy.state[0]} (state=)."
        )
    if policy.is_wide and policy.table[action].dtype == pl.String:
        actions = logged_keys(logs, "action", _MOST_SPREAD_ROWS)
        if actions is not None and actions.dtypes == [pl.String]:
            return spelled_like(policy, actions.to_series())
    return policy


def _tables(
    policies: Mapping[str | None, Policy], states: pl.DataFrame | None
) -> dict[str | None, Table]:
    fullest = max(policies.values(), key=lambda policy: len(policy.state), default=None)
    if fullest and states is None and any(p.state != fullest.state for p in policies.values()):
        states = fullest.table.select(fullest.state).unique()
    if states is not None:
        policies = {name: _spread(policy, states) for name, policy in policies.items()}
    indexes = {
        state: PairIndex([policy for policy in policies.values() if policy.state == state])
        for state in {policy.state for policy in policies.values()}
    }
    return {
        name: Table(p.label, indexes[p.state], indexes[p.state].probabilities(p), p.trained_on)
        for name, p in policies.items()
    }


def _spread(policy: Policy, states: pl.DataFrame) -> Policy:
    if not set(policy.state) < set(states.columns):
        return policy
    rows = states.height * policy.table[policy.action].n_unique()
    return spread_over(policy, states) if rows <= _MOST_SPREAD_ROWS else policy


def _key_columns(logs: Logs, tables: Sequence[Table]) -> list[Column]:
    if not tables:
        return []
    used = {label for table in tables for label in table.index.state}
    return [c for c in logs.present("state") if c.label in used] + logs.columns("action")


def _propensity_columns(logs: Logs) -> list[Column]:
    named = [role for role in ("propensity", "log_propensity") if role in logs.roles]
    if logs.behavior is not None:
        if named and is_estimated(logs):
            raise OptionError("Give either propensities or --behavior estimate, not both.")
        return logs.columns(*named)
    by_default = (
        "log_propensity"
        if logs.has("log_propensity") and not logs.has("propensity")
        else "propensity"
    )
    return logs.columns(*(named or [by_default]))
