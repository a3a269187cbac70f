"""Policies that are given by a number for each action: `probabilities` and `scores`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Ints
from offpolicy.errors import OptionError, PolicyError, require_unit_interval
from offpolicy.logs import Batch, Column, ColumnSource
from offpolicy.logs.missing import Need
from offpolicy.logs.rules.findings import Rule, Violation
from offpolicy.policy.arguments import action_label, call, column_source, name_of, with_options
from offpolicy.policy.available import are_available
from offpolicy.policy.by_row import ByRow, Entries, broken_in
from offpolicy.policy.kinds import Binding, PolicyKind, Target, refuse_densities
from offpolicy.policy.lookup import policy_rule
from offpolicy.policy.rounding import unexplained

PerAction: TypeAlias = ColumnSource | Mapping[Any, ColumnSource | float]

# What adding one 32-bit float to another can leave.
_ADDING_ERROR = 1e-7
# What adding 64-bit floats can.
_EXACT = 1e-13

_NO_LIST = policy_rule(
    "no_list", "is null or an empty list", "Give a number for each of the actions 0, 1, …"
)
_SHORT_LIST = policy_rule(
    "short_list",
    "has no place in the list for the logged action",
    "A list holds the actions 0, 1, … in order. Number the log's actions from 0, or give a "
    "mapping from each action to its column.",
)
_REST_IN_LIST = policy_rule(
    "rest_in_list", "lists the action that rest names", "Leave rest out, or name another action."
)
_NO_PROBABILITY = policy_rule(
    "no_probability",
    "is null, infinite or not a number",
    "Give a probability for each action, and 0 for one that the policy never takes.",
)
_NEGATIVE = policy_rule(
    "negative_probability", "is negative", "If these are logits or scores, use policies.scores."
)
_WRONG_SUM = policy_rule(
    "wrong_sum",
    "does not sum to 1",
    "Give every action's probability, or name with rest= the action that gets what is left. If "
    "they are rounded, give more digits; if they are percentages, divide them by 100.",
)
_NOTHING_LEFT = policy_rule(
    "nothing_left", "sums to more than 1", "Give probabilities, not percentages or scores."
)
_NO_SCORE = policy_rule(
    "no_score",
    "is null, not a number or plus infinity",
    "Give a score for each action, and minus infinity for one that the policy never takes.",
)
_ALL_RULED_OUT = policy_rule(
    "all_ruled_out", "is minus infinity for every action", "Give some action a finite score."
)


def probabilities(columns: PerAction, rest: object = None) -> PolicyKind:
    """The policy whose probability of each action is in the log.

    Args:
        columns: A mapping from action to column, expression or number, or one list column for the
            actions 0, 1, … An action that a mapping omits is never taken.
        rest: The action that gets what is left, as in `probabilities({1: "p_treated"}, rest=0)`.
    """
    rest = None if rest is None else action_label(rest)
    return ActionProbabilities(_checked(columns, "probabilities"), rest)


def scores(columns: PerAction, epsilon: float = 0, temperature: float | None = None) -> PolicyKind:
    """The policy that takes the action with the highest score. Ties share the probability.

    Args:
        columns: As for `probabilities`. A score of minus infinity rules an action out.
        epsilon: The chance that it takes a random one of the scored actions instead.
        temperature: Take each action in proportion to exp(score / temperature).
    """
    require_unit_interval("epsilon", epsilon)
    if temperature is not None:
        if not (isinstance(temperature, Real) and 0 < temperature < math.inf):
            raise OptionError(
                f"temperature must be a finite number above 0, not {temperature!r}. Leave it out "
                "to take the highest score."
            )
        temperature = float(temperature)
    return ActionScores(_checked(columns, "scores"), float(epsilon), temperature)


@dataclass(frozen=True, eq=False, repr=False)
class ActionProbabilities(PolicyKind):
    columns: PerAction
    rest: object

    @property
    def name(self) -> str:
        return name_of(self.columns, "probabilities")

    @property
    def reads(self) -> Sequence[Need]:
        return [("probabilities", source) for source in _sources(self.columns)]

    def bind(self, binding: Binding) -> Target:
        refuse_densities(binding.logs, repr(self))
        columns = _columns(binding, "probabilities", self.columns)
        rest = [] if self.rest is None else [self.rest]
        named = _named(binding, self.columns, rest, repr(self))
        label = f"The policy {self!r}"
        return ProbabilityColumns(binding.logged_actions, columns, named, bool(rest), label=label)

    def __repr__(self) -> str:
        return call("probabilities", self.columns, rest=self.rest)


@dataclass(frozen=True, eq=False, repr=False)
class ActionScores(PolicyKind):
    columns: PerAction
    epsilon: float
    temperature: float | None

    @property
    def name(self) -> str:
        return with_options(name_of(self.columns, "scores"), **self._options)

    @property
    def reads(self) -> Sequence[Need]:
        return [("scores", source) for source in _sources(self.columns)]

    def bind(self, binding: Binding) -> Target:
        refuse_densities(binding.logs, repr(self))
        return ScoreColumns(
            binding.logged_actions,
            _columns(binding, "scores", self.columns),
            _named(binding, self.columns, [], repr(self)),
            has_rest=False,
            epsilon=self.epsilon,
            temperature=self.temperature,
            label=f"The policy {self!r}",
        )

    @property
    def _options(self) -> dict[str, float | None]:
        return {"epsilon": self.epsilon or None, "temperature": self.temperature}

    def __repr__(self) -> str:
        return call("scores", self.columns, **self._options)


@dataclass(frozen=True, eq=False)
class NumberColumns(ByRow):
    """Columns with a number for each action.

    Attributes:
        named: The action that gets the rest, if any, and then each column's, unless it has lists.
        has_rest: Whether each row starts with an entry for the rest, which is 0 when read.
    """

    columns: list[Column]
    named: pl.DataFrame
    has_rest: bool

    def given(self, batch: Batch) -> Entries | list[Violation]:
        """The numbers as they are in the log, with NaN for null."""
        values = [batch.frame[column.name] for column in self.columns]
        wants_lists = self.named.height == self.has_rest
        for column, own in zip(self.columns, values, strict=True):
            if own.dtype.is_nested() != wants_lists:
                raise PolicyError(
                    f"{self.label}: column {column.label!r} holds {'no ' * wants_lists}lists. Give "
                    "one column with a list of numbers in each row, or a mapping from each action "
                    "to a column of numbers, as in {'a': 'p_a', 'b': 'p_b'}."
                )
        if wants_lists:
            return self._from_lists(batch, values[0])
        numbers = [np.zeros(len(batch))] * self.has_rest + [own.to_numpy() for own in values]
        return Entries.of_matrix(self.named.to_series(), np.column_stack(numbers))

    def _from_lists(self, batch: Batch, lists: pl.Series) -> Entries | list[Violation]:
        lengths: Ints = lists.list.len().fill_null(0).cast(pl.Int64).to_numpy()
        if broken := broken_in(batch, _NO_LIST, self.columns, lengths == 0):
            return broken
        actions = self.logged.named(range(lengths.max()), self.label)
        numbers, rest = lists.explode().to_numpy(), self.named.to_series()
        if self.has_rest:
            if len(place := (actions == rest).arg_true()):
                return broken_in(batch, _REST_IN_LIST, self.columns, lengths > place[0])
            numbers = np.insert(numbers, lengths.cumsum() - lengths, 0.0)
            actions, lengths = pl.concat([rest, actions]), lengths + 1
        entries = Entries(actions, np.zeros_like(lengths), lengths, numbers)
        logged = entries.codes_of(batch.frame["action"])
        shown = [*self.columns, *(column for column in batch.columns if column.role == "action")]
        return broken_in(batch, _SHORT_LIST, shown, (logged < 0) | (logged >= lengths)) or entries


@dataclass(frozen=True, eq=False)
class ProbabilityColumns(NumberColumns):
    """Probabilities, divided by their sum where rounding explains why that is not 1."""

    def read(self, batch: Batch) -> Entries | list[Violation]:
        if not isinstance(given := self.given(batch), Entries):
            return given
        return as_probabilities(batch, given, self.columns, self.has_rest)


def as_probabilities(
    batch: Batch, given: Entries, columns: Sequence[Column], has_rest: bool = False
) -> Entries | list[Violation]:
    """The entries divided by their sum, or the rules that they break, shown by these columns."""
    numbers = given.numbers
    if not (numbers.min() >= 0 and np.isfinite(numbers.max())):
        if batch.has("available"):
            numbers = np.where(np.isnan(numbers) & ~are_available(batch, given), 0.0, numbers)
        broken = _breaking(batch, _NO_PROBABILITY, columns, given, ~np.isfinite(numbers))
        if broken := broken or _breaking(batch, _NEGATIVE, columns, given, numbers < 0):
            return broken
    totals = given.total(numbers)
    if has_rest:
        left = 1 - totals
        left[left < _ADDING_ERROR * (given.lengths - 2)] = 0.0
        numbers[given.starts] = left
        totals += left
    if np.abs(totals - 1).max() < _EXACT:
        return replace(given, numbers=numbers)
    rule = _NOTHING_LEFT if has_rest else _WRONG_SUM
    broken = broken_in(batch, rule, columns, unexplained(numbers, given.rows, totals))
    return broken or replace(given, numbers=numbers / given.each(totals))


def _breaking(
    batch: Batch, rule: Rule, columns: Sequence[Column], entries: Entries, broken: Flags
) -> list[Violation]:
    """The violation of the rows that have a broken entry."""
    return broken_in(batch, rule, columns, entries.total(broken) > 0) if broken.any() else []


@dataclass(frozen=True, eq=False)
class ScoreColumns(NumberColumns):
    """π = (1 − ε) · w / Σw + ε · uniform, where w marks the best score or is exp(score / τ)."""

    epsilon: float
    temperature: float | None

    def read(self, batch: Batch) -> Entries | list[Violation]:
        if not isinstance(given := self.given(batch), Entries):
            return given
        numbers = given.numbers
        if batch.has("available"):
            numbers = np.where(are_available(batch, given), numbers, -np.inf)
        if broken := _breaking(batch, _NO_SCORE, self.columns, given, ~(numbers < np.inf)):
            return broken
        best = np.maximum.reduceat(numbers, given.starts)
        if broken := broken_in(batch, _ALL_RULED_OUT, self.columns, best == -np.inf):
            return broken
        with np.errstate(over="ignore"):
            gaps = numbers - given.each(best)
            weights = gaps == 0 if self.temperature is None else np.exp(gaps / self.temperature)
        shares = weights * given.each((1 - self.epsilon) / given.total(weights))
        if self.epsilon:
            allowed = numbers > -np.inf
            shares += allowed * given.each(self.epsilon / given.total(allowed))
        return replace(given, numbers=shares)


def _checked(columns: object, kind: str) -> PerAction:
    if isinstance(columns, str | pl.Expr):
        return columns
    if not (isinstance(columns, Mapping) and columns):
        raise OptionError(
            f"policies.{kind} takes a mapping from each action to its column, as in "
            "{'a': 'p_a', 'b': 'p_b'}, or one list column for the actions 0, 1, …"
        )
    return {
        action_label(action): float(own) if isinstance(own, Real) else column_source(own, kind)
        for action, own in columns.items()
    }


def _columns(binding: Binding, role: str, columns: PerAction) -> list[Column]:
    return [binding.column(role, source) for source in _sources(columns)]


def _sources(columns: PerAction) -> list[ColumnSource]:
    given = columns.values() if isinstance(columns, Mapping) else [columns]
    return [each if isinstance(each, str | pl.Expr) else pl.lit(each) for each in given]


def _named(binding: Binding, columns: PerAction, rest: list[object], label: str) -> pl.DataFrame:
    names, logged = (
        [*rest, *(columns if isinstance(columns, Mapping) else ())],
        binding.logged_actions,
    )
    return logged.named(names, f"The policy {label}").to_frame() if names else logged.keys.clear()
