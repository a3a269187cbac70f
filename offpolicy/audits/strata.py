"""Groups of rows that were fixed before the action: by their state, and by their period."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints
from offpolicy.hashing import mix, stable_hash
from offpolicy.logs.hints import hint, times
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import pooled_statistic

STATE_GROUPS, PERIODS = 32, 8
_SAMPLE = 1024


@dataclass(frozen=True)
class Clock:
    """A column that tells earlier rows from later ones, and the values at which periods begin."""

    name: str
    edges: tuple[float, ...]


@dataclass(frozen=True)
class TimeSample:
    """The distinct times that hash lowest, so that neither order nor stray dates matter."""

    values: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        distinct = pl.Series(values).unique().to_numpy()
        return cls(distinct[np.argsort(mix(distinct.view(np.uint64)))[:_SAMPLE]])

    def merge(self, other: Self) -> Self:
        return self.of(np.append(self.values, other.values))

    def clock(self, name: str) -> Clock | None:
        if len(self.values) < 2:
            return None
        edges = np.quantile(self.values, np.arange(1, PERIODS) / PERIODS)
        return Clock(name, tuple(edges.tolist()))


@pooled_statistic
def time_sample(rows: Rows, name: str) -> TimeSample:
    values = times(rows.source.batch, name)
    return TimeSample.of(values[~np.isnan(values)])


def strata(rows: Rows, state: tuple[str, ...], clock: Clock | None) -> tuple[Ints, int] | None:
    """Each row's group of states · `PERIODS` + its period, and their number.

    Rows without a time count with the last period.
    """
    batch, (codes, size) = rows.source.batch, (np.zeros(len(rows.episodes), np.int64), 1)
    if state:
        columns = pl.DataFrame([hint(batch, name).alias(name) for name in state])
        codes, size = (stable_hash(columns) % STATE_GROUPS).view(np.int64), STATE_GROUPS
    if clock:
        periods = np.searchsorted(clock.edges, times(batch, clock.name))
        codes, size = codes * PERIODS + periods, size * PERIODS
    return (codes, size) if size > 1 else None
