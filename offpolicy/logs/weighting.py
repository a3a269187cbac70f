"""From the targets and the logger, however each is given, to a batch's importance ratios."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import polars as pl

from offpolicy import expr
from offpolicy.arrays import Floats
from offpolicy.errors import OptionError, PolicyError
from offpolicy.keys import MISSING
from offpolicy.logs.batch import Batch
from offpolicy.logs.columns import Column
from offpolicy.logs.counting import estimated_logger, logged_keys
from offpolicy.logs.findings import BrokenRulesError, Rule, Violation, violations
from offpolicy.logs.pairs import Codes, PairIndex, loosely, spelled_like, spread_over
from offpolicy.logs.scan import Logs
from offpolicy.policy import Policy, PolicySource

TargetSource: TypeAlias = PolicySource | pl.Expr

_MOST_SPREAD_ROWS = 1 << 22
_PROPENSITY_ROUNDING = 0.005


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


class Probabilities:
    """The probabilities of a batch's logged actions. Raises if a table does not fit the batch."""

    def __init__(self, batch: Batch, weighting: Weighting) -> None:
        self._batch, self._weighting = batch, weighting
        tables = [*weighting.tables.values(), *filter(None, [weighting.logger])]
        keys = pl.DataFrame([*batch.keys("state"), *batch.keys("action")])
        self.codes: dict[PairIndex, Codes] = {
            index: index.codes(keys) for index in dict.fromkeys(table.index for table in tables)
        }
        broken = [violation for table in tables for violation in self._missing_states(table)]
        broken += [violation for index in self.codes for violation in self._misspelt(index)]
        if broken := broken or self._against_logger():
            raise BrokenRulesError(broken)

    def of(self, source: Table | Column) -> Floats:
        """The probability that a target gives to each logged action."""
        if isinstance(source, Column):
            return self._batch.numbers(source.name)
        probabilities = source.probabilities.take(self.codes[source.index].pairs)
        if self._follows_logger(source):
            return np.where(np.isnan(probabilities), self.propensity, probabilities)
        return probabilities

    @cached_property
    def propensity(self) -> Floats:
        if self._weighting.logger:
            return self.of(self._weighting.logger)
        return self._logged_propensity()

    def log_ratio(self, name: str) -> Floats:
        """log ρₜ of a target."""
        target = pl.Series("target", self.of(self._weighting.targets[name]))
        if self._batch.has("log_propensity") and not self._weighting.logger:
            rows = self._batch.frame.select(
                expr.log_ratio(pl.lit(target), log_propensity="log_propensity")
            )
            return rows.to_series().to_numpy()
        rows = pl.DataFrame([target, pl.Series("propensity", self.propensity)])
        # NumPy's logarithm is several times as quick as Polars'.
        with np.errstate(divide="ignore"):
            return np.log(rows.select(expr.ratio("target")).to_series().to_numpy())

    def _logged_propensity(self) -> Floats:
        if self._batch.has("propensity"):
            return self._batch.numbers("propensity")
        with np.errstate(over="ignore"):
            return np.exp(self._batch.numbers("log_propensity"))

    def _follows_logger(self, table: Table) -> bool:
        """A learned policy acts as the logger does in states that its training did not show."""
        return bool(table.trained_on) and table is not self._weighting.logger

    def _missing_states(self, table: Table) -> list[Violation]:
        states = self.codes[table.index].states
        if self._follows_logger(table) or (states.min() != MISSING and table.is_complete):
            return []
        lacking = states == MISSING
        lacking[~lacking] = np.isnan(table.probabilities[self.codes[table.index].pairs[~lacking]])
        rule = Rule(
            "state_not_in_policy",
            f"holds a state that {_named(table.label)} lacks",
            "Add every logged state to the policy, spelled as in the log.",
            PolicyError,
            rank=3,
        )
        return violations(self._batch, rule, ("state",), lacking)

    def _misspelt(self, index: PairIndex) -> list[Violation]:
        """An action that a table omits has probability 0, unless it is there in other letters."""
        logged, known = self._batch.frame["action"], index.actions.keys.to_series()
        if not logged.dtype == known.dtype == pl.String:
            return []
        unknown = logged.filter(self.codes[index].actions == MISSING).unique()
        misspelt = unknown.filter(loosely(unknown).is_in(loosely(known).implode()))
        if misspelt.is_empty():
            return []
        rule = Rule(
            "misspelt_action",
            f"differs only in letter case or spaces from an action of {_named(index.label)}",
            "Spell them alike, or if it is another action, list it with probability 0.",
            PolicyError,
            rank=3,
        )
        return violations(self._batch, rule, "action", logged.is_in(misspelt.implode()).to_numpy())

    def _against_logger(self) -> list[Violation]:
        logger = self._weighting.logger
        if logger is None:
            return []
        fix = "Give the table of the policy that really wrote this log."
        never = Rule(
            "impossible_action",
            f"has probability 0 in {_named(logger.label)}",
            fix,
            PolicyError,
            rank=3,
        )
        found = violations(self._batch, never, ("state", "action"), self.propensity == 0)
        if self._batch.has("propensity") or self._batch.has("log_propensity"):
            other = Rule(
                "other_propensity", f"differs from {_named(logger.label)}", fix, PolicyError, rank=3
            )
            differs = np.abs(self._logged_propensity() - self.propensity) > _PROPENSITY_ROUNDING
            found += violations(self._batch, other, ("propensity", "log_propensity"), differs)
        return found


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


def _named(label: str) -> str:
    return f"the {label[4:]}" if label.startswith("The ") else label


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
