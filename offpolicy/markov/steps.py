"""A batch's rows as a tabular model sees them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Ints
from offpolicy.learners.fates import FATES, WEIGHTS
from offpolicy.policy.kinds import LOGGED
from offpolicy.sums.rows import TO_NEXT, Metric, Rows

_ALL_ONES = np.empty(0)


@dataclass(frozen=True)
class Cells:
    """What a policy's model counts rows by.

    A table's cells are the pairs of its index, whose place is `codes`. For any other policy they
    are the states, which are the input of that name, and a row counts as much as its ratio ρ.
    """

    codes: int | str
    size: int
    states: int

    @property
    def are_pairs(self) -> bool:
        return isinstance(self.codes, int)


class Steps(NamedTuple):
    """Arrays for compiled loops. An empty one stands for all ones."""

    starts: Ints
    lengths: Ints
    cell: Ints
    reward: Floats
    fate: NDArray[np.int8]
    ratio: Floats
    weight: Floats
    discount: Floats
    by_ratio: bool


def steps_of(rows: Rows, policy: str, metric: Metric, cells: Cells) -> Steps:
    numbers, episodes, codes = rows.numbers, rows.episodes, cells.codes
    ratio = _ALL_ONES if policy == LOGGED else rows.ratios(policy)
    arrays: Any = (
        episodes.starts,
        episodes.lengths,
        rows.pairs[codes] if isinstance(codes, int) else numbers[codes],
        numbers[metric.column],
        numbers[FATES],
        ratio,
        numbers.get(WEIGHTS, _ALL_ONES),
        numbers.get(TO_NEXT, _ALL_ONES),
    )
    return Steps._make([*map(read_only, arrays), not cells.are_pairs])


def read_only(values: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles again for each mix of writable and read-only arrays."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view
