"""Targets whose columns give the probability of every action, row by row."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints, sum_by
from offpolicy.keys import KeyIndex
from offpolicy.logs import Batch, Column
from offpolicy.logs.rules.findings import Rule, Violation, violations
from offpolicy.policy.actions import Actions
from offpolicy.policy.kinds import Target

_MOST_SHOWN = 12

# Up to so many cells for each entry, a dense table is quicker than a search.
_SPARSEST = 4


@dataclass(frozen=True, eq=False)
class Entries:
    """A number for some of the actions in each row, stored row after row.

    Attributes:
        actions: Distinct actions, in the log's type. A row has entries for consecutive ones.
        first: For each row, the position among `actions` of its first entry.
        lengths: For each row, how many entries it has, which is at least one.
    """

    actions: pl.Series
    first: Ints
    lengths: Ints
    numbers: Floats

    @classmethod
    def of_matrix(cls, actions: pl.Series, numbers: Floats) -> "Entries":
        """From rows × actions."""
        first = np.zeros(len(numbers), dtype=np.int64)
        return cls(actions, first, first + len(actions), numbers.ravel())

    @cached_property
    def matrix(self) -> Floats | None:
        """The numbers as rows × actions, if every row has an entry for each action."""
        is_full = len(self.numbers) == len(self.lengths) * len(self.actions)
        return self.numbers.reshape(len(self.lengths), -1) if is_full else None

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def rows(self) -> Ints:
        """Each entry's row."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def codes(self) -> Ints:
        """Each entry's position among `actions`."""
        return np.arange(len(self.numbers)) + np.repeat(self.first - self.starts, self.lengths)

    def codes_of(self, actions: pl.Series) -> Ints:
        """The position of each of these among `actions`, or MISSING."""
        return KeyIndex(self.actions.to_frame()).codes(actions.to_frame())

    def at(self, rows: Ints | slice, codes: Ints) -> Floats:
        """The number that each of these rows has for the action with that code, or else 0."""
        offsets = codes - self.first[rows]
        found = self.numbers.take(self.starts[rows] + offsets, mode="clip")
        return np.where((offsets >= 0) & (offsets < self.lengths[rows]), found, 0.0)

    def total(self, by_entry: Floats | Flags) -> Floats:
        """Each row's sum."""
        return np.add.reduceat(by_entry, self.starts, dtype=np.float64)

    def each(self, by_row: Floats) -> Floats:
        """A row's value for each of its entries."""
        return np.repeat(by_row, self.lengths)


@dataclass(frozen=True, eq=False)
class ScatteredEntries(Entries):
    """Entries for any of the actions. `first` holds every entry's code, rising within a row."""

    @property
    def codes(self) -> Ints:
        return self.first

    def at(self, rows: Ints | slice, codes: Ints) -> Floats:
        wanted = np.arange(len(self.lengths))[rows] * len(self.actions) + codes
        if (size := len(self.lengths) * len(self.actions)) <= _SPARSEST * len(self.numbers):
            return np.where(codes >= 0, sum_by(self._cells, self.numbers, size).take(wanted), 0.0)
        places = np.minimum(self._cells.searchsorted(wanted), len(self._cells) - 1)
        return np.where((self._cells[places] == wanted) & (codes >= 0), self.numbers[places], 0.0)

    @cached_property
    def _cells(self) -> Ints:
        return self.rows * len(self.actions) + self.first


@dataclass(frozen=True, eq=False)
class ByRow(Target):
    """π(a | row) is the row's entry for a, plus `even` if a is among the `explored` actions.

    So exploring among very many actions takes no array of rows × actions.

    Attributes:
        logged: The actions of the episodes that are evaluated.
    """

    logged: Actions

    @abstractmethod
    def read(self, batch: Batch) -> Entries | list[Violation]:
        """The probabilities, or the rules whose breach leaves them undefined."""

    @property
    def explored(self) -> Actions:
        """The actions that exploration chooses among. Every logged action is one of them."""
        return self.logged

    @property
    def even(self) -> float:
        return 0.0

    @property
    def support(self) -> "ByRow":
        """As the logger, the same with 0 for what it cannot be counted on to take."""
        return self

    @property
    def width(self) -> int:
        return len(self.logged)

    def entries(self, batch: Batch) -> Entries:
        found = batch.once(self.read)
        assert isinstance(found, Entries), "a batch that the policy does not fit is refused first"
        return found

    def probability(self, batch: Batch) -> Floats:
        entries = self.entries(batch)
        return entries.at(slice(None), entries.codes_of(batch.frame["action"])) + self.even

    def violations(self, batch: Batch) -> list[Violation]:
        found = batch.once(self.read)
        return [] if isinstance(found, Entries) else found


def broken_in(
    batch: Batch, rule: Rule, columns: Sequence[Column], broken: Flags
) -> list[Violation]:
    """The violation of a rule by these columns together, whose lists are shown as text."""
    if not broken.any():
        return []
    lists = [column.name for column in columns if batch.frame[column.name].dtype.is_nested()]
    items = pl.col(lists).cast(pl.List(pl.String)).list.head(_MOST_SHOWN)
    text = items.list.eval(pl.element().fill_null("null")).list.join(", ")
    roles = tuple(column.role for column in columns)
    shown = [*(column for column in batch.columns if column.role not in roles), *columns]
    return violations(
        Batch(batch.frame.with_columns(text), shown, batch.starts), rule, roles, broken
    )
