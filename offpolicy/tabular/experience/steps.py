"""A batch of episodes as the coded arrays that the updates work on."""

from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints
from offpolicy.errors import OptionError
from offpolicy.logs import Batch, Logs
from offpolicy.tabular.experience.numbering import Numbering
from offpolicy.tabular.experience.reading import next_states

ENDED, UNKNOWN = -1, -2
"""The tail of an episode that ended, and of one that was cut off before an unlogged state."""

NOTHING: Floats = np.empty(0)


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
    def weights(self) -> Floats:
        """The sample weight of each step."""
        if len(self.sample_weight):
            return np.repeat(self.sample_weight, np.diff(self.bounds))
        return np.ones(len(self.code))

    @property
    def dead_ends(self) -> Ints:
        """The steps that cannot be learned from, as the state that followed is unknown."""
        return self.ends.compress(self.tail == UNKNOWN)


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
        after = next_states(batch, batch.ends[cut])
        known = np.logical_and.reduce([column.is_not_null().to_numpy() for column in after])
        if known.any():
            tail[cut[known]] = numbering.codes(after.drop_nulls())
    weight = batch.numbers("sample_weight")[batch.starts] if batch.has("sample_weight") else NOTHING
    return Steps(code, reward, factor, np.append(batch.starts, len(batch)), tail, weight).frozen()


def following(values: Floats, ends: Ints, last: float) -> Floats:
    """Each step's value at the next step, and `last` at the end of an episode."""
    shifted = np.roll(values, -1)
    shifted[ends] = last
    return shifted
