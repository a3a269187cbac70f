"""A target's probability, in each row, on the actions that the logger cannot take there."""

import numpy as np

from offpolicy.arrays import Flags, Floats, sum_by
from offpolicy.keys import MISSING
from offpolicy.logs import Batch
from offpolicy.policy.actions import Actions
from offpolicy.policy.by_row import ByRow, Entries
from offpolicy.policy.kinds import Target
from offpolicy.policy.lookup import Table

_SUBTRACTION_ERROR = 1e-12


def differs_by_row(target: Target | None, logger: Target | None) -> bool:
    """Whether the target gives every action's probability, and it or the logger does so by row."""
    return isinstance(target, ByRow) or (isinstance(target, Table) and isinstance(logger, ByRow))


def unsupported(batch: Batch, target: Target, logger: Target | None) -> Floats:
    """Σₐ π(a | row) · [μ(a | row) = 0], for policies of which `differs_by_row` holds.

    A logger that is known only by its propensities is taken to be able to take, in every row,
    the actions that the log shows. The work follows the entries that the batch itself holds.
    """
    if isinstance(target, Table) and isinstance(logger, ByRow):
        return _of_table(batch, target, logger)
    assert isinstance(target, ByRow)
    entries = target.entries(batch)
    mass = entries.total(entries.numbers * ~_can_take(batch, logger, entries, target.logged))
    if target.even:
        mass += target.even * (len(target.explored) - _explored_by(batch, logger, target))
    return mass


def _can_take(batch: Batch, logger: Target | None, entries: Entries, logged: Actions) -> Flags:
    """For each entry, whether the logger can take its action in its row."""
    if isinstance(logger, Table):
        return _table_at(batch, logger, entries) > 0
    if not isinstance(logger, ByRow):
        return _among(entries, logged)
    own = logger.entries(batch)
    listed = own.at(entries.rows, own.codes_of(entries.actions).take(entries.codes)) > 0
    return listed | _among(entries, logger.explored) if logger.even else listed


def _explored_by(batch: Batch, logger: Target | None, target: ByRow) -> Floats | int:
    """How many of the actions that the target explores the logger can take."""
    if isinstance(logger, Table):
        return _table_total(batch, logger, np.sign(logger.probabilities), target.explored)
    if not isinstance(logger, ByRow):
        return len(target.logged)
    if logger.even:
        return len(target.explored)
    own = logger.entries(batch)
    return own.total((own.numbers > 0) & _among(own, target.explored))


def _of_table(batch: Batch, target: Table, logger: ByRow) -> Floats:
    """1 − the table's probability on what the logger can take; 0 where it follows the logger."""
    own = logger.entries(batch)
    taken, mass = own.numbers > 0, np.ones(len(batch))
    if logger.even:
        taken &= ~_among(own, logger.explored)
        mass -= _table_total(batch, target, target.probabilities, logger.explored)
    mass -= own.total(_table_at(batch, target, own) * taken)
    return np.where(mass > _SUBTRACTION_ERROR, mass, 0.0)


def _among(entries: Entries, actions: Actions) -> Flags:
    return actions.holds(entries.actions).take(entries.codes)


def _table_at(batch: Batch, table: Table, entries: Entries) -> Floats:
    """The table's probability of each entry's action, in the state of its row."""
    index = table.index
    states = batch.once(index.codes_of).states.take(entries.rows)
    actions = index.actions.codes(entries.actions.to_frame()).take(entries.codes)
    return table.probabilities.take(index.pairs_of(states, actions))


def _table_total(batch: Batch, table: Table, by_pair: Floats, actions: Actions) -> Floats:
    """For each row, the sum over its state's pairs with one of these actions."""
    index = table.index
    is_among = np.zeros(len(index.actions) + 1)
    is_among[index.actions.codes(actions.keys)] = 1.0
    is_among[MISSING] = 0.0
    totals = sum_by(index.state_of, by_pair * is_among[index.action_of], index.state_of[-1] + 1)
    return totals.take(batch.once(index.codes_of).states)
