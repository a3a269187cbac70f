"""The logging policy, as far as a log shows it, and policies that partly follow it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints, sum_by
from offpolicy.compiled import compiled
from offpolicy.policy.lookup import Table
from offpolicy.policy.rounding import NOISE, unexplained
from offpolicy.tabular.experience.replay_buffer import ReplayBuffer, shares, sums_to_one
from offpolicy.tabular.experience.steps import Steps
from offpolicy.tabular.learning.control.action_values import policy_table
from offpolicy.tabular.learning.control.untried_actions import untried_rows


@dataclass(frozen=True)
class Logger:
    """The logger over the `pairs` of a log, which lie together by `state`.

    Attributes:
        probability: Each pair's share among the actions that were tried in its state.
        visits: The steps in each state.
        untried: By state, the probability of the actions that were never tried in it.
        varies: The states in which one action has several propensities, so that the logger
            knows more than the state.
        is_known: The states in which `probability` and `untried_rows` give the logger exactly.
    """

    pairs: pl.DataFrame
    state: Ints
    probability: Floats
    visits: Floats
    untried: Floats
    varies: Flags
    is_known: Flags
    untried_rows: pl.DataFrame

    @classmethod
    def of(cls, buffer: ReplayBuffer, *, exact: bool, table: Table | None) -> "Logger":
        """By the propensities where they are `exact` and do not vary, and else by counts."""
        state, size, states = buffer.pair_state, len(buffer.visits), len(buffer.first_pair) - 2
        mass, low, high = np.zeros(size), np.full(size, np.inf), np.zeros(size)
        for steps in buffer:
            _add_propensities(steps, exact, mass, low, high)
        varies = np.bincount(state, high - low > NOISE * high) > 0
        total = sum_by(state, high, states)
        # Propensities that sum to more than 1 were not all on offer in the same rows.
        varies |= (total > 1) & unexplained(high, state, total)
        is_fixed = ~varies & exact
        is_whole = sums_to_one(buffer.pairs, state, high) if table is None else total > 1 - NOISE
        untried = np.where(is_fixed & ~is_whole, 1 - total, 0.0)
        rows, named = untried_rows(buffer.pairs, state, high, untried, table)
        is_whole[named] = True
        probability = shares(np.where(is_fixed[state], high, mass), state)
        visits = sum_by(state, buffer.visits.astype(np.float64), states)
        return cls(
            buffer.pairs, state, probability, visits, untried, varies, is_fixed & is_whole, rows
        )

    def total(self, by_pair: Floats) -> Floats:
        """The sum over each state's pairs."""
        return sum_by(self.state, by_pair, len(self.visits))

    def unless(self, chosen: Floats) -> Floats:
        """The policy that takes the `chosen` pair where a state has one, and else follows."""
        return np.where(self.total(chosen)[self.state] > 0, chosen, self.probability)

    def listed(self, policy: Floats) -> Flags:
        """The states that need rows, or can have them without departing from the logger.

        A learned policy follows the logger in the states that its table lacks. A table cannot be
        empty, so at worst the most visited state is listed as the counts show it.
        """
        listed = self.is_known | (self.total(np.abs(policy - self.probability)) > 0)
        listed[self.visits.argmax()] |= not listed.any()
        return listed

    def table(self, policy: Floats) -> pl.DataFrame:
        """The policy's rows. Untried actions keep their probability wherever they can be named."""
        tried = self.listed(policy) * (1 - self.untried * self.is_known)
        rows = policy_table(self.pairs, policy * tried[self.state])
        if self.untried_rows.is_empty():
            return rows
        return pl.concat([rows, self.untried_rows]).sort(pl.nth(range(self.pairs.width)))


@compiled
def _add_propensities(steps: Steps, exact: bool, mass: Floats, low: Floats, high: Floats) -> None:
    """By pair: add the sample weights, and widen the range of the `exact` propensities."""
    code, _, propensity, bounds, tail, sample_weight = steps
    for episode in range(len(tail)):
        kept = sample_weight[episode] if len(sample_weight) else 1.0
        for t in range(bounds[episode], bounds[episode + 1]):
            pair = code[t]
            mass[pair] += kept
            if exact:
                low[pair], high[pair] = (
                    min(low[pair], propensity[t]),
                    max(high[pair], propensity[t]),
                )
