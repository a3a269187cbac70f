"""Which actions hold the probability that a state's logged actions leave over."""

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints, max_by, run_starts, sum_by
from offpolicy.keys import MISSING, KeyIndex, recast
from offpolicy.policy import PROBABILITY
from offpolicy.policy.lookup import Table
from offpolicy.policy.rounding import NOISE

_MOST_ROWS = 1 << 22


def untried_rows(
    pairs: pl.DataFrame, state: Ints, propensity: Floats, untried: Floats, table: Table | None
) -> tuple[pl.DataFrame, Ints]:
    """The logger's rows for pairs that were never tried, and their states, where it can be told.

    Its `table` tells. So does a log whose other actions make up the shortfall exactly if each has
    the least propensity, as under a uniform or an ε-greedy logger.
    """
    logged = pairs[:, -1]
    actions = recast(table.index.actions.keys[:, 0], logged.dtype) if table else logged
    actions = actions.drop_nulls().unique(maintain_order=True).alias(logged.name)
    states = np.flatnonzero(untried)
    states = states[: len(states) * (len(states) * len(actions) <= _MOST_ROWS)]
    owner = np.repeat(states, len(actions))
    rows = pairs[run_starts(state)[owner]]
    if rows.is_empty():
        return rows.with_columns(pl.Series(PROBABILITY, dtype=pl.Float64)), owner
    rows = rows.with_columns(actions.gather(np.tile(np.arange(len(actions)), len(states))))
    if table:
        chance = table.probabilities.take(table.index.codes(rows).pairs)
    else:
        least = -max_by(state, -propensity, len(untried))
        fits = np.abs(least * (len(actions) - np.bincount(state)) - untried) <= NOISE
        chance = np.where(fits, least, propensity[propensity > 0].min())[owner]
    chance = chance * (KeyIndex(pairs).codes(rows) == MISSING)
    is_explained = np.abs(sum_by(owner, chance, len(untried)) - untried) <= NOISE
    kept = np.flatnonzero((chance > 0) & is_explained[owner])
    return rows[kept].with_columns(pl.Series(PROBABILITY, chance[kept])), owner[kept]
