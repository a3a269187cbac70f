"""How often each state and action led to each next state: the counts behind every fitted model."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Ints, divide, sum_by
from offpolicy.compiled import compiled
from offpolicy.tabular.experience.replay_buffer import ReplayBuffer
from offpolicy.tabular.experience.steps import UNKNOWN, Steps


class Transitions(NamedTuple):
    """The steps' summed `weight` and weighted reward, in order of `pair` and of what came `after`.

    That is a state, ENDED or UNKNOWN.
    """

    pair: Ints
    after: Ints
    weight: Floats
    earned: Floats


class _Runs(NamedTuple):
    """Each pair's run of entries starts at `first`. A column is what came after, less UNKNOWN."""

    first: Ints
    column: NDArray[np.uint32]
    sums: Floats

    @classmethod
    def of_sizes(cls, sizes: Ints) -> "_Runs":
        first = np.append(0, sizes.cumsum())
        return cls(first, np.empty(first[-1], np.uint32), np.empty((first[-1], 2)))


def count_transitions(buffer: ReplayBuffer, *, by_propensity: bool = False) -> Transitions:
    """Steps count by their sample weight, which `by_propensity` divides by their `factor`.

    A step cut off before an unlogged state goes on as its pair's others do, if any goes on.
    Dropping it instead would make endings, which are never cut, look more likely than they are.
    """
    state, pairs = buffer.pair_state, len(buffer.visits)
    cells, waiting = _Runs.of_sizes(np.zeros(pairs, np.int64)), list[Steps]()
    for number, steps in enumerate(buffer, 1):
        waiting.append(steps)
        # Steps wait until they outnumber the cells, which keeps the work linear.
        is_due = sum(len(each.code) for each in waiting) >= pairs + 2 * len(cells.column)
        if is_due or number == len(buffer):
            cells = _joined(cells, waiting, state, by_propensity)
            size = _add_up(cells, len(buffer.first_pair) - UNKNOWN, number == len(buffer))
            cells, waiting = _Runs(cells.first, cells.column[:size], cells.sums[:size]), []
    pair = np.repeat(np.arange(pairs), np.diff(cells.first))
    after, sums = np.add(cells.column, UNKNOWN, dtype=np.int64), cells.sums
    if (is_cut := after == UNKNOWN).any():
        going, cut = sums[:, 0] * (after >= 0), np.zeros((pairs, 2))
        cut[pair[is_cut]], onward = sums[is_cut], sum_by(pair, going, pairs)[pair]
        sums, kept = sums + divide(going, onward)[:, None] * cut[pair], ~is_cut | (onward == 0)
        pair, after, sums = pair[kept], after[kept], sums[kept]
    return Transitions(pair, after, sums[:, 0], sums[:, 1])


def _joined(cells: _Runs, parts: list[Steps], state: Ints, by_propensity: bool) -> _Runs:
    """The cells and an entry for each step, by a counting sort on the pair."""
    sizes = np.diff(cells.first)
    for steps in parts:
        np.add.at(sizes, steps.code, 1)
    both = _Runs.of_sizes(sizes)
    free = both.first[:-1].copy()
    _place_cells(cells, both, free)
    for steps in parts:
        _place_steps(steps, state, by_propensity, both, free)
    return both


@compiled
def _place_cells(cells: _Runs, runs: _Runs, free: Ints) -> None:
    for pair in range(len(free)):
        for cell in range(cells.first[pair], cells.first[pair + 1]):
            slot = free[pair]
            runs.column[slot], free[pair] = cells.column[cell], slot + 1
            runs.sums[slot, 0], runs.sums[slot, 1] = cells.sums[cell, 0], cells.sums[cell, 1]


@compiled
def _place_steps(steps: Steps, state: Ints, by_propensity: bool, runs: _Runs, free: Ints) -> None:
    code, reward, propensity, bounds, tail, sample_weight = steps
    _, column, sums = runs
    for episode in range(len(tail)):
        stop, kept = bounds[episode + 1], sample_weight[episode] if len(sample_weight) else 1.0
        for t in range(bounds[episode], stop):
            slot, weight = free[code[t]], kept / propensity[t] if by_propensity else kept
            free[code[t]] = slot + 1
            column[slot] = (state[code[t + 1]] if t + 1 < stop else tail[episode]) - UNKNOWN
            sums[slot, 0], sums[slot, 1] = weight, weight * reward[t]


@compiled
def _add_up(runs: _Runs, width: int, in_order: bool) -> int:
    """Joins, in place, a run's entries with one column (Gustavson, 1978). Returns their number."""
    first, column, sums = runs
    totals, owner, size = np.zeros((width, 2)), np.full(width, -1), 0
    for pair in range(len(first) - 1):
        begin, first[pair] = first[pair], size
        for entry in range(begin, first[pair + 1]):
            own = column[entry]
            totals[own, 0] += sums[entry, 0]
            totals[own, 1] += sums[entry, 1]
            column[size] = own
            size += owner[own] != pair
            owner[own] = pair
        if in_order:
            _sort(column[first[pair] : size], owner, pair)
        for cell in range(first[pair], size):
            own = column[cell]
            sums[cell, 0], sums[cell, 1] = totals[own, 0], totals[own, 1]
            totals[own, 0] = totals[own, 1] = 0.0
    first[-1] = size
    return size


@compiled
def _sort(columns: NDArray[np.uint32], owner: Ints, pair: int) -> None:
    """By insertion if they are few, and else by looking through all that the pair may own."""
    if len(columns) ** 2 > 4 * len(owner):
        found = 0
        for column in range(len(owner)):
            if found < len(columns):
                columns[found] = column
                found += owner[column] == pair
        return
    for known in range(1, len(columns)):
        column, place = columns[known], known
        while place and columns[place - 1] > column:
            columns[place] = columns[place - 1]
            place -= 1
        columns[place] = column
