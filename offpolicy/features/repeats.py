"""What the other rows with the same features show, which no model of a row's fold has seen.

Such rows share a fold. If features take few values, the other folds say little about them, so a
prediction is drawn toward their own frequencies or means. The row itself is left out of those.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from offpolicy.arrays import Floats, Hashes, Ints, sum_by
from offpolicy.features.sample import CONTEXT, UNIT, Cells
from offpolicy.keys import IntIndex

_MOST_CELLS = 1 << 22
_NO_PULL = 1e12


@dataclass(frozen=True)
class Repeats:
    """By context that several rows share, and by action: Σs, Σsr, and Σs(r − their mean)².

    `example` is the position of one of each context's cells. s is a sample weight over `per_row`,
    the usual one: a row that stands for a thousand is still the evidence of one.
    """

    contexts: Ints
    example: Ints
    per_row: float
    weight: Floats
    total: Floats
    squares: Floats

    @classmethod
    def of(cls, cells: Cells, action: Ints, actions: int, is_whole: bool) -> Self:
        context = cells.rows[CONTEXT].to_numpy()
        is_alone = context == cells.rows[UNIT].to_numpy()
        # The sample may end among the cells of its last context.
        alone = np.flatnonzero(is_alone & (is_whole | (context != context[-1])))
        distinct, first, group = np.unique(context[alone], return_index=True, return_inverse=True)
        counts = sum_by(group, cells.count[alone], len(distinct))
        kept = np.argsort(-counts, kind="stable")[: min((counts > 1).sum(), _MOST_CELLS // actions)]
        place = np.full(len(distinct), len(kept))
        place[kept] = np.arange(len(kept))
        cell, size = place[group] * actions + action[alone], (len(kept) + 1) * actions
        amounts = cells.weight, cells.weight * cells.mean, cells.squares
        per_row = float(np.average(cells.weight / cells.count, weights=cells.weight))
        tables = (sum_by(cell, x[alone] / per_row, size).reshape(-1, actions)[:-1] for x in amounts)
        return cls(distinct[kept].view(np.int64), alone[first[kept]], per_row, *tables)

    def others(self, units: Hashes, action: Ints, weight: Floats) -> tuple[Ints, Ints, Floats]:
        """The rows whose context repeats, its place, and by action the weight of its other rows."""
        places = self._index.positions(units.view(np.int64)) if len(self.contexts) else action[:0]
        rows = np.flatnonzero(places >= 0)
        others = self.weight[places[rows]]
        others[np.arange(len(rows)), action[rows]] -= weight[rows] / self.per_row
        return rows, places[rows], np.maximum(others, 0)

    @cached_property
    def _index(self) -> IntIndex:
        return IntIndex(self.contexts)


def shared_variance(sums: Floats, squares: Floats, sizes: Floats) -> float:
    """The covariance of two residuals of one group, from each group's Σe, Σe² and size."""
    several = sizes > 1
    products = (sums[several] ** 2 - squares[several]) / sizes[several]
    return float(products.sum() / max((sizes[several] - 1).sum(), 1.0))


def prior_weight(variance: float, shared: float) -> float:
    """How many rows the model counts as, beside a group's own: what varies within, over between."""
    return float(np.clip((variance - shared) / shared, 1, _NO_PULL)) if shared > 0 else _NO_PULL
