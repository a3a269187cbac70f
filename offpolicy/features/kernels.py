"""The loops over rows that encoding and trees need. Importing this module loads Numba."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Ints
from offpolicy.compiled import compiled


@compiled
def binned(numbers: Floats, edges: Floats) -> NDArray[np.uint8]:
    """1 + how many of its column's 63 edges lie below each number, and 0 for NaN."""
    bins = np.empty(numbers.shape, np.uint8)
    for row in range(numbers.shape[0]):
        for column in range(numbers.shape[1]):
            number, below = numbers[row, column], 0
            for step in (32, 16, 8, 4, 2, 1):
                below += step * (edges[column, below + step - 1] < number)
            bins[row, column] = (below + 1) * (number == number)
    return bins


@compiled
def add_trees(
    bins: NDArray[np.uint8],
    used: Ints,
    offsets: Ints,
    by_bin: NDArray[np.uint32],
    by_action: NDArray[np.uint32],
    roots: NDArray[np.uint32],
    leaves: NDArray[np.float32],
    scores: Floats,
) -> None:
    """Adds each leaf that a row's features allow to the actions that allow it; see `Trees`."""
    trees, actions = by_action.shape
    alive, totals = np.empty(trees, np.uint32), np.empty(actions, np.float32)
    for row in range(len(bins)):
        for tree in range(trees):
            alive[tree] = roots[tree]
        for feature in range(len(used)):
            allowed = by_bin[offsets[feature] + bins[row, used[feature]]]
            for tree in range(trees):
                alive[tree] &= allowed[tree]
        totals[:] = 0
        for tree in range(trees):
            left = alive[tree]
            while left:
                value, bit = leaves[tree, trailing_zeros(left)], np.uint32(left & -left)
                left = np.uint32(left ^ bit)
                for action in range(actions):
                    is_allowed = np.uint32(by_action[tree, action] & bit)
                    totals[action] += value if is_allowed else np.float32(0)
        for action in range(scores.shape[1]):
            scores[row, action] += totals[action]
