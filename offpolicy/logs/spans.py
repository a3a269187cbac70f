"""Where episodes begin and end among rows that are in order, and sums along them."""

from collections.abc import Sized
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Flags, Floats, Ints
from offpolicy.expr.windows import running_product_in_order, running_sum_in_order


class Spans(Sized):
    """Base of whatever holds whole episodes, one after another. `starts` are their first rows."""

    starts: Ints

    @property
    def is_one_step(self) -> bool:
        return len(self.starts) == len(self)

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.starts, append=len(self))

    @cached_property
    def ends(self) -> Ints:
        """The position of each episode's last row."""
        return self.starts if self.is_one_step else self.starts + self.lengths - 1

    @cached_property
    def longest(self) -> int:
        return 1 if self.is_one_step else int(self.lengths.max())

    @cached_property
    def steps(self) -> Ints:
        """Each row's t: its position within its episode, from 0."""
        return self._narrow_steps.astype(np.int64)

    @cached_property
    def continues(self) -> Flags:
        """For each row but the first, whether it is in the episode of the row before."""
        same = np.ones(len(self), dtype=bool)
        same[self.starts] = False
        return same[1:]

    def each_row(self, by_episode: NDArray[Any]) -> NDArray[Any]:
        return by_episode if self.is_one_step else np.repeat(by_episode, self.lengths)

    def first(self, by_row: NDArray[Any]) -> NDArray[Any]:
        return by_row if self.is_one_step else by_row[self.starts]

    def last(self, by_row: NDArray[Any]) -> NDArray[Any]:
        return by_row if self.is_one_step else by_row[self.ends]

    def total(self, by_row: Floats) -> Floats:
        """Each episode's sum."""
        return by_row if self.is_one_step else np.add.reduceat(by_row, self.starts)

    def running_sum(self, values: Floats, decay: float = 1.0, *, reverse: bool = False) -> Floats:
        """`expr.running_sum` within each episode: the returns, or the logarithms of the weights."""
        if self.is_one_step:
            return values
        series, steps = pl.Series(values), pl.Series(self._narrow_steps)
        return running_sum_in_order(series, steps, self.longest, decay, reverse).to_numpy()

    def running_product(self, values: Floats) -> Floats:
        """The product so far within each episode: the weights."""
        if self.is_one_step:
            return values
        series, steps = pl.Series(values), pl.Series(self._narrow_steps)
        return running_product_in_order(series, steps, self.longest).to_numpy()

    @cached_property
    def _narrow_steps(self) -> NDArray[Any]:
        """The steps in as few bytes as hold them. Row numbers wrap around, and cancel out."""
        dtype = np.min_scalar_type(self.longest)
        period = np.arange(min(len(self), np.iinfo(dtype).max + 1), dtype=dtype)
        rows = np.tile(period, -(-len(self) // max(1, len(period))))[: len(self)]
        steps: NDArray[Any] = rows - self.each_row(self.starts.astype(dtype))
        return steps
