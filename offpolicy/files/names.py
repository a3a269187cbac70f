"""Matching the column names that users type to those that a table has."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from offpolicy.errors import FileError, listed

# What a column with an empty header cell is called, before its position.
UNNAMED = "Unnamed: "
# Only between letters, since -1 is not 1, nor 1_2 the same as 12.
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])")


@lru_cache(maxsize=1 << 14)
def folded(name: str) -> str:
    """A column name without letter case, outer spaces, and what stands between its words."""
    return _BETWEEN_WORDS.sub("", _caseless(name))


def _caseless(name: str) -> str:
    return name.strip().casefold()


def find_column(name: str, columns: Iterable[str], table: str = "A table") -> str | None:
    """The column called `name`: exactly, or else but for letter case, or else as `folded`."""
    wanted = folded(name)
    matches = [column for column in columns if folded(column) == wanted]
    matches = [column for column in matches if _caseless(column) == _caseless(name)] or matches
    if name in matches:
        return name
    if len(matches) > 1 and len({match.strip() for match in matches}) == 1:
        raise FileError(f"{table} has two columns called {name!r}. Rename one.")
    if len(matches) > 1:
        raise FileError(f"Columns {listed(matches)} could each be {name!r}. Rename all but one.")
    return matches[0] if matches else None


def distinct_names(names: Sequence[str]) -> list[str]:
    """Repeated names told apart by trailing spaces. Only to ask for one of them is an error."""
    counts, taken = Counter(names), set(names)
    distinct = []
    for name in names:
        is_repeated = counts[name] > 1
        while is_repeated and name in taken:
            name += " "
        taken.add(name)
        distinct.append(name)
    return distinct


def is_unnamed(name: str) -> bool:
    """Whether a column has no name of its own, as a saved pandas index has none."""
    return re.fullmatch(rf"\s*|{UNNAMED}\d+|__index_level_\d+__", name) is not None
