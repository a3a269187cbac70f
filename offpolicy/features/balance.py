"""Features that go with the action more than the propensities allow.

Among any rows that are chosen by what was known before the action, 1{A = a} / μ has a mean of at
most 1. A feature that the action has influenced breaks that, in some range or label.
"""

import numpy as np
from scipy.special import ndtri

from offpolicy.arrays import Floats, Ints, divide, sum_by
from offpolicy.features.encoding import ActionCodes, Encoding
from offpolicy.features.sample import CONTEXT, UNIT, Cells

_MOST_NUMBERS, _LEAST_CELLS = 1 << 23, 10_000


def unbalanced_feature(
    cells: Cells, features: int, slack: float, false_alarms: float
) -> int | None:
    """The place of the feature that breaks it most plainly, if any does.

    The cells start with so many features, and their outcome is 1 / μ.
    """
    encoding = Encoding.of(cells.rows[:, :features])
    cells = cells.lowest(max(_LEAST_CELLS, _MOST_NUMBERS // max(1, len(encoding.sizes))))
    actions, bins = (
        ActionCodes.of(cells.rows["action"]),
        encoding.encoded(cells.rows[:, :features]).bins,
    )
    # All actions that share the last code together count as none.
    action = actions.codes(cells.rows["action"])
    weight, inverse = cells.weight, cells.mean * (action < actions.size - 1)
    each = weight / cells.count
    amounts = (
        weight,
        weight * inverse,
        each * weight,
        each * weight * inverse,
        each * (cells.squares + weight * inverse**2),
    )
    unordered, most, worst, tests = set(encoding.unordered), 1 + slack, [], 0
    for place, size in enumerate(encoding.sizes.tolist()):
        cell = bins[:, place].astype(np.int64) * actions.size + action
        sums = np.array([sum_by(cell, x, size * actions.size).reshape(size, -1) for x in amounts])
        s, su, ss, ssu, ssuu = sums if place in unordered else _ranges(sums)
        variance = ssuu - 2 * most * ssu + most**2 * ss.sum(axis=1, keepdims=True)
        z = divide(su - most * s.sum(axis=1, keepdims=True), np.sqrt(np.maximum(variance, 0)))
        worst.append(z.max())
        tests += int(np.count_nonzero(su))
    owners: Ints = np.repeat(np.arange(features), [len(own.sizes) for own in encoding.columns])
    limit = -ndtri(false_alarms / max(1, tests)) * np.sqrt(_design_effect(cells))
    return int(owners[np.argmax(worst)]) if max(worst, default=0) > limit else None


def _ranges(sums: Floats) -> Floats:
    """From sums by bin: those of the missing values, and of all below and above each edge."""
    below, above = (own.cumsum(axis=1) for own in (sums[:, 1:], sums[:, :0:-1]))
    return np.concatenate([sums[:, :1], below, above], axis=1)


def _design_effect(cells: Cells) -> float:
    """At worst, a unit's rows all got one decision. Rows that only share features are no unit."""
    unit = cells.rows[UNIT].to_numpy()
    is_tied = unit != cells.rows[CONTEXT].to_numpy()
    _, group = np.unique(unit[is_tied], return_inverse=True)
    sizes = np.bincount(group, cells.count[is_tied])
    return float((sizes @ sizes + cells.count[~is_tied].sum()) / cells.count.sum())
