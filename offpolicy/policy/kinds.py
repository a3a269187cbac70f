"""What a kind of policy is: a description, which is bound to a log to give a `Target`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.errors import OptionError
from offpolicy.features.record import RowRecord
from offpolicy.logs import Batch, Column, ColumnSource, Logs
from offpolicy.logs.missing import Need
from offpolicy.logs.rules.findings import Violation
from offpolicy.policy.actions import Actions
from offpolicy.policy.table import Policy

LOGGED = "logged"
"""The name of the policy that wrote the log."""


@dataclass(frozen=True, eq=False)
class Training:
    """How to know a policy's training log: by its episodes, and by the features in `columns`."""

    fingerprint: str
    rows: RowRecord | None = None
    columns: Sequence[Column] = ()


@dataclass(frozen=True, eq=False)
class Target(ABC):
    """A policy that is bound to a log; the logger can be one too. It travels to workers."""

    label: str = field(default="The policy", kw_only=True)

    @abstractmethod
    def probability(self, batch: Batch) -> Floats:
        """The policy's probability of each logged action."""

    def violations(self, batch: Batch) -> list[Violation]:
        """The rows that the policy does not fit."""
        return []

    @property
    def facts(self) -> object:
        """All that the probabilities depend on besides the batch, as plain data for a cache key."""
        return self

    @property
    def follows_logger(self) -> bool:
        """Whether a probability of NaN means that the policy acts as the logger does."""
        return False

    @property
    def width(self) -> int:
        """About how many numbers it works with for each row."""
        return 1

    @property
    def training(self) -> Training | None:
        """The record of the log that `learn` made it from, if it did."""
        return None


@dataclass
class Binding:
    """A log that policies are being bound to, and the columns that they have asked for."""

    logs: Logs
    executor: Executor | None
    columns: list[Column] = field(default_factory=list)

    def column(self, role: str, source: ColumnSource) -> Column:
        """A column that every batch will hold, typed and checked as its role demands."""
        (column,) = self.logs.assign(role, [source])
        self.columns.append(replace(column, index=sum(c.role == role for c in self.columns)))
        return self.columns[-1]

    @cached_property
    def logged_actions(self) -> Actions:
        """The actions of the episodes that are asked about. Batches will hold the action."""
        self.columns += self.logs.columns("action")
        return Actions.of(self.logs, self.executor)

    @cached_property
    def all_actions(self) -> Actions:
        """The actions of the log before any split, so that a policy is the same on each part."""
        if not self.logs.filters:
            return self.logged_actions
        return Actions.of(replace(self.logs, filters=()), self.executor)


class PolicyKind(ABC):
    """A way to give a policy, other than as a table."""

    @property
    def name(self) -> str:
        """What results call it if the user does not name it."""
        return "target"

    @property
    def reads(self) -> Sequence[Need]:
        """The columns that `bind` will ask for, so that one error can name all that are missing."""
        return []

    @abstractmethod
    def bind(self, binding: Binding) -> Target | Policy:
        """The policy on this log. One that is given as a table also gets a fitted Q̂."""


@dataclass(frozen=True)
class ProbabilityColumn(Target):
    """A column of the log that holds the policy's probability of the logged action."""

    column: Column

    def probability(self, batch: Batch) -> Floats:
        return batch.numbers(self.column.name)


def refuse_densities(logs: Logs, policy: str) -> None:
    if logs.density:
        raise OptionError(
            f"With --density the actions are continuous, but {policy} gives probabilities to "
            "separate actions. Give the target's density of the logged action as a column, with "
            "--target."
        )


@dataclass(frozen=True)
class AsLogged(PolicyKind, Target):
    """The logger as a target, whose ratios are all 1."""

    def bind(self, binding: Binding) -> Target:
        return self

    def probability(self, batch: Batch) -> Floats:
        return np.full(len(batch), np.nan)

    @property
    def follows_logger(self) -> bool:
        return True
