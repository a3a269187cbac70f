"""Features that are the action or the reward under another name."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.errors import LogError
from offpolicy.features.sample import Cells
from offpolicy.features.values import as_numbers

_CELLS, _LEAST_ROWS = 20_000, 30


def refuse_copies(cells: Cells, labels: Sequence[str]) -> None:
    """The cells start with the features of these labels."""
    rows, reward = cells.rows.head(_CELLS), cells.mean[:_CELLS]
    if (count := cells.count[:_CELLS].sum()) < _LEAST_ROWS:
        return
    is_decided = not (cells.squares > 1e-20 * cells.weight * cells.mean**2).any()
    for label, column in zip(labels, rows, strict=False):
        if column.dtype.is_nested():
            continue
        is_action = "action" in rows and _are_one_to_one(column, rows["action"], count)
        if is_action or (is_decided and _are_in_line(as_numbers(column, 1)[:, 0], reward)):
            raise LogError(
                f"Feature {label!r} tells the {'action' if is_action else 'reward'} of every row. "
                "A feature must be known before the action is chosen: leave it out."
            )


def _are_one_to_one(column: pl.Series, action: pl.Series, rows: float) -> bool:
    actions = action.n_unique()
    if not 1 < actions <= rows / _LEAST_ROWS or column.n_unique() != actions:
        return False
    return pl.DataFrame([column, action]).n_unique() == actions


def _are_in_line(numbers: Floats, reward: Floats) -> bool:
    if np.isnan(numbers).any() or not (np.ptp(numbers) and np.ptp(reward)):
        return False
    return bool(abs(np.corrcoef(numbers, reward)[0, 1]) > 1 - 1e-9)
