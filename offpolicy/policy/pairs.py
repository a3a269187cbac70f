"""Dense codes for the state-action pairs of policy tables, and a batch's rows in those codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints, run_starts
from offpolicy.errors import PolicyError
from offpolicy.keys import MISSING, IntIndex, KeyIndex, KeyTypeError, columns_of, recast
from offpolicy.logs import Batch
from offpolicy.policy import PROBABILITY, Policy

_ALWAYS_DENSE = 1 << 18


@dataclass(frozen=True)
class Codes:
    """Each row's state, action and pair. A state or an action that no table has is MISSING."""

    states: Ints
    actions: Ints
    pairs: Ints

    @cached_property
    def knows_states(self) -> bool:
        return bool(self.states.min() != MISSING)


class PairIndex:
    """Numbers the pairs of tables that have the same state columns, state by state.

    Each state's first pair stands for every action that has no pair of its own, so the number
    of pairs follows the size of the tables, whatever the log holds. If a policy was learned, one
    more state stands for all that no table has.
    """

    def __init__(self, policies: Sequence[Policy]) -> None:
        self.label = policies[0].label
        self.state, self.action = policies[0].state, policies[0].action
        self.states = _union([policy.table.select(self.state) for policy in policies])
        self.actions = _union([policy.table.select(self.action) for policy in policies])
        self._width = len(self.actions) + 1
        self.pools_states = any(policy.trained_on for policy in policies)
        cells = np.arange(len(self.states) + self.pools_states) * self._width
        self._sparse = None
        if len(cells) * self._width <= max(
            _ALWAYS_DENSE, 3 * max(p.table.height for p in policies)
        ):
            cells = np.arange(len(cells) * self._width)
        else:
            cells = np.sort(np.concatenate([cells, *(self._cells(p.table)[2] for p in policies)]))
            cells = cells[run_starts(cells)]
            self._sparse = IntIndex(cells)
        self.state_of: Ints = cells // self._width
        self.action_of: Ints = cells - self.state_of * self._width - 1

    def __len__(self) -> int:
        return len(self.state_of)

    def labels_of(self, pair: int) -> dict[str, object]:
        """The state and the action of a listed pair, by their columns."""
        state = self.states.keys.row(int(self.state_of[pair]), named=True) if self.state else {}
        return state | self.actions.keys.row(int(self.action_of[pair]), named=True)

    def codes_of(self, batch: Batch) -> Codes:
        return self.codes(pl.DataFrame([*batch.keys("state"), *batch.keys("action")]))

    def codes(self, rows: pl.DataFrame) -> Codes:
        """The codes of rows that have the state and action columns."""
        try:
            states, actions, cells = self._cells(rows)
        except KeyTypeError as error:
            raise PolicyError(f"{self.label} does not fit the log. {error}") from None
        return Codes(states, actions, self._pairs(states, cells))

    def pairs_of(self, states: Ints, actions: Ints) -> Ints:
        """The pairs of states and actions that are given by their codes."""
        return self._pairs(states, states * self._width + actions + 1)

    def probabilities(self, policy: Policy) -> Floats:
        """π for every pair, and NaN in the states that the policy lacks."""
        codes = self.codes(policy.table)
        by_state = np.full(len(self.states) + self.pools_states, np.nan)
        by_state[codes.states] = 0.0
        probabilities = by_state.take(self.state_of)
        probabilities[codes.pairs] = policy.table[PROBABILITY].to_numpy()
        return probabilities

    def _pairs(self, states: Ints, cells: Ints) -> Ints:
        if self._sparse is None:
            return cells
        pairs = self._sparse.positions(cells)
        unlisted = np.flatnonzero(pairs == MISSING)
        pairs[unlisted] = self._sparse.positions(states[unlisted] * self._width)
        return pairs

    def _cells(self, rows: pl.DataFrame) -> tuple[Ints, Ints, Ints]:
        states = self.states.codes(columns_of(rows, self.state), rows.height)
        if self.pools_states:
            states = np.where(states == MISSING, len(self.states), states)
        actions = self.actions.codes(columns_of(rows, [self.action]))
        if actions[0] == MISSING and actions.max() == MISSING:
            # Raises if it is the type, and not the policy, that rules out every action.
            recast(rows[self.action].unique(), self.actions.keys.dtypes[0])
        cells = states * self._width
        cells += actions
        cells += 1
        return states, actions, cells


def spread_over(policy: Policy, states: pl.DataFrame) -> Policy:
    """A policy that ignores some columns of `states`, written out for each of those states."""
    own = KeyIndex.of(policy.table.select(policy.state))
    code = "\0code"
    table = policy.table.drop(policy.state).with_columns(
        pl.Series(code, own.codes(policy.table.select(policy.state), policy.table.height))
    )
    coded = states.with_columns(
        pl.Series(code, own.codes(states.select(policy.state), states.height))
    )
    rows = coded.join(table, on=code, maintain_order="left_right").drop(code)
    return policy if rows.is_empty() else _like(policy, rows, states.columns)


def loosely(text: pl.Series) -> pl.Series:
    """Text without the differences that people overlook: letter case and outer spaces."""
    return text.str.normalize("NFKC").str.strip_chars().str.to_lowercase()


def spelled_like(policy: Policy, actions: pl.Series) -> Policy:
    """A wide table, whose actions are headers and match loosely, in the spelling of `actions`."""
    own = policy.table[policy.action]
    others = actions.filter(~actions.is_in(own.implode()))
    spellings = dict(zip(loosely(others), others, strict=True))
    headers = own.filter(~own.is_in(actions.implode())).unique()
    changes = {
        h: spellings[f] for h, f in zip(headers, loosely(headers), strict=True) if f in spellings
    }
    return _like(policy, policy.table.with_columns(own.replace(changes)), policy.state)


def _like(policy: Policy, table: pl.DataFrame, state: Sequence[str]) -> Policy:
    changed = Policy(table, state, policy.action)
    changed.label, changed.trained_on = policy.label, policy.trained_on
    return changed


def _union(keys: list[pl.DataFrame]) -> KeyIndex:
    first = KeyIndex.of(keys[0])
    others = [KeyIndex.of(frame).keys for frame in keys[1:] if not frame.equals(keys[0])]
    return (
        KeyIndex.of(pl.concat([first.keys, *others], how="vertical_relaxed"))
        if others and first.keys.width
        else first
    )
