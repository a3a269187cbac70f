"""What a log says about its transitions: their columns, their number, and where cuts lead."""

from dataclasses import astuple, dataclass
from operator import add

import numpy as np
import polars as pl

from offpolicy.arrays import Ints
from offpolicy.errors import LogError, OptionError
from offpolicy.keys import plain, recast
from offpolicy.logs import Batch, Column, Logs
from offpolicy.logs.rules.findings import BrokenRulesError, Rule, violations

_OTHER_STATE = Rule(
    "other_next_state",
    "differs from the state of the following row",
    "Cut-off episodes go on from their next state, so spell it as the state is spelled, or name "
    "the right column with --next-state (next_state=).",
)


@dataclass(frozen=True)
class Tally:
    """The size of some episodes.

    Attributes:
        cut_off: The steps whose return is incomplete.
        unexplored: The states that were bootstrapped from, though nothing was learned in them.
            Only the whole log can tell.
    """

    episodes: int = 0
    steps: int = 0
    truncated: int = 0
    cut_off: int = 0
    unexplored: int = 0

    @classmethod
    def of(cls, batch: Batch, cut_off: int = 0) -> "Tally":
        return cls(len(batch.starts), len(batch), int(batch.truncated.sum()), cut_off)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(add, astuple(self), astuple(other)))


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


def without_transitions(logs: Logs) -> LogError:
    """The error for a log from which nothing can be learned."""
    return LogError(
        f"{logs.label} shows no transition: every step is cut off, and none has a next state. "
        "Name that column with --next-state (next_state=)."
    )


def require_matching_successors(batch: Batch) -> None:
    """The step before each cut shows whether next states are spelled as states are."""
    if not (batch.has("next_state") and batch.truncated.any()):
        return
    rows = batch.ends[batch.truncated & (batch.lengths > 1)] - 1
    differs = np.zeros(len(rows), dtype=bool)
    logged, following = batch.keys("next_state")[rows], batch.keys("state")[rows + 1]
    for given, after, state in zip(logged, next_states(batch, rows), following, strict=True):
        differs |= (_present(given).is_not_null() & after.ne_missing(plain(state))).to_numpy()
    if broken := violations(batch, _OTHER_STATE, ("next_state",), rows[differs]):
        raise BrokenRulesError(broken)


def next_states(batch: Batch, rows: Ints) -> pl.DataFrame:
    """The logged next states of these rows, in the types of the states, and null if unknown."""
    logged = [column.gather(rows) for column in batch.keys("next_state")]
    pairs = zip(logged, batch.keys("state").clear(), strict=True)
    return pl.DataFrame([recast(_present(after), plain(state).dtype) for after, state in pairs])


def _present(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if column.dtype.is_float() else column
