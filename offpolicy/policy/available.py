"""The actions that could be taken in each row, and policies that are held to them."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, divide, run_starts
from offpolicy.features.values import text_as_lists
from offpolicy.keys import KeyIndex, KeyTypeError, plain
from offpolicy.logs import Batch
from offpolicy.logs.rules.findings import Rule, Violation
from offpolicy.policy.by_row import ByRow, Entries, ScatteredEntries, broken_in
from offpolicy.policy.distribution import probability_at
from offpolicy.policy.kinds import Target, Training

_NOT_AVAILABLE = Rule(
    "not_available",
    "lacks the logged action among the available ones",
    "List every action that could be taken, spelled as in the log. A list of Booleans is a mask "
    "over the actions 0, 1, …, and a list of 0s and 1s names two actions: cast it to Booleans.",
)


def listed_actions(lists: pl.Series) -> ScatteredEntries:
    """An entry of 1 for each available action. A row may have none."""
    if not lists.dtype.is_nested():
        lists = text_as_lists(lists)
        if lists.explode().str.to_lowercase().is_in(["true", "false"]).all():
            lists = lists.list.eval(pl.element().str.to_lowercase() == "true")
    lists = lists.arr.to_list() if isinstance(lists.dtype, pl.Array) else lists
    lengths = lists.list.len().fill_null(0).cast(pl.Int64).to_numpy()
    items, rows = (
        plain(lists.filter(lengths > 0).explode()),
        np.repeat(np.arange(len(lists)), lengths),
    )
    if items.dtype == pl.Boolean:
        actions = pl.int_range(lengths.max(initial=1), eager=True)
        codes = np.arange(len(items)) - np.repeat(lengths.cumsum() - lengths, lengths)
        kept = items.fill_null(False).to_numpy()
        rows, codes = rows[kept], codes[kept]
    else:
        if items.has_nulls():
            rows, items = rows[items.is_not_null().to_numpy()], items.drop_nulls()
        index = KeyIndex.of(items.to_frame())
        actions, codes = index.keys.to_series(), index.codes(items.to_frame())
        if not ((codes[1:] > codes[:-1]) | (rows[1:] > rows[:-1])).all():
            bits = len(index).bit_length()
            cells = np.sort(rows << bits | codes)
            cells = cells[run_starts(cells)]
            rows, codes = cells >> bits, cells & (1 << bits) - 1
    return ScatteredEntries(
        actions, codes, np.bincount(rows, minlength=len(lists)), np.ones(len(rows))
    )


def available_in(batch: Batch) -> ScatteredEntries:
    return listed_actions(batch.frame["available"])


def as_mask(available: Entries, actions: pl.Series) -> Flags:
    """Rows × these actions: which are available."""
    mask = np.zeros((len(available.lengths), len(actions) + 1), dtype=bool)
    places = KeyIndex(actions.to_frame()).codes(available.actions.to_frame())
    mask[available.rows, places.take(available.codes)] = True
    return mask[:, :-1]


def are_available(batch: Batch, entries: Entries) -> Flags:
    """For each entry, whether its row allows its action."""
    available = batch.once(available_in)
    return available.at(entries.rows, available.codes_of(entries.actions).take(entries.codes)) > 0


def unavailable_actions(batch: Batch) -> list[Violation]:
    """The rows whose logged action is not among their available ones."""
    available, broken = batch.once(available_in), np.ones(len(batch), dtype=bool)
    with suppress(KeyTypeError):
        if len(available.numbers):
            broken = available.at(slice(None), available.codes_of(batch.frame["action"])) == 0
    shown = [column for column in batch.columns if column.role in ("available", "action")]
    return broken_in(batch, _NOT_AVAILABLE, shown, broken)


@dataclass(frozen=True, eq=False)
class Masked(ByRow):
    """π(a) = (1 − ε) · own(a) / Σ own + ε / their number, over the row's available actions.

    Where the policy's own probabilities leave it no action, its 1 − ε is on none of the entries.
    """

    own: Target
    epsilon: float = 0.0

    def read(self, batch: Batch) -> Entries | list[Violation]:
        if broken := self.own.violations(batch):
            return broken
        available = batch.once(available_in)
        available = replace(available, actions=self.logged.typed(available.actions))
        numbers = probability_at(batch, self.own, available)
        shares: Floats = divide(numbers, available.each(available.total(numbers)))
        explored = available.each(self.epsilon / available.lengths)
        return replace(available, numbers=(1 - self.epsilon) * shares + explored)

    @property
    def facts(self) -> object:
        return self.own.facts, self.epsilon, self.logged

    @property
    def follows_logger(self) -> bool:
        return self.own.follows_logger

    @property
    def training(self) -> Training | None:
        return self.own.training
