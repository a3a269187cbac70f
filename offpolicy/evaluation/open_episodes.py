"""When the episodes that have not ended were last heard of, which tells if they still run."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from offpolicy.roles import CLOCK
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import pooled_statistic

_SECOND = 1_000_000


@dataclass(frozen=True)
class Activity:
    """Of the episodes that no flag has ended, how many had their last step in each second.

    `longest_pause` is the longest time between two steps of any episode, in microseconds.
    """

    open_ends: tuple[pl.DataFrame, ...]
    longest_pause: int

    def merge(self, other: Self) -> Self:
        blocks = self.open_ends + other.open_ends
        if sum(block.height for block in blocks[1:]) >= blocks[0].height + 100_000:
            blocks = (pl.concat(blocks).group_by("second").sum(),)
        return type(self)(blocks, max(self.longest_pause, other.longest_pause))

    def running(self, newest: int) -> int:
        """How many were silent for no longer than the longest pause, when the log stopped."""
        is_recent = pl.col("second") >= (newest - self.longest_pause) // _SECOND
        return int(pl.concat(self.open_ends).filter(is_recent)["episodes"].sum())


@pooled_statistic
def activity(rows: Rows) -> Activity:
    batch = rows.source.batch
    times = batch.frame[CLOCK].to_numpy()
    is_open = np.full(len(batch.starts), batch.has("episode"))
    for flag in filter(batch.has, ("terminated", "truncated")):
        is_open &= ~batch.frame[flag].gather(batch.ends).to_numpy()
    seconds, counts = np.unique(times[batch.ends[is_open]] // _SECOND, return_counts=True)
    pause = (np.diff(times) * batch.continues).max(initial=0)
    return Activity((pl.DataFrame({"second": seconds, "episodes": counts}),), int(pause))
