"""The *fate* of each row: whether the log shows its next state, its episode's end, or neither."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from offpolicy.arrays import sum_by
from offpolicy.logs import Batch
from offpolicy.logs.hints import times
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Sums, pooled_statistic
from offpolicy.sums.totals import Total

MOVED, ENDED, CUT, UNHEARD = range(4)
"""Its next row is logged; it was terminal; it was censored; it is too near the log's end to say."""
FATES, WEIGHTS = "fates", "sample weights"
"""The names of inputs, by row."""

_BINS_PER_DOUBLING, _DOUBLINGS = 8, 128
_USUAL_PAUSES = 0.999


@pooled_statistic
def pauses(rows: Rows, clock: str) -> tuple[Total, Total]:
    """Minus the earliest time and the latest; and the pauses between steps, by their logarithm."""
    batch = rows.source.batch
    values = times(batch, clock)
    gaps = np.diff(values)[batch.continues]
    bins = (np.log2(gaps[gaps > 0]) + _DOUBLINGS / 2) * _BINS_PER_DOUBLING
    size = _BINS_PER_DOUBLING * _DOUBLINGS
    ends = np.array([np.fmax.reduce(each, initial=-np.inf) for each in (-values, values)])
    return Total(ends, "max"), Total(sum_by(bins.clip(0, size - 1).astype(np.int64), None, size))


@dataclass(frozen=True)
class Fates:
    """A function from a batch to each row's fate.

    Attributes:
        endless: Whether an episode with no flag went on, as a stream does, or has ended.
        clock: The name of the column of times, if rows after `closing` are unheard.
    """

    endless: bool
    clock: str | None = None
    closing: float = np.inf

    def closed_by(self, sums: Sums, clock: str) -> Self:
        """Near the end of a log only the short pauses are seen to end, so those rows tell nothing.

        They are chosen by their own time alone, which biases nothing.
        """
        ends, counts = (each.values for each in sums[pauses(clock)])
        if not counts.any():
            return self
        usual = counts.cumsum().searchsorted(_USUAL_PAUSES * counts.sum())
        pause = 2.0 ** (usual / _BINS_PER_DOUBLING - _DOUBLINGS / 2)
        return type(self)(self.endless, clock, float(ends[1] - min(pause, ends.sum() / 2)))

    def __call__(self, batch: Batch) -> NDArray[np.int8]:
        has_flags = batch.has("terminated") or batch.has("truncated")
        fates = np.full(len(batch), MOVED, np.int8)
        fates[batch.ends] = np.where(batch.truncated if has_flags else self.endless, CUT, ENDED)
        if self.clock:
            fates[times(batch, self.clock) > self.closing] = UNHEARD
        return fates


def step_inputs(has_weights: bool, endless: bool = False) -> dict[str, Callable[[Batch], Any]]:
    """What models of several steps read. The weights are the log's own, whatever a horizon adds."""
    inputs: dict[str, Callable[[Batch], Any]] = {FATES: Fates(endless)}
    if has_weights:
        inputs[WEIGHTS] = methodcaller("numbers", "sample_weight")
    return inputs
