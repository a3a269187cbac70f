"""A checked policy table."""

from collections.abc import Sequence
from typing import TypeAlias

import polars as pl

from offpolicy.errors import PolicyError, counted, described, suggestion
from offpolicy.files.names import find_column
from offpolicy.files.tables import TableSource, label_of, read_table
from offpolicy.keys import plain_type

PROBABILITY = "probability"
TRAINED_ON = "trained_on"


class Policy:
    """The probability of each action in each state.

    Args:
        source: A path or a frame with state columns, an action column and `probability`.
            Without `probability` each state has one row, and the policy is deterministic.
        state: The state columns to look for. The policy applies whatever the value of one that
            the table lacks. By default every other column is part of the state.
        action: The action column. A column called `action` stands in for it.

    Attributes:
        table: The state columns, the action column and `probability`, which sums to 1 in each
            state. Columns carry the names that were asked for.
        state: The state columns that the table has.
        action: The action column.
        label: The policy's name in messages: its path, if it has one.
        trained_on: The record of the log that `learn` made the policy from, if it did.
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
            raw = read_table(source, [*(state or ["state"]), action, PROBABILITY])
        if record := find_column(TRAINED_ON, raw.columns):
            self.trained_on = next(iter(raw[record].drop_nulls()), None)
            raw = raw.drop(record)
        self.action: str = action
        table = _standard_columns(raw, state, action, self.label)
        self.state: tuple[str, ...] = tuple(table.columns[:-2])
        self.table: pl.DataFrame = _checked(table, self.label)

    def __repr__(self) -> str:
        return f"Policy\n{self.table}"


PolicySource: TypeAlias = Policy | TableSource


def _standard_columns(
    raw: pl.DataFrame, state: Sequence[str] | None, action: str, label: str
) -> pl.DataFrame:
    found_action = find_column(action, raw.columns) or find_column("action", raw.columns)
    if found_action is None:
        raise PolicyError(f"{label} has no column {action!r}. {suggestion(action, raw.columns)}")
    probability = find_column(PROBABILITY, raw.columns)
    others = [name for name in raw.columns if name not in (found_action, probability)]
    found = {name: find_column(name, others) for name in (others if state is None else state)}
    if state is not None and len(state) == 1 and not found[state[0]]:
        found = {state[0]: find_column("state", others)}
    keys = {name: column for name, column in {**found, action: found_action}.items() if column}
    return raw.select(
        *(
            raw[column].cast(plain_type(raw[column].dtype)).alias(name)
            for name, column in keys.items()
        ),
        (raw[probability].cast(pl.Float64) if probability else pl.lit(1.0)).alias(PROBABILITY),
    )


def _checked(table: pl.DataFrame, label: str) -> pl.DataFrame:
    state = table.columns[:-2]
    repeated = table.filter(table.drop(PROBABILITY).is_duplicated())
    if repeated.height:
        raise PolicyError(
            f"{label} repeats {described(repeated.drop(PROBABILITY).row(0, named=True))}."
        )
    total = pl.col(PROBABILITY).sum().over(state) if state else pl.col(PROBABILITY).sum()
    wrong = table.filter((total - 1).abs() > 1e-6)
    if wrong.height:
        raise PolicyError(f"{label}: {counted(wrong.height, 'row')} do not sum to 1.")
    return table.with_columns(pl.col(PROBABILITY) / total)
