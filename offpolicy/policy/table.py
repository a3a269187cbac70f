"""A checked policy table."""

from collections.abc import Sequence
from typing import TypeAlias

import polars as pl

from offpolicy.files.names import find_column
from offpolicy.files.tables import TableSource, label_of, read_table
from offpolicy.policy.columns import PROBABILITY, TRAINED_ON, amount_columns, in_long_form
from offpolicy.policy.rules import checked
from offpolicy.result import table_text


class Policy:
    """The probability of each action in each state.

    Args:
        source: A path or a frame with state columns, an action column and `probability`.
            Without `probability` each state has one row, and the policy is deterministic.
            Without an action column, the table has one column for each action.
        state: The state columns to look for. If the table lacks one of them, the policy
            ignores it. By default every other column is part of the state.
        action: The action column. A column called `action` stands in for it.

    Attributes:
        table: The state columns, the action column and `probability`, which sums to 1 in each
            state. Columns carry the names that were asked for.
        state: The state columns that the table has.
        action: The action column.
        is_wide: Whether the actions came from headers.
        label: The policy's name in messages: its path, if it has one.
        trained_on: A fingerprint of the log that `learn` made the policy from, if it did.
    """

    def __init__(
        self,
        source: "PolicySource",
        state: str | Sequence[str] | None = None,
        action: str = "action",
    ) -> None:
        state = [state] if isinstance(state, str) else state
        self.label: str = label_of(source, "The policy")
        self.trained_on: str | None = None
        if isinstance(source, Policy):
            self.label, self.trained_on = source.label, source.trained_on
            raw = source.table.rename({source.action: action})
        else:
            expected = [*(state or ()), "state", action, "action", PROBABILITY]
            raw = read_table(source, expected, lambda names: amount_columns(names, state, action))
        if record := find_column(TRAINED_ON, raw.columns):
            self.trained_on = next(iter(raw[record].drop_nulls().head(1).cast(pl.String)), None)
            raw = raw.drop(record)
        self.action: str = action
        self.is_wide: bool = not any(find_column(name, raw.columns) for name in (action, "action"))
        self.is_wide |= isinstance(source, Policy) and source.is_wide
        self.table: pl.DataFrame = checked(in_long_form(raw, state, action, self.label), self.label)
        self.state: tuple[str, ...] = tuple(self.table.columns[:-2])

    def __repr__(self) -> str:
        return f"Policy\n{table_text(self.table)}"


PolicySource: TypeAlias = Policy | TableSource
