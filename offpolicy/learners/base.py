"""What a learner is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from operator import methodcaller
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from offpolicy.arrays import Flags
from offpolicy.logs import Batch, Column
from offpolicy.sums.rows import Predictor
from offpolicy.sums.statistic import Case, Statistic, Sums


class Learner(ABC):
    """Fits predictors to what the first pass collects. One learner may serve several policies."""

    is_cross_fitted: ClassVar[bool] = True
    """Whether its predictions are sure not to have seen their rows."""
    reads_batches: ClassVar[bool] = False
    """Whether its predictors need `Rows.source`, which a cache does not keep."""
    fits_several_steps: ClassVar[bool] = True
    """False if it gives no model for episodes of more than one step."""
    may_diverge: ClassVar[bool] = False
    """Whether its errors can grow with each step, until it adds more noise than it removes."""
    width: ClassVar[int] = 1
    """About how many numbers its predictors work with for each row."""
    known_before: ClassVar[str] = "the state was"
    """What it takes to have been known before the action, in a sentence."""

    @property
    def columns(self) -> Sequence[Column]:
        """The columns that it and its predictors read, besides the rewards and the pairs."""
        return ()

    @property
    def inputs(self) -> Mapping[str, Callable[[Batch], NDArray[Any]]]:
        """By name, what makes each array that its predictors will find in `Rows.numbers`."""
        return {c.name: methodcaller("numbers", c.name) for c in self.columns}

    @abstractmethod
    def statistics(self, case: Case) -> list[Statistic[Any]]:
        """What it needs to know of the log."""

    @abstractmethod
    def fit(self, sums: Sums, case: Case) -> Callable[[str], Predictor] | None:
        """The work that its policies share, and then what gives each of them its predictor.

        None means that a model would be of no use on this log.
        """

    def contradicted(self, sums: Sums, case: Case) -> Flags:
        """The segments in which the log shows that the predictions are not what they claim."""
        return np.zeros(len(sums), dtype=bool)

    def is_suspect(self, sums: Sums, case: Case) -> bool:
        """Whether the predictions look swapped, or fitted on the rows that they predict."""
        return False

    def accuracy(self, case: Case) -> tuple[int, float] | None:
        """The rows that it was fitted on, and the share of their variance that it explains."""
        return None

    def markov_sample(self, case: Case) -> float | None:
        """If it takes the state to be Markov, the share of the log that it is fitted on."""
        return None
