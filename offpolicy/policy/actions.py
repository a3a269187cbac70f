"""The actions that a log shows, and a policy's actions in the log's own type and spelling."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from offpolicy.arrays import Flags
from offpolicy.errors import LogError, PolicyError, listed
from offpolicy.keys import MISSING, KeyIndex, KeyTypeError, plain, recast
from offpolicy.logs import Batch, Batches, Logs
from offpolicy.policy.counting import MOST_ESTIMATED_PAIRS, logged_keys
from offpolicy.policy.pairs import loosely


@dataclass(frozen=True, eq=False)
class Actions:
    """A log's distinct actions, as the one column of `keys`."""

    keys: pl.DataFrame

    @classmethod
    def of(cls, logs: Logs, executor: Executor | None) -> "Actions":
        try:
            keys = logged_keys(logs, "action", MOST_ESTIMATED_PAIRS, executor)
        except LogError:
            # The pass that follows tells of broken rules, which `check` lists and does not raise.
            with Batches(replace(logs, filters=()), logs.columns("action"), executor) as batches:
                visits = batches.visit(_distinct_actions, "Listing actions", despite_faults=True)
                if not (found := [part for _, parts in visits for part in parts]):
                    raise
            keys = pl.concat(found).unique().drop_nulls()
        if keys is None:
            raise LogError(
                f"{logs.label} has more than {MOST_ESTIMATED_PAIRS:,} distinct actions. Check that "
                "the action column holds no ids or continuous values."
            )
        return cls(keys)

    def __len__(self) -> int:
        return self.keys.height

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    def holds(self, actions: pl.Series) -> Flags:
        """Which of these actions, of the log's type, the log shows."""
        shown: Flags = self.index.codes(actions.to_frame()) != MISSING
        return shown

    def typed(self, actions: pl.Series) -> pl.Series:
        """The same actions in the log's type, and null where the two types cannot match."""
        logged = self.keys.to_series()
        if (actions := plain(actions)).dtype == logged.dtype:
            return actions
        try:
            codes = self.index.codes(actions.to_frame())
        except KeyTypeError:
            return logged.clear(len(actions))
        shown = logged.gather(pl.Series(codes).replace(MISSING, None))
        try:
            return shown.zip_with(shown.is_not_null(), recast(actions, logged.dtype))
        except KeyTypeError:
            return shown

    def misspelt(self, actions: pl.Series) -> Flags:
        """Which are not logged, though an action that differs only in case or spaces is."""
        if actions.dtype != pl.String or (shown := self.holds(actions)).all():
            return np.zeros(len(actions), dtype=bool)
        alike: Flags = loosely(actions).is_in(self._loose.implode()).fill_null(False).to_numpy()
        return alike & ~shown

    def named(self, names: Sequence[object], label: str) -> pl.Series:
        """The actions that a policy lists, in the log's type. Raises if they do not fit the log."""
        actions, logged = self.typed(pl.Series(names, strict=False)), self.keys.to_series()
        faults = {
            f"cannot match the log's actions, which are {logged.dtype} values such as "
            f"{listed(logged.head(3))}. Give both the same type": actions.is_null().to_numpy(),
            "differs only in letter case or spaces from an action of the log. Spell them "
            "alike": self.misspelt(actions),
            "is named twice. Name each action once": ~actions.is_first_distinct().to_numpy(),
        }
        for fault, broken in faults.items():
            if broken.any():
                raise PolicyError(f"{label}: the action {names[int(broken.argmax())]!r} {fault}.")
        if self.has_second_spellings:
            alike = logged.filter(self._loose.is_in(loosely(actions).implode()))
            if len(omitted := alike.filter(~alike.is_in(actions.implode()))):
                raise PolicyError(
                    f"{label}: the log's action {omitted[0]!r} differs only in letter case or "
                    "spaces from one of the policy's. Spell them alike, or list both."
                )
        return actions

    @cached_property
    def has_second_spellings(self) -> bool:
        """Whether two of the actions differ only in letter case or spaces."""
        return self.keys.dtypes == [pl.String] and self._loose.is_duplicated().any()

    @cached_property
    def _loose(self) -> pl.Series:
        return loosely(self.keys.to_series())


def _distinct_actions(batch: Batch) -> pl.DataFrame:
    return batch.keys("action").unique()
