"""What needs a policy's probability of every action: of given ones, and a mean over all."""

import numpy as np

from offpolicy.arrays import Flags, Floats
from offpolicy.features.encoding import ActionCodes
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
