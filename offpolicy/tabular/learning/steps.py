"""A batch of episodes as the coded arrays that the updates work on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints
from offpolicy.errors import OptionError
from offpolicy.keys import plain, recast
from offpolicy.logs import Batch, Column, Logs
from offpolicy.logs.findings import BrokenRulesError, Rule, violations
from offpolicy.tabular.learning.numbering import Numbering

ENDED, UNKNOWN = -1, -2
"""The tail of an episode that ended, and of one that was cut off before an unlogged state."""

NOTHING: Floats = np.empty(0)

_OTHER_STATE = Rule(
    "other_next_state",
    "differs from the state of the following row",
    "Cut-off episodes go on from their next state, so spell it as the state is spelled, or name "
    "the right column with --next-state (next_state=).",
)


class Steps(NamedTuple):
    """Episodes, one after another.

    Attributes:
        code: The row of the table that each step updates: its state, or its state and action.
        factor: A number for each step that the method needs, such as its ratio, or `NOTHING`.
        bounds: Where each episode begins, and where the last one ends.
        tail: For each episode ENDED, UNKNOWN, or the code of the state that followed the cut.
        sample_weight: That of each episode, or `NOTHING`.
    """

    code: Ints
    reward: Floats
    factor: Floats
    bounds: Ints
    tail: Ints
    sample_weight: Floats

    def frozen(self) -> "Steps":
        """All read-only, since Numba compiles again for each mix of writable and read-only."""
        views = [array.view() for array in self]
        for view in views:
            view.flags.writeable = False
        return Steps._make(views)

    @property
    def ends(self) -> Ints:
        """The position of each episode's last step."""
        return self.bounds[1:] - 1

    @property
    def dead_ends(self) -> Ints:
        """The steps that cannot be learned from, as the state that followed is unknown."""
        return self.ends.compress(self.tail == UNKNOWN)


@dataclass(frozen=True)
class Tally:
    """The size of some episodes. `cut_off` counts the steps whose return is incomplete."""

    episodes: int = 0
    steps: int = 0
    truncated: int = 0
    cut_off: int = 0

    @classmethod
    def of(cls, batch: Batch, cut_off: int = 0) -> "Tally":
        return cls(len(batch.starts), len(batch), int(batch.truncated.sum()), cut_off)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.episodes + other.episodes,
            self.steps + other.steps,
            self.truncated + other.truncated,
            self.cut_off + other.cut_off,
        )


def step_columns(logs: Logs, *, actions: bool, successors: bool) -> list[Column]:
    """The columns that say what happened at each step, and how each episode ended."""
    logs.structure()
    keys = logs.columns("state", *["action"] * actions)
    ends = logs.present("terminated", "truncated")
    after = logs.present("next_state") if ends and successors else []
    if after and len(after) != len(logs.labels("state")):
        raise OptionError(
            f"The state has the columns {logs.labels('state')}, but the next state has "
            f"{logs.labels('next_state')}. Give --next-state (next_state=) one for each."
        )
    return keys + logs.columns("reward") + ends + after


def require_unweighted(logs: Logs, method: str, instead: str) -> None:
    """Refuse a down-sampled log, in which single updates cannot stand for the dropped episodes."""
    if logs.has("sample_weight"):
        raise OptionError(
            f"The method {method!r} takes episodes one by one, and cannot honour the log's sample "
            f"weights. Use {instead}."
        )


def keys_of(batch: Batch, actions: bool) -> pl.DataFrame:
    """The state columns, and the action if asked."""
    states = batch.keys("state")
    return states.hstack(batch.keys("action")) if actions else states


def coded(
    batch: Batch, numbering: Numbering, actions: bool, reward: Floats, factor: Floats
) -> Steps:
    """The batch's steps, in the codes of `numbering`."""
    code = numbering.codes(keys_of(batch, actions))
    tail = np.where(batch.truncated, UNKNOWN, ENDED)
    if batch.has("next_state") and len(cut := np.flatnonzero(batch.truncated)):
        after = _successors(batch, batch.ends[cut])
        known = np.logical_and.reduce([column.is_not_null().to_numpy() for column in after])
        if known.any():
            tail[cut[known]] = numbering.codes(after.drop_nulls())
    weight = batch.numbers("sample_weight")[batch.starts] if batch.has("sample_weight") else NOTHING
    return Steps(code, reward, factor, np.append(batch.starts, len(batch)), tail, weight).frozen()


def require_matching_successors(batch: Batch) -> None:
    """The step before each cut shows whether next states are spelled as states are."""
    if not (batch.has("next_state") and batch.truncated.any()):
        return
    rows = batch.ends[batch.truncated & (batch.lengths > 1)] - 1
    differs = np.zeros(len(rows), dtype=bool)
    logged, following = batch.keys("next_state")[rows], batch.keys("state")[rows + 1]
    for given, after, state in zip(logged, _successors(batch, rows), following, strict=True):
        differs |= (_present(given).is_not_null() & after.ne_missing(plain(state))).to_numpy()
    if broken := violations(batch, _OTHER_STATE, ("next_state",), rows[differs]):
        raise BrokenRulesError(broken)


def _successors(batch: Batch, rows: Ints) -> pl.DataFrame:
    pairs = zip(batch.keys("next_state")[rows], batch.keys("state").clear(), strict=True)
    return pl.DataFrame([recast(_present(after), plain(state).dtype) for after, state in pairs])


def _present(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if column.dtype.is_float() else column


def following(values: Floats, ends: Ints, last: float) -> Floats:
    """Each step's value at the next step, and `last` at the end of an episode."""
    shifted = np.roll(values, -1)
    shifted[ends] = last
    return shifted
