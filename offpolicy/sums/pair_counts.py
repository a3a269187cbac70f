"""How often each state-action pair was logged, and with which propensities."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from offpolicy.arrays import Floats, Ints, sum_by
from offpolicy.policy.kinds import LOGGED
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import pooled_statistic


@dataclass(frozen=True)
class PairCounts:
    """Rows wait as they are until they outnumber the pairs, so that a large table costs no more.

    Attributes:
        size: The number of pairs.
        table: By pair: the visits, the highest propensity, and minus the lowest.
        waiting: Pairs, each with its propensity if those are wanted.
    """

    size: int
    table: Floats | None
    waiting: tuple[tuple[Ints, Floats | None], ...]

    def merge(self, other: Self) -> Self:
        table = _merged(self.table, other.table)
        return replace(self, table=table, waiting=self.waiting + other.waiting).tidied()

    @cached_property
    def counted(self) -> Floats:
        """The table, with all rows in it."""
        table = self.table
        if self.waiting:
            pairs = _joined([pairs for pairs, _ in self.waiting])
            propensities = [values for _, values in self.waiting if values is not None]
            table = _merged(table, _table(self.size, pairs, propensities))
        assert table is not None
        return table

    def tidied(self) -> Self:
        if sum(len(pairs) for pairs, _ in self.waiting) < self.size:
            return self
        return replace(self, table=self.counted, waiting=())


@pooled_statistic
def pair_counts(rows: Rows, place: int) -> PairCounts:
    """For the index at that place. Propensities are left out if the logger's table has them."""
    return rows.shared(("pair counts", place), lambda: _counts(rows, place))


def propensities_by_pair(rows: Rows) -> tuple[Floats, Floats] | None:
    """The visits and the propensity of each pair of the first index, if each has only one.

    None also if a row has no pair of its own: the pair that stands in for it mixes actions.
    """
    if not rows.pairs or (table := pair_counts(0).of(rows).table) is None:
        return None
    visits, highest, negated = table
    is_listed = rows.source.weighting.indexes[0].action_of >= 0
    is_one = (visits == 0) | (is_listed & (highest > 0) & (highest == -negated))
    return (visits, np.where(visits > 0, highest, 1.0)) if is_one.all() else None


def _counts(rows: Rows, place: int) -> PairCounts:
    weighting = rows.source.weighting
    are_known = LOGGED in weighting.tables and weighting.place_of(LOGGED) == place
    waiting = rows.pairs[place], None if are_known else rows.source.propensity
    return PairCounts(len(weighting.indexes[place]), None, (waiting,)).tidied()


def _table(size: int, pairs: Ints, propensities: list[Floats]) -> Floats:
    table = np.full((3, size), -np.inf)
    table[0] = sum_by(pairs, None, size)
    if propensities:
        propensity, (visits, highest, lowest) = _joined(propensities), table
        # Any one of a pair's values is its whole range, unless others differ from it.
        highest[pairs] = propensity
        np.negative(highest, out=lowest, where=visits > 0)
        others = np.flatnonzero(highest.take(pairs) != propensity)
        np.maximum.at(highest, pairs[others], propensity[others])
        np.maximum.at(lowest, pairs[others], -propensity[others])
    return table


def _merged(one: Floats | None, other: Floats | None) -> Floats | None:
    if one is None or other is None:
        return other if one is None else one
    table = np.maximum(one, other)
    np.add(one[0], other[0], out=table[0])
    return table


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
