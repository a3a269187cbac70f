"""Policy tables as targets: each is an array over the pairs of an index that they share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.errors import PolicyError
from offpolicy.keys import MISSING
from offpolicy.logs import Batch, Logs
from offpolicy.logs.rules.findings import Rule, Violation, violations
from offpolicy.policy.counting import logged_keys
from offpolicy.policy.kinds import LOGGED, Binding, Target, Training
from offpolicy.policy.pairs import PairIndex, loosely, spelled_like, spread_over
from offpolicy.policy.table import Policy, PolicySource

_MOST_SPREAD_ROWS = 1 << 22


@dataclass(frozen=True, eq=False)
class Table(Target):
    """A policy table as one probability for each pair of its index; NaN in states it lacks."""

    index: PairIndex
    probabilities: Floats
    trained_on: str | None

    def probability(self, batch: Batch) -> Floats:
        return self.probabilities.take(batch.once(self.index.codes_of).pairs)

    def violations(self, batch: Batch) -> list[Violation]:
        return self._missing_states(batch) + self._misspelt_actions(batch)

    @property
    def facts(self) -> object:
        index = self.index
        keys = index.states.keys, index.actions.keys
        return self.probabilities, *keys, index.state_of, index.action_of, self.follows_logger

    @property
    def follows_logger(self) -> bool:
        """A learned policy acts as the logger does in states that its training did not show."""
        return bool(self.trained_on)

    @property
    def training(self) -> Training | None:
        return Training(self.trained_on) if self.trained_on else None

    @cached_property
    def _is_complete(self) -> bool:
        return not np.isnan(self.probabilities).any()

    def _missing_states(self, batch: Batch) -> list[Violation]:
        codes = batch.once(self.index.codes_of)
        if self.follows_logger or (codes.knows_states and self._is_complete):
            return []
        lacking = codes.states == MISSING
        lacking[~lacking] = np.isnan(self.probabilities[codes.pairs[~lacking]])
        rule = policy_rule(
            "state_not_in_policy",
            f"holds a state that {in_a_sentence(self.label)} lacks",
            "Add every logged state to the policy, spelled as in the log.",
        )
        return violations(batch, rule, ("state",), lacking)

    def _misspelt_actions(self, batch: Batch) -> list[Violation]:
        """An action that a table omits has probability 0, unless it is there in other letters."""
        index, logged = self.index, batch.frame["action"]
        if not logged.dtype == index.actions.keys.dtypes[0] == pl.String:
            return []
        unknown = logged.filter(batch.once(index.codes_of).actions == MISSING).unique()
        known = loosely(index.actions.keys.to_series())
        misspelt = unknown.filter(loosely(unknown).is_in(known.implode()))
        if misspelt.is_empty():
            return []
        rule = policy_rule(
            "misspelt_action",
            f"differs only in letter case or spaces from an action of {in_a_sentence(index.label)}",
            "Spell them alike, or if it is another action, list it with probability 0.",
        )
        return violations(batch, rule, "action", logged.is_in(misspelt.implode()).to_numpy())


def policy_rule(name: str, problem: str, fix: str) -> Rule:
    """A rule on how a policy fits the log. The log's own faults are told first."""
    return Rule(name, problem, fix, PolicyError, rank=3)


def in_a_sentence(label: str) -> str:
    return f"the {label[4:]}" if label.startswith("The ") else label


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


def indexed(
    policies: Mapping[str, Policy], states: pl.DataFrame | None, binding: Binding
) -> dict[str, Table]:
    """Tables that ignore state columns are written out for `states`, or a fuller one's."""
    fullest = max(policies.values(), key=lambda policy: len(policy.state), default=None)
    if fullest and states is None and any(p.state != fullest.state for p in policies.values()):
        states = fullest.table.select(fullest.state).unique()
    if states is not None:
        policies = {name: _spread(policy, states) for name, policy in policies.items()}
    indexes = {
        state: PairIndex([policy for policy in policies.values() if policy.state == state])
        for state in dict.fromkeys(policy.state for policy in policies.values())
    }
    for index in indexes.values():
        _refuse_second_spellings(index, [*policies.values()], binding)
    return {
        name: Table(
            indexes[policy.state],
            indexes[policy.state].probabilities(policy),
            None if name == LOGGED else policy.trained_on,
            label=policy.label,
        )
        for name, policy in policies.items()
    }


def _spread(policy: Policy, states: pl.DataFrame) -> Policy:
    if not set(policy.state) < set(states.columns):
        return policy
    rows = states.height * policy.table[policy.action].n_unique()
    return spread_over(policy, states) if rows <= _MOST_SPREAD_ROWS else policy


def _refuse_second_spellings(index: PairIndex, policies: list[Policy], binding: Binding) -> None:
    """Tables may spell an action in two ways only if the log does, or one has no probability."""
    listed = index.actions.keys.to_series()
    if listed.dtype != pl.String or not loosely(listed).is_duplicated().any():
        return
    keys = logged_keys(binding.logs, "action", _MOST_SPREAD_ROWS, binding.executor)
    logged = [] if keys is None else keys.to_series().cast(pl.String).to_list()
    spellings = dict(zip(loosely(pl.Series(logged, dtype=pl.String)), logged, strict=True))
    for policy in policies:
        taken = policy.table.filter(policy.table[:, -1] > 0)[policy.action].cast(pl.String).unique()
        for action, loose in zip(taken.sort(), loosely(taken.sort()), strict=True):
            if loose in spellings and action not in logged:
                raise PolicyError(
                    f"{policy.label} takes the action {action!r}, which differs only in letter "
                    f"case or spaces from the log's {spellings[loose]!r}. Spell them alike."
                )
