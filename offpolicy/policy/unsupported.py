"""A target's probability, in each row, on the actions that the logger cannot take there."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, sum_by
from offpolicy.keys import MISSING
from offpolicy.logs import Batch
from offpolicy.policy.actions import Actions
from offpolicy.policy.by_row import ByRow, Entries
from offpolicy.policy.distribution import among, is_full, probability_at
from offpolicy.policy.kinds import Target
from offpolicy.policy.lookup import Table
from offpolicy.policy.pooled import Pooled

_SUBTRACTION_ERROR = 1e-12
_MOST_ENTRIES = 1 << 21


def differs_by_row(target: Target | None, logger: Target | None) -> bool:
    """Whether the target gives every action's probability, and it or the logger does so by row."""
    return isinstance(target, ByRow) or (isinstance(target, Table) and bool(_by_row(logger)))


def unsupported(batch: Batch, target: Target, logger: Target | None) -> Floats:
    """Σₐ π(a | row) · [μ(a | row) = 0], for policies of which `differs_by_row` holds.

    A logger that is known only by its propensities is taken to be able to take, in every row,
    the actions that the log shows. The work follows the entries that the batch itself holds.
    """
    logger = logger.support if isinstance(logger, ByRow) else logger
    if isinstance(target, Table) and isinstance(logger, ByRow):
        return _of_table(batch, target, logger)
    if isinstance(target, Table) and isinstance(logger, Pooled):
        return _of_table_among(batch, target, logger)
    assert isinstance(target, ByRow)
    entries = target.entries(batch)
    if logger is None and not batch.has("available") and target.logged.holds(entries.actions).all():
        mass = np.zeros(len(batch))
    else:
        taken = entries.total(entries.numbers * _can_take(batch, logger, entries, target.logged))
        mass = 1 - target.even * len(target.explored) - taken
    if target.even:
        mass += target.even * (len(target.explored) - _explored_by(batch, logger, target))
    return np.where(mass > _SUBTRACTION_ERROR, mass, 0.0)


def _by_row(logger: Target | None) -> list[ByRow]:
    """The logger, or those of several, that are given row by row."""
    loggers = logger.loggers.values() if isinstance(logger, Pooled) else [logger]
    return [own for own in loggers if isinstance(own, ByRow)]


def _can_take(batch: Batch, logger: Target | None, entries: Entries, logged: Actions) -> Flags:
    """For each entry, whether the logger can take its action in its row."""
    if isinstance(logger, Pooled):
        each = (
            _can_take(batch, own, entries, logged) & is_possible.take(entries.rows)
            for own, is_possible in logger.possible(batch)
        )
        return reduce(np.logical_or, each)
    if logger is None or not is_full(logger):
        return among(entries, logged)
    return probability_at(batch, logger, entries) > 0


def _explored_by(batch: Batch, logger: Target | None, target: ByRow) -> Floats | int:
    """How many of the actions that the target explores the logger can take."""
    if isinstance(logger, Table):
        return _table_total(batch, logger, np.sign(logger.probabilities), target.explored)
    if isinstance(logger, Pooled):
        if any(
            isinstance(own, ByRow) and own.even and p.all() for own, p in logger.possible(batch)
        ):
            return len(target.explored)
        parts = _in_every_row(batch, target.explored.keys.to_series())
        return sum(own.total(_can_take(batch, logger, own, target.logged)) for own in parts)
    if not isinstance(logger, ByRow):
        return len(target.logged)
    if logger.even:
        return len(target.explored)
    own = logger.entries(batch)
    return own.total((own.numbers > 0) & among(own, target.explored))


def _of_table(batch: Batch, target: Table, logger: ByRow) -> Floats:
    """1 − the table's probability on what the logger can take; 0 where it follows the logger."""
    own = logger.entries(batch)
    taken, mass = own.numbers > 0, np.ones(len(batch))
    if logger.even:
        taken &= ~among(own, logger.explored)
        mass -= _table_total(batch, target, target.probabilities, logger.explored)
    mass -= own.total(probability_at(batch, target, own) * taken)
    return np.where(mass > _SUBTRACTION_ERROR, mass, 0.0)


def _of_table_among(batch: Batch, target: Table, logger: Pooled) -> Floats:
    """The same against several loggers."""
    logged, mass = _by_row(logger)[0].logged, np.ones(len(batch))
    actions = logged.typed(target.index.actions.keys.to_series()).drop_nulls()
    for own in _in_every_row(batch, actions):
        mass -= own.total(
            probability_at(batch, target, own) * _can_take(batch, logger, own, logged)
        )
    return np.where(mass > _SUBTRACTION_ERROR, mass, 0.0)


def _in_every_row(batch: Batch, actions: pl.Series) -> Iterator[Entries]:
    """An entry for each row and each of these actions, a few actions at a time."""
    size = max(1, _MOST_ENTRIES // len(batch))
    for start in range(0, len(actions), size):
        some = actions.slice(start, size)
        yield Entries.of_matrix(some, np.ones((len(batch), len(some))))


def _table_total(batch: Batch, table: Table, by_pair: Floats, actions: Actions) -> Floats:
    """For each row, the sum over its state's pairs with one of these actions."""
    index = table.index
    is_among = np.zeros(len(index.actions) + 1)
    is_among[index.actions.codes(actions.keys)] = 1.0
    is_among[MISSING] = 0.0
    totals = sum_by(index.state_of, by_pair * is_among[index.action_of], index.state_of[-1] + 1)
    return totals.take(batch.once(index.codes_of).states)
