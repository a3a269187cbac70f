"""Names for the NumPy array types, and the array helpers that several layers need."""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Hashes: TypeAlias = NDArray[np.uint64]


def run_starts(values: NDArray[Any]) -> Ints:
    """The positions at which a run of equal values begins."""
    changed = np.ones(len(values), dtype=bool)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return np.flatnonzero(changed)


def sum_by(codes: Ints, values: Floats | None, size: int) -> Floats:
    """The sum of `values` (or the count of rows) for each code in range(size)."""
    if size == 1:
        return np.array([len(codes) if values is None else values.sum()], dtype=np.float64)
    if values is None or values.dtype != np.float64:
        return np.bincount(codes, values, size).astype(np.float64, copy=False)
    # This spares the pass in which `bincount` looks for the largest code.
    sums = np.zeros(size)
    np.add.at(sums, codes, values)
    return sums


def max_by(codes: Ints, values: Floats, size: int, fill: float = -np.inf) -> Floats:
    """The largest of `fill` and the `values` for each code in range(size)."""
    if size == 1:
        return np.array([values.max(initial=fill)])
    largest = np.full(size, fill)
    np.maximum.at(largest, codes, values)
    return largest


def range_by(codes: Ints, values: Floats, size: int) -> tuple[Floats, Floats]:
    """Minus the least of the `values` for each code, and the largest; −∞ where there are none."""
    least = np.full(size, np.inf)
    if size == 1:
        least[0] = values.min(initial=np.inf)
    else:
        np.minimum.at(least, codes, values)
    return -least, max_by(codes, values, size)


def products_by(codes: Ints, factors: Sequence[NDArray[Any]], size: int) -> Floats:
    """`sum_by` of the factors' product, which is not built if all rows have one code."""
    if size > 1:
        return sum_by(codes, reduce(mul, factors), size)
    if len(factors) == 1 and factors[0].dtype == bool:
        return np.array([np.count_nonzero(factors[0])], dtype=np.float64)
    return np.array([np.einsum(",".join("i" * len(factors)) + "->", *factors)])


def divide(numerator: Floats | float, denominator: Floats | float, fill: float = 0.0) -> Floats:
    """numerator / denominator, and `fill` where the denominator is 0."""
    quotient = np.full(np.broadcast(numerator, denominator).shape, fill, dtype=np.float64)
    np.divide(numerator, denominator, out=quotient, where=np.not_equal(denominator, 0))
    return quotient
