"""The loops over rows that encoding and trees need. Importing this module loads Numba."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Ints
from offpolicy.compiled import compiled, vectorised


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


@vectorised
def add_trees(
    bins: NDArray[np.uint8],
    used: Ints,
    offsets: Ints,
    by_bin: NDArray[np.uint32],
    by_action: NDArray[np.uint32],
    spans: Ints,
    leaves: NDArray[Any],
    scores: Floats,
) -> None:
    """Adds to each row's score of each action the leaves that they reach; see `Trees`."""
    trees, width = leaves.shape
    values, alive = leaves.ravel(), np.empty(trees, np.uint32)
    for row in range(len(bins)):
        alive[:] = 0xFFFFFFFF
        for feature in range(len(used)):
            allowed = by_bin[offsets[feature] + bins[row, used[feature]]]
            for tree in range(trees):
                alive[tree] &= allowed[tree]
        for action in range(len(spans)):
            total, allowed = np.float32(0), by_action[action]
            for tree in range(np.uint64(spans[action, 0]), np.uint64(spans[action, 1])):
                leaf = trailing_zeros(np.uint32(alive[tree] & allowed[tree] | 1 << 31))
                total += values[tree * np.uint64(width) + np.uint64(leaf)]
            scores[row, action] += total
