"""What needs a policy's probability of every action: of given ones, and a mean over all."""

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints, sum_by
from offpolicy.features.encoding import ActionCodes
from offpolicy.keys import KeyIndex
from offpolicy.logs import Batch
from offpolicy.policy.actions import Actions
from offpolicy.policy.by_row import ByRow, Entries
from offpolicy.policy.kinds import Target
from offpolicy.policy.lookup import Table


def is_full(target: Target | None) -> bool:
    """Whether it gives the probability of every action, and not only of the logged one."""
    return isinstance(target, ByRow | Table)


def probability_at(batch: Batch, target: Target, entries: Entries) -> Floats:
    """A full policy's probability of each entry's action, in its row."""
    if isinstance(target, Table):
        return _table_at(batch, target, entries)
    assert isinstance(target, ByRow)
    own = target.entries(batch)
    listed = own.at(entries.rows, own.codes_of(entries.actions).take(entries.codes))
    return listed + target.even * among(entries, target.explored) if target.even else listed


def among(entries: Entries, actions: Actions) -> Flags:
    return actions.holds(entries.actions).take(entries.codes)


def expected(batch: Batch, target: Target, values: Floats, actions: ActionCodes) -> Floats:
    """Σₐ π(a | row) · values[row, a's code] of a full policy; NaN where it follows the logger."""
    if isinstance(target, Table):
        return np.einsum("ra,ra->r", _table_rows(batch, target, actions), values)  # type: ignore[no-any-return]
    assert isinstance(target, ByRow)
    entries = target.entries(batch)
    codes = actions.codes(entries.actions)
    if entries.matrix is not None:
        mean: Floats = np.einsum("ra,ra->r", entries.matrix, values.take(codes, axis=1))
    else:
        mean = entries.total(entries.numbers * values[entries.rows, codes.take(entries.codes)])
    if target.even:
        explored = actions.codes(target.explored.keys.to_series())
        mean += target.even * (values @ np.bincount(explored, minlength=actions.size))
    return mean


def totals_by_action(
    batch: Batch, target: Target, group: Ints, groups: int, weight: Floats, most: int
) -> tuple[pl.Series, Floats] | None:
    """A full policy's actions, and Σ weight · π by group and action; None for over `most` actions.

    Rows in which it follows the logger add nothing.
    """
    if isinstance(target, Table):
        actions = target.index.actions.keys.to_series()
        is_few = len(actions) <= most
        return (actions, _table_totals(batch, target, group, groups, weight)) if is_few else None
    assert isinstance(target, ByRow)
    entries, explored = target.entries(batch), target.explored.keys.to_series()
    known = KeyIndex.of(pl.concat([entries.actions, *[explored] * bool(target.even)]).to_frame())
    if len(known) > most:
        return None
    actions, place = known.keys.to_series(), known.codes(entries.actions.to_frame())
    cell = group.take(entries.rows) * len(known) + place.take(entries.codes)
    listed = sum_by(cell, entries.each(weight) * np.fmax(entries.numbers, 0), groups * len(known))
    even = np.outer(sum_by(group, weight, groups), target.even * target.explored.holds(actions))
    return actions, listed.reshape(groups, -1) + even


def _table_totals(batch: Batch, table: Table, group: Ints, groups: int, weight: Floats) -> Floats:
    index = table.index
    cell = pl.DataFrame({"cell": batch.once(index.codes_of).states * groups + group})
    cells = KeyIndex.of(cell)
    weight = sum_by(cells.codes(cell), weight, len(cells))
    states, group = np.divmod(cells.keys["cell"].to_numpy(), groups)
    pairs = (index.pairs_of(states, np.full_like(states, a)) for a in range(len(index.actions)))
    chances = (np.fmax(table.probabilities.take(each), 0) for each in pairs)
    return np.column_stack([sum_by(group, weight * each, groups) for each in chances])


def _table_rows(batch: Batch, table: Table, actions: ActionCodes) -> Floats:
    from scipy.sparse import csr_array

    index = table.index
    codes = np.append(actions.codes(index.actions.keys.to_series()), actions.size - 1)
    cells = index.state_of, codes[index.action_of]
    by_state = csr_array((table.probabilities, cells), (index.state_of[-1] + 1, actions.size))
    rows: Floats = by_state[index.state_of.take(batch.once(index.codes_of).pairs)].toarray()
    return rows


def _table_at(batch: Batch, table: Table, entries: Entries) -> Floats:
    """The table's probability of each entry's action, in the state of its row."""
    index = table.index
    states = batch.once(index.codes_of).states.take(entries.rows)
    actions = index.actions.codes(entries.actions.to_frame()).take(entries.codes)
    return table.probabilities.take(index.pairs_of(states, actions))
