"""What a built-in problem consists of."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from offpolicy.tabular.models.columns import EXPECTED


class Definition(NamedTuple):
    """A model table, its discount, its start (None for uniform) and its named policies."""

    table: pl.DataFrame
    gamma: float
    start: pl.DataFrame | None
    policies: Mapping[str, pl.DataFrame]


def frame(rows: Iterable[Sequence[object]], columns: Sequence[str] = EXPECTED) -> pl.DataFrame:
    """A table from its rows; by default a model table."""
    return pl.DataFrame(list(rows), list(columns), orient="row", infer_schema_length=None)


def choosing(actions: Mapping[object, str]) -> pl.DataFrame:
    """The policy table that takes one action in each state."""
    rows = ((state, action, 1.0) for state, action in actions.items())
    return frame(rows, ("state", "action", "probability"))
