"""From the columns of a model table to checked arrays."""

from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, run_starts
from offpolicy.compiled import compiled, in_blocks
from offpolicy.errors import ModelError, counted
from offpolicy.logs.batch import key_starts
from offpolicy.policy.rounding import unexplained
from offpolicy.tabular.models.columns import ModelColumns
from offpolicy.tabular.models.dynamics import (
    Dynamics,
    Indices,
    frozen,
    group,
    items_of,
    offsets,
    owners,
    sealed,
)
from offpolicy.tabular.models.labels import numbered

_ROUNDING = 1e-13
# Far enough from overflow that values, and their squares, stay finite.
_LARGEST_REWARD = 1e100


class Encoded(NamedTuple):
    """A model's arrays and the labels of their codes.

    Attributes:
        pair_action: The code of each pair's action.
        outcome_reward: The reward of each outcome.
    """

    states: pl.DataFrame
    actions: pl.DataFrame
    dynamics: Dynamics
    pair_action: Indices
    outcome_reward: Floats


def encode_model(columns: ModelColumns, label: str) -> Encoded:
    """The arrays of a table whose rows come in any order. States and actions are sorted."""
    # Tables mostly keep a pair's rows together, so labels are looked up once for each run.
    heads = key_starts(columns.state.with_columns(columns.action))
    at_heads = pl.Series(heads.astype(np.uint32))
    states, (state, successor) = numbered(columns.state[at_heads], columns.successor)
    actions, (action,) = numbered(columns.action.gather(at_heads).to_frame())
    first = np.append(heads, len(successor)).astype(np.uint32)
    probability, reward = columns.probability.to_numpy(), columns.reward.to_numpy()
    rows = None
    key = state.astype(np.int64) * len(actions) + action
    if not (key[1:] > key[:-1]).all():
        runs = _sorted_runs(state, action, len(states), len(actions))
        begins = run_starts(key[runs])
        rows, sorted_first = _rows_of(first, runs), offsets(np.diff(first)[runs])
        first = sorted_first[np.append(begins, len(runs))]
        state, action = state[runs[begins]], action[runs[begins]]
        successor, probability, reward = successor[rows], probability[rows], reward[rows]
    first, probability, reward = frozen(first), frozen(probability), frozen(reward)

    total, expected = np.empty(len(state)), np.empty(len(state))
    parts = in_blocks(_sums, len(state), len(reward), first, probability, reward, total, expected)
    lowest, off = min(part[0] for part in parts), max(part[1] for part in parts)
    if lowest < 0 or off == np.inf:
        raise ModelError(f"{label}: {_bad_number(columns)}")
    if off > _ROUNDING:
        wrong = np.flatnonzero(unexplained(probability, owners(first), total))
        if len(wrong):
            row = int(first[wrong[0]] if rows is None else rows[first[wrong[0]]])
            raise ModelError(
                f"{label}: the probabilities of {columns.place(row)} sum to "
                f"{total[wrong[0]]:.8g}, not 1 ({counted(len(wrong), 'such pair')}). Look for a "
                "missing or repeated row, or give more digits. A row with an empty next state "
                "ends the episode."
            )
        probability, expected = probability / total[owners(first)], expected / total
    if lowest == 0:
        possible = probability > 0
        first = offsets(possible)[first]
        successor, probability = successor[possible], probability[possible]
        reward = reward[possible]
    first_pair = offsets(np.bincount(state, minlength=len(states) + 1))
    dynamics = sealed(Dynamics(first_pair, first, successor, probability, expected))
    return Encoded(states, actions, dynamics, frozen(action), frozen(reward))


def _sorted_runs(state: Indices, action: Indices, states: int, actions: int) -> Indices:
    _, by_action = group(frozen(action), actions)
    _, by_state = group(frozen(state[by_action]), states)
    return by_action[by_state]


def _bad_number(columns: ModelColumns) -> str:
    probability, reward = columns.probability, columns.reward
    for column, wrong, rule in (
        (probability, ~probability.is_finite() | (probability < 0), "between 0 and 1"),
        (reward, ~reward.is_finite(), "finite"),
    ):
        if wrong.any():
            row = wrong.arg_true()[0]
            return (
                f"the {column.name} of {columns.place(row)} is {column[row]}, and must be {rule} "
                f"({counted(int(wrong.sum()), 'such row')})."
            )
    return f"its rewards are above the limit of {_LARGEST_REWARD:g}. Scale them down."


@compiled
def _rows_of(first: Indices, runs: Indices) -> Indices:
    rows = np.empty(first[-1], np.uint32)
    slot = 0
    for number in runs:
        for row in items_of(first, number):
            rows[slot] = row
            slot += 1
    return rows


@compiled
def _sums(
    begin: int,
    end: int,
    first: Indices,
    probability: Floats,
    reward: Floats,
    total: Floats,
    expected: Floats,
) -> tuple[float, float]:
    """Fill in each pair's Σp and Σpr. Returns the lowest p, and the largest |Σp − 1| or ∞."""
    lowest, off = 1.0, 0.0
    for pair in range(begin, end):
        mass = mean = size = 0.0
        for row in items_of(first, pair):
            lowest = min(lowest, probability[row])
            mass += probability[row]
            mean += probability[row] * reward[row]
            size += abs(probability[row] * reward[row])
        # A fair bet must be worth exactly 0, or repeating it for ever would be unbounded.
        total[pair], expected[pair] = mass, mean if abs(mean) > 1e-15 * size else 0.0
        off = max(off, abs(mass - 1)) if size <= _LARGEST_REWARD else np.inf
    return lowest, off
