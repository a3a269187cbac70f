"""Matching the column names that users type to those that a table has."""

import re
from collections.abc import Iterable

from offpolicy.errors import FileError, listed

# What a column with an empty header cell is called, before its position.
UNNAMED = "Unnamed: "


def folded(name: str) -> str:
    """A column name without letter case and outer spaces."""
    return name.strip().casefold()


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column called `name`: exactly, or else ignoring letter case and outer spaces."""
    matches = [column for column in columns if folded(column) == folded(name)]
    if name in matches:
        return name
    if len(matches) > 1:
        raise FileError(f"Columns {listed(matches)} could each be {name!r}. Rename all but one.")
    return matches[0] if matches else None


def is_unnamed(name: str) -> bool:
    """Whether a column has no name of its own, as a saved pandas index has none."""
    return re.fullmatch(rf"\s*|{UNNAMED}\d+|__index_level_\d+__", name) is not None
