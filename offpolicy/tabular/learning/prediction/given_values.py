"""Value tables that the user gives: one to carry on from, or one to measure errors against."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats
from offpolicy.errors import OptionError, described
from offpolicy.files.names import find_column
from offpolicy.files.tables import TableSource, label_of, read_table
from offpolicy.keys import plain, recast
from offpolicy.result import Result
from offpolicy.tabular.models.columns import required
from offpolicy.tabular.value_policies import action_values_of

ValueSource: TypeAlias = TableSource | Result


class ValueTable:
    """A table with the key columns and `value`, in which a null value is one not yet known."""

    def __init__(self, source: ValueSource, keys: Sequence[str], actions: bool, role: str) -> None:
        self._label = label_of(source, f"The {role} table")
        if isinstance(source, Result):
            source = action_values_of(source) if actions else _state_values_of(source)
        self._rows = read_table(source, [*keys, "value"])
        self._keys = pl.DataFrame([self._column(name) for name in keys])
        self.value = self.numbers("value")
        for fault, wrong in {
            "is given twice": self._keys.is_duplicated().to_numpy(),
            "has an empty key": np.any([c.is_null().to_numpy() for c in self._keys], axis=0),
            "is infinite": np.isinf(self.value),
        }.items():
            self.refuse(fault, wrong)

    def has(self, name: str) -> bool:
        return find_column(name, self._rows.columns) is not None

    def numbers(self, name: str) -> Floats:
        """A column of numbers, with NaN for null."""
        given = self._column(name)
        numbers = plain(given).cast(pl.Float64, strict=False)
        self.refuse(
            f"has a {name} that is no number", (numbers.is_null() != given.is_null()).to_numpy()
        )
        return numbers.to_numpy()

    def keys_like(self, logged: pl.DataFrame) -> pl.DataFrame:
        """The keys in the types of the log's."""
        pairs = zip(self._keys, logged, strict=True)
        keys = pl.DataFrame([recast(own, plain(theirs).dtype) for own, theirs in pairs])
        lost = np.any([column.is_null().to_numpy() for column in keys], axis=0)
        self.refuse("has a key of another type than the log's", lost)
        return keys

    def refuse(self, fault: str, wrong: Flags) -> None:
        if wrong.any():
            row = described(self._keys.row(int(wrong.argmax()), named=True))
            raise OptionError(
                f"{self._label}: the row of {row} {fault}. Give a table as `values` writes it, "
                "with one row for each key."
            )

    def _column(self, name: str) -> pl.Series:
        return required(self._rows, name, self._label, OptionError)


def _state_values_of(result: Result) -> pl.DataFrame:
    """The main table without a model's terminal states, whose values are never learned."""
    tables = result.tables()
    main, terminal = next(iter(tables.values())), tables.get("terminal_states")
    if terminal is None or "values" not in tables:
        return main
    return main.join(terminal, terminal.columns, how="anti")
