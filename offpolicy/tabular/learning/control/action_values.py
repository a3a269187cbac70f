"""Action values as control leaves them, and the greedy step."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints, max_by, run_starts
from offpolicy.policy import PROBABILITY


@dataclass(frozen=True)
class ActionValues:
    """Q for each of `pairs`, which lie together by `state`; NaN where it is not known.

    Attributes:
        ess: The effective number of visits, for the methods that weight them.
    """

    pairs: pl.DataFrame
    state: Ints
    value: Floats
    visits: Ints
    ess: Floats | None = None

    def greedy(self) -> Floats:
        """π for each pair. Ties, and states without values, go to the most visited action."""
        return best_pairs(self.value, self.state, self.visits)

    def table(self) -> pl.DataFrame:
        figures = {"value": self.value, "visits": self.visits}
        if self.ess is not None:
            figures["ess"] = self.ess
        return self.pairs.hstack(pl.DataFrame(figures, nan_to_null=True))

    def thin_states(self, few: float) -> int:
        """The number of states whose best action rests on fewer than `few` visits."""
        evidence = np.where(np.isnan(self.value), 0, self.visits if self.ess is None else self.ess)
        return int(np.count_nonzero(evidence[self.greedy() > 0] < few))


def best_pairs(value: Floats, state: Ints, preference: Ints | Floats) -> Floats:
    """1 for the best pair of each state and 0 for the others; `preference` breaks ties."""
    states, known = int(state[-1]) + 1, np.where(np.isnan(value), -np.inf, value)
    liked = np.where(known == max_by(state, known, states)[state], preference, -1.0)
    best = np.flatnonzero(liked == max_by(state, liked, states)[state])
    chosen = np.zeros(len(value))
    chosen[best[run_starts(state[best])]] = 1.0
    return chosen


def policy_table(pairs: pl.DataFrame, probability: Floats) -> pl.DataFrame:
    taken = np.flatnonzero(probability > 0)
    return pairs[taken].with_columns(pl.Series(PROBABILITY, probability[taken]))
