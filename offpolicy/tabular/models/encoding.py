"""From the columns of a model table to checked arrays."""

from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints, run_starts
from offpolicy.errors import ModelError, counted
from offpolicy.keys import MISSING, KeyIndex
from offpolicy.logs.batch import key_starts
from offpolicy.policy.sums import unexplained
from offpolicy.tabular.compiled import compiled, in_blocks
from offpolicy.tabular.models.columns import Columns
from offpolicy.tabular.models.dynamics import Dynamics, Indices, frozen, group, offsets, owners, run

_ROUNDING = 1e-13
_SLICE = 1 << 16


class Encoded(NamedTuple):
    """A model's arrays and the labels of their codes.

    Attributes:
        pair_action: The code of each pair's action.
        outcome_reward: The reward of each outcome.
    """

    states: KeyIndex
    actions: KeyIndex
    dynamics: Dynamics
    pair_action: Indices
    outcome_reward: Floats


def encode(columns: Columns, label: str) -> Encoded:
    """The arrays of a table whose rows come in any order. States and actions are sorted."""
    # Tables mostly keep a pair's rows together, so labels are looked up once for each run.
    heads = key_starts(columns.state.with_columns(columns.action))
    head_states, head_actions = columns.state[heads], columns.action.gather(heads).to_frame()
    states, successor = _index_states(head_states, columns.successor)
    actions = KeyIndex.of(head_actions)
    state, action = states.codes(head_states), actions.codes(head_actions)
    first = np.append(heads, len(successor)).astype(np.uint32)
    probability, reward = columns.probability.to_numpy(), columns.reward.to_numpy()
    rows = None
    key = state * len(actions) + action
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
        successor, probability, reward = (
            part[possible] for part in (successor, probability, reward)
        )
    first_pair = offsets(np.bincount(state, minlength=len(states) + 1))
    dynamics = Dynamics(first_pair, *map(frozen, (first, successor, probability, expected)))
    return Encoded(states, actions, dynamics, frozen(action.astype(np.uint32)), frozen(reward))


def _index_states(acting: pl.DataFrame, successors: pl.DataFrame) -> tuple[KeyIndex, Indices]:
    """The index of all states, the terminal ones included, and the code of each successor."""
    states = KeyIndex.of(acting)
    codes = _successor_codes(states, successors)
    if codes.max() == len(states):
        terminal = successors.filter(pl.Series(codes == len(states))).drop_nulls()
        if terminal.height:
            states = KeyIndex.of(pl.concat([states.keys, terminal]))
            codes = _successor_codes(states, successors)
    return states, codes


def _successor_codes(states: KeyIndex, successors: pl.DataFrame) -> Indices:
    """Codes, with the unlabelled end for what is unknown. Slices stay in the processor's cache."""
    codes = np.empty(successors.height, np.uint32)
    for begin in range(0, len(codes), _SLICE):
        found = states.codes(successors.slice(begin, _SLICE))
        codes[begin : begin + _SLICE] = np.where(found == MISSING, len(states), found)
    return codes


def _sorted_runs(state: Ints, action: Ints, states: int, actions: int) -> Indices:
    _, by_action = group(frozen(action.astype(np.uint32)), actions)
    _, by_state = group(frozen(state.astype(np.uint32)[by_action]), states)
    return by_action[by_state]


def _bad_number(columns: Columns) -> str:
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
    return "its rewards are too large to add up. Scale them down."


@compiled
def _rows_of(first: Indices, runs: Indices) -> Indices:
    rows = np.empty(first[-1], np.uint32)
    slot = 0
    for number in runs:
        for row in run(first, number):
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
        mass = mean = 0.0
        for row in run(first, pair):
            lowest = min(lowest, probability[row])
            mass += probability[row]
            mean += probability[row] * reward[row]
        total[pair], expected[pair] = mass, mean
        off = max(off, abs(mass - 1)) if np.isfinite(mean) else np.inf
    return lowest, off
