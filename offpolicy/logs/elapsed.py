"""Discounting by time: how long after its episode's start each row came."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.errors import OptionError
from offpolicy.expr.time_spans import SpanSource, TimeSpan, in_spans, time_span
from offpolicy.files.cells import any_time
from offpolicy.logs.batch import Batch
from offpolicy.logs.columns import Column
from offpolicy.logs.log import Logs
from offpolicy.logs.rules.findings import BrokenRulesError, Rule, violations

_NO_TIME = Rule(
    "not_a_time",
    "is no time that can be counted with",
    "Store it as a timestamp, a finite number or ISO text such as 2025-01-31T09:30:00.",
    rank=0,
)
_BACKWARDS = Rule(
    "time_runs_backwards",
    "is earlier than at the step before",
    "Correct these rows, or let --time alone order the rows.",
)


@dataclass(frozen=True)
class Elapsed:
    """A function from a batch to each row's time in its episode, counted in spans."""

    column: Column
    span: TimeSpan

    @classmethod
    def of(cls, logs: Logs, gamma_per: SpanSource) -> Self:
        span = time_span(gamma_per)
        if logs.bandit or not logs.has("time"):
            raise OptionError(
                "gamma_per discounts by the time that has passed in an episode, so it needs "
                "episodes and a time column. Name that with --time (time=)."
            )
        return cls(logs.columns("time")[0], span)

    def __call__(self, batch: Batch) -> Floats:
        times = self._times(batch)
        since = pl.lit(times - times.gather(batch.each_row(batch.starts)))
        elapsed: Floats = pl.select(in_spans(since, self.span)).to_series().to_numpy()
        backwards = np.append(False, (elapsed[1:] < elapsed[:-1]) & batch.continues)
        for rule, broken in ((_NO_TIME, ~np.isfinite(elapsed)), (_BACKWARDS, backwards)):
            if broken.any():
                raise BrokenRulesError(violations(batch, rule, self.column.name, broken))
        return elapsed

    def _times(self, batch: Batch) -> pl.Series:
        times, name = batch.frame[self.column.name], self.column.label
        if times.dtype == pl.String:
            times = pl.select(any_time(pl.lit(times))).to_series()
        if times.dtype.is_numeric() and isinstance(self.span, timedelta):
            raise OptionError(
                f"Column {name!r} holds numbers, whose unit is unknown. Give gamma_per in that "
                "unit, such as 86400 for a day if it counts seconds."
            )
        if not (times.dtype.is_numeric() or times.dtype.is_temporal()):
            raise OptionError(f"Column {name!r} has type {times.dtype}, which tells no time.")
        if times.dtype.is_temporal() and not isinstance(self.span, timedelta):
            raise OptionError(
                f"Column {name!r} holds dates or times. Give gamma_per with a unit, such as '1d'."
            )
        return times.cast(pl.Float64) if times.dtype.is_decimal() else times


@dataclass(frozen=True)
class Timing:
    """γ for each span of time."""

    elapsed: Elapsed
    gamma: float

    def since_start(self, batch: Batch) -> Floats:
        """Each row's discount."""
        return self.gamma ** batch.once(self.elapsed)

    def to_next(self, batch: Batch) -> Floats:
        """The discount from each row to the next. An episode's last row has no use for it."""
        discounts: Floats = self.gamma ** np.diff(batch.once(self.elapsed), append=0.0).clip(0)
        return discounts
