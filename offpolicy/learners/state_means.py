"""A model that is blind to the action: the mean reward of a state's other rows.

It serves a policy that is no table. Its V̂ equals its Q̂, so it needs nothing of the policy.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Ints
from offpolicy.hashing import stable_hash
from offpolicy.learners.base import Learner
from offpolicy.learners.reward_means import RewardMeans, reward_totals
from offpolicy.logs import Batch, Column
from offpolicy.logs.hints import hint
from offpolicy.sums.rows import Predictor
from offpolicy.sums.statistic import Case, Statistic, Sums

_CODES = "state codes"
# States that share a code by chance share a mean, which costs only some precision.
_SIZE = 1 << 14


@dataclass(frozen=True, eq=False)
class StateMeans(Learner):
    """It is fitted on logs of one step whose state predicts the reward."""

    state: Sequence[Column]
    fits_several_steps = False

    @property
    def columns(self) -> Sequence[Column]:
        return self.state

    @property
    def inputs(self) -> Mapping[str, Callable[[Batch], NDArray[Any]]]:
        return {_CODES: self._codes}

    def statistics(self, case: Case) -> list[Statistic[Any]]:
        return [reward_totals(_CODES, _SIZE, case.metric)]

    def fit(self, sums: Sums, case: Case) -> Callable[[str], Predictor] | None:
        if not case.one_step:
            return None
        means = RewardMeans(sums[self.statistics(case)[0]], np.arange(_SIZE), case.metric)
        return (lambda _: means.under(None, _CODES)) if means.state_predicts() else None

    def _codes(self, batch: Batch) -> Ints:
        if not batch.is_one_step:
            return np.empty(0, np.int64)
        states = pl.DataFrame(
            [hint(batch, column.name).alias(column.name) for column in self.state]
        )
        return (stable_hash(states) % np.uint64(_SIZE)).view(np.int64)
