"""The learning curve of an online method."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints
from offpolicy.tabular.experience.numbering import grown
from offpolicy.tabular.experience.steps import Steps

_GROWTH = 1.05


class Curve:
    """Points after every so many episodes, or if `every` is True, at ever wider distances.

    Attributes:
        truth: Codes and their true values, against which each point gets an `rmse`.
    """

    def __init__(self, every: int | bool) -> None:
        self.truth: tuple[Ints, Floats] | None = None
        self._every = every
        self._rows: list[tuple[float, ...]] = []
        self._starts = np.zeros(0)
        self._episodes = self._steps = 0
        self._due = int(every)

    def spans(self, steps: Steps, values: Floats) -> Iterator[tuple[int, int]]:
        """Ranges of episodes to learn from. `values` is looked at after each that ends a point."""
        begin, count = 0, len(steps.tail)
        self._starts = grown(self._starts, len(values))
        while begin < count:
            end = min(count, begin + self._due - self._episodes)
            yield begin, end
            np.add.at(self._starts, steps.code[steps.bounds[begin:end]], 1.0)
            self._episodes += end - begin
            self._steps += int(steps.bounds[end] - steps.bounds[begin])
            if self._episodes == self._due:
                self._note(values)
                widening = self._every is True
                self._due = math.ceil(self._due * _GROWTH) if widening else self._due + self._every
            begin = end

    def frame(self, values: Floats) -> pl.DataFrame:
        """The points, the last of them after all episodes."""
        if not self._rows or self._rows[-1][0] < self._episodes:
            self._note(values)
        names = ["episodes", "steps", "start_value", *["rmse"] * (self.truth is not None)]
        return pl.DataFrame(self._rows, names, orient="row")

    def _note(self, values: Floats) -> None:
        start = (self._starts[: len(values)] * values).sum() / self._episodes
        point = [self._episodes, self._steps, float(start)]
        if self.truth is not None:
            codes, true = self.truth
            point.append(math.sqrt(np.square(values[codes] - true).sum() / max(len(true), 1)))
        self._rows.append(tuple(point))
