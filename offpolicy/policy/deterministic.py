"""Policies that name their action: `always`, `chosen` and `matched`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.errors import require_unit_interval
from offpolicy.keys import KeyIndex
from offpolicy.logs import Batch, Column, ColumnSource, Logs
from offpolicy.logs.missing import Need
from offpolicy.logs.rules.findings import Violation, violations
from offpolicy.policy.actions import Actions
from offpolicy.policy.arguments import action_label, call, column_source, name_of, with_options
from offpolicy.policy.available import Masked
from offpolicy.policy.by_row import ByRow, Entries
from offpolicy.policy.columns import PROBABILITY
from offpolicy.policy.kinds import Binding, PolicyKind, Target, refuse_densities
from offpolicy.policy.lookup import policy_rule
from offpolicy.policy.pairs import loosely
from offpolicy.policy.table import Policy

_NO_CHOICE = policy_rule(
    "no_choice",
    "is null",
    "Name an action in every row; fill_null can name the one that the policy falls back on.",
)
_MISSPELT = policy_rule(
    "misspelt_choice",
    "differs only in letter case or spaces from an action of the log",
    "Spell them alike, or if they are different actions, rename one.",
)
_NOT_A_MATCH = policy_rule(
    "not_a_match",
    "is neither 0 nor 1",
    "Give 1 where the policy would take the logged action, and 0 elsewhere. A column of actions "
    "goes to policies.chosen, and one of probabilities to policies.probabilities.",
)


def always(action: object) -> PolicyKind:
    """The policy that takes one action everywhere."""
    return Always(action_label(action))


def chosen(column: ColumnSource, epsilon: float = 0) -> PolicyKind:
    """The policy that takes the action which a column or an expression names.

    Args:
        column: The action in each row, spelled as in the log.
        epsilon: The chance that it takes a random action instead: one of the row's `available`
            ones, or else of all that the log shows.
    """
    require_unit_interval("epsilon", epsilon)
    return Chosen(column_source(column, "chosen"), float(epsilon))


def matched(column: ColumnSource) -> PolicyKind:
    """The policy that would take the logged action where a column is 1, and not where it is 0.

    Its action in the other rows is unknown, so nothing can check that the logger ever takes it.
    Prefer `chosen`.
    """
    return Matched(column_source(column, "matched"))


@dataclass(frozen=True, eq=False, repr=False)
class Always(PolicyKind):
    action: object

    @property
    def name(self) -> str:
        return f"always {self.action}"

    def table(self, logs: Logs) -> Policy:
        refuse_densities(logs, repr(self))
        (action,) = logs.labels("action")
        policy = Policy(pl.DataFrame({action: [self.action], PROBABILITY: 1.0}), [], action)
        policy.label = f"The policy {self!r}"
        return policy

    def bind(self, binding: Binding) -> Policy:
        return self.table(binding.logs)

    def __repr__(self) -> str:
        return call("always", self.action)


@dataclass(frozen=True, eq=False, repr=False)
class Chosen(PolicyKind):
    column: ColumnSource
    epsilon: float

    @property
    def name(self) -> str:
        return with_options(name_of(self.column, "chosen"), epsilon=self.epsilon or None)

    @property
    def reads(self) -> Sequence[Need]:
        return [("chosen", self.column)]

    def bind(self, binding: Binding) -> Target:
        refuse_densities(binding.logs, repr(self))
        column, logged = binding.column("chosen", self.column), binding.logged_actions
        label = f"The policy {self!r}"
        if binding.logs.has("available"):
            own = ChoiceColumn(logged, column, 0.0, logged, label=label)
            return Masked(logged, own, self.epsilon, label=label)
        among = binding.all_actions if self.epsilon else logged
        return ChoiceColumn(logged, column, self.epsilon, among, label=label)

    def __repr__(self) -> str:
        return call("chosen", self.column, epsilon=self.epsilon or None)


@dataclass(frozen=True, eq=False)
class ChoiceColumn(ByRow):
    """π(a) = (1 − ε) · [a is the column's action] + ε / the number of actions `among`."""

    column: Column
    epsilon: float
    among: Actions

    @property
    def explored(self) -> Actions:
        return self.among

    @property
    def even(self) -> float:
        return self.epsilon / max(1, len(self.among))

    @property
    def width(self) -> int:
        return 1

    def read(self, batch: Batch) -> Entries | list[Violation]:
        return as_choices(batch, self.column, self.logged, 1 - self.epsilon)


def as_choices(
    batch: Batch, column: Column, logged: Actions, share: float
) -> Entries | list[Violation]:
    """An entry of `share` for the action that the column names, or the rules that it breaks."""
    name, choices = column.name, batch.frame[column.name]
    choices = choices.fill_nan(None) if choices.dtype.is_float() else choices
    if choices.has_nulls():
        return violations(batch, _NO_CHOICE, name, choices.is_null().to_numpy())
    index = KeyIndex.of(choices.to_frame())
    codes, actions = index.codes(choices.to_frame()), logged.typed(index.keys.to_series())
    mistyped = policy_rule(
        "mistyped_choice",
        f"cannot match the log's actions, which are {actions.dtype} values,",
        "Give both the same type, and name the actions as the log does.",
    )
    broken = violations(batch, mistyped, name, actions.is_null().to_numpy()[codes])
    misspelt = logged.misspelt(actions)[codes]
    if logged.has_second_spellings:
        own, taken = actions.gather(codes), batch.frame["action"]
        is_alike = (own != taken) & (loosely(own) == loosely(taken))
        misspelt |= is_alike.fill_null(False).to_numpy()
    broken += violations(batch, _MISSPELT, name, misspelt)
    if broken:
        return broken
    if actions.is_duplicated().any():
        # "true" and "True" are one Boolean.
        index = KeyIndex.of(actions.to_frame())
        codes, actions = index.codes(actions.to_frame())[codes], index.keys.to_series()
    return Entries(actions, codes, np.ones_like(codes), np.full(len(codes), share))


@dataclass(frozen=True, eq=False, repr=False)
class Matched(PolicyKind):
    column: ColumnSource

    @property
    def name(self) -> str:
        return name_of(self.column, "matched")

    @property
    def reads(self) -> Sequence[Need]:
        return [("matched", self.column)]

    def bind(self, binding: Binding) -> Target:
        refuse_densities(binding.logs, repr(self))
        return MatchColumn(binding.column("matched", self.column), label=f"The policy {self!r}")

    def __repr__(self) -> str:
        return call("matched", self.column)


@dataclass(frozen=True, eq=False)
class MatchColumn(Target):
    """A column that is 1 where the policy takes the logged action, and 0 elsewhere."""

    column: Column

    def probability(self, batch: Batch) -> Floats:
        return batch.numbers(self.column.name)

    def violations(self, batch: Batch) -> list[Violation]:
        values = self.probability(batch)
        other = np.isfinite(values) & (values != 0) & (values != 1)
        return violations(batch, _NOT_A_MATCH, self.column.name, other)
