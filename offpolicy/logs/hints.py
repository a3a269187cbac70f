"""Optional columns for the tests of a log's assumptions: action, state, time and user id.

They are read as they are and not validated, so their faults cannot stop an evaluation.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.errors import InputError
from offpolicy.files.cells import any_time
from offpolicy.files.names import find_column
from offpolicy.keys import plain, plain_type
from offpolicy.logs.batch import Batch
from offpolicy.logs.columns import Column
from offpolicy.logs.log import Logs
from offpolicy.roles import CLOCK, KEPT

_PEOPLE = (
    "user customer cust visitor member subscriber patient player anonymous household account "
    "client device session"
)
_USER_NAMES = [f".*{each}(id|key|hash|uuid|pseudoid)" for each in _PEOPLE.split()]
_USER_NAMES += ["uid", "user", "customer", "visitor", "patient", "subscriber"]
_TIME_NAMES = ["(event)?(time|timestamp|datetime|date)", "ts", "createdat", "dt", "day"]


@dataclass(frozen=True)
class Hints:
    """The optional columns that a log has; each is None or empty if it is missing.

    `user` is found by the usual names of a user's id. `unusable_user` names such a column if some
    files lack it, or store it in types that do not match.
    """

    action: Column | None
    state: Sequence[Column]
    time: Column | None
    user: Column | None
    unusable_user: str | None

    @classmethod
    def of(cls, logs: Logs, needed: Sequence[Column]) -> "Hints":
        """A column among those `needed` anyway serves as it is."""
        numbers = count()

        def as_they_are(columns: Sequence[Column]) -> list[Column]:
            usable = all(_is_in_every_part(logs, column) for column in columns)
            return [replace(c, role=KEPT, index=next(numbers)) for c in columns] if usable else []

        def role(name: str) -> list[Column]:
            try:
                own = logs.present(name)
            except InputError:
                return []
            read = [column for column in needed if column.role == name]
            return read if len(read) == len(own) else as_they_are(own)

        def named(patterns: Sequence[str], taken: Sequence[Column] = ()) -> list[str]:
            free = [name for name in logs.names if not any(c.label == name for c in taken)]
            bare = {name: re.sub(r"[\W_]", "", name).lower() for name in free}
            return [name for each in patterns for name in free if re.fullmatch(each, bare[name])]

        def usable(names: Sequence[str]) -> list[Column]:
            return [c for name in names for c in as_they_are([Column(KEPT, name, name)])]

        episode = [column for column in needed if column.role == "episode"]
        taken = [column for column in needed if column.role in ("by", "action", "reward")]
        clocks = [column for column in needed if column.role == CLOCK]
        dated = [
            name for name, dtype in logs.parts[-1].schema.items() if dtype in (pl.Date, pl.Datetime)
        ]
        users = named(_USER_NAMES, taken + episode * (len(episode) == 1))
        found = (
            [] if logs.density else role("action"),
            clocks or role("time") or usable(named(_TIME_NAMES) + dated),
            usable(users),
        )
        action, time, user = (next(iter(columns), None) for columns in found)
        return cls(action, role("state"), time, user, None if user else next(iter(users), None))


def hint(batch: Batch, name: str) -> pl.Series:
    """A hint's values, with null for NaN and for what can be no key."""
    values = batch.frame[name]
    if values.dtype.is_nested():
        return pl.repeat(None, len(batch), dtype=pl.Float64, eager=True)
    return plain(values.fill_nan(None) if values.dtype.is_float() else values)


def times(batch: Batch, name: str) -> Floats:
    """A hint's times as numbers, and NaN where they are missing or no times."""
    values = hint(batch, name)
    if values.dtype == pl.String:
        months_as_days = values.str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
        values = pl.select(any_time(pl.lit(months_as_days))).to_series()
    if not (values.dtype.is_numeric() or values.dtype.is_temporal()):
        return np.full(len(batch), np.nan)
    numbers = values.to_physical().cast(pl.Float64).to_numpy()
    return np.where(np.abs(numbers) < 1e100, numbers, np.nan)


def _is_in_every_part(logs: Logs, column: Column) -> bool:
    """Whether all files have the column, in plain types that match, as far as that is known."""
    if not isinstance(column.source, str):
        return True
    types = set()
    for schema, names in {
        tuple(p.schema.items()): p.columns for p in logs.parts if p.rows != 0
    }.items():
        try:
            name = find_column(column.source, names)
        except InputError:
            return False
        if name is None:
            return False
        types.add(dict(schema).get(name, pl.Unknown()))
    known = {plain_type(dtype) for dtype in types if dtype not in (pl.Unknown, pl.Null)}
    can_match = len(known) <= 1 or all(each.is_integer() or each == pl.String for each in known)
    return (
        can_match
        and types != {pl.Null()}
        and not any(each.is_nested() or each == pl.Object for each in known)
    )
