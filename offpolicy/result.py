"""What every command returns: named tables, a few scalars, and the answer in words."""

from dataclasses import fields
from html import escape
from typing import Any, ClassVar

import polars as pl


class Result:
    """Base of the result dataclasses; declare them with `@dataclass(frozen=True, repr=False)`.

    Fields that hold a frame are the result's tables, and the first is the main one. Fields that
    hold a number, text, None or a tuple of those are its scalars.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def tables(self) -> dict[str, pl.DataFrame]:
        """The tables by name, the main one first."""
        return self._fields_of(pl.DataFrame)

    def scalars(self) -> dict[str, Any]:
        """The settings and single figures that go with the tables."""
        return self._fields_of(bool, int, float, str, tuple, type(None))

    def summary(self) -> str:
        """The answer in plain words."""
        raise NotImplementedError

    def shown(self) -> dict[str, pl.DataFrame]:
        """The tables that a person sees under the summary."""
        name, main = next(iter(self.tables().items()))
        return {name: main}

    def _fields_of(self, *kinds: type) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, kinds)}

    def __repr__(self) -> str:
        tables = [f"{name}\n{table}" for name, table in self.shown().items()]
        return "\n\n".join([self.summary(), *tables])

    def _repr_html_(self) -> str:
        words = f'<p style="white-space: pre-wrap">{escape(self.summary())}</p>'
        tables = [f"<h4>{name}</h4>{table._repr_html_()}" for name, table in self.shown().items()]
        return "".join([words, *tables])
