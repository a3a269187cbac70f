"""Matching the column names that users type to those that a table has."""

from collections.abc import Iterable

from offpolicy.errors import FileError, listed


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
