"""The rows of a SQL query as the source of a log."""

import re
from collections.abc import Collection, Mapping
from copy import copy
from typing import Any

from offpolicy.errors import FileError, InputError, LogError, OptionError, listed
from offpolicy.files.formats import is_disk_full
from offpolicy.files.tables import FilePath
from offpolicy.logs.sources.parts import Part, Source
from offpolicy.logs.sources.query.databases import POSTGRES_TYPES, Value, database_at
from offpolicy.logs.sources.query.spool import Spooled
from offpolicy.logs.sources.query.text import is_one_statement, is_sorted, parameter_names

# libpq tells these in words only.
_OUTAGE = re.compile(
    "Connection refused|timeout expired|timed out|closed the connection|terminating connection|"
    "system is (starting|shutting|in recovery)|too many clients|could not (receive|send) data|"
    "No route to host|Network is unreachable|conflict with recovery|Is the server running"
)


class Query(Source):
    """The rows of a query of PostgreSQL or SQLite.

    Each `scan_logs` runs it once, read-only, and streams the rows into a temporary file.

    Args:
        sql: One SELECT, in which `:name` stands for a parameter.
        uri: `postgresql://user:password@host/database` or `sqlite:///file`.
        parameters: Texts, numbers, dates and times by name. They never become SQL text.
    """

    _scratch: FilePath | None = None

    def __init__(
        self, sql: str, uri: str, parameters: Mapping[str, Value | None] | None = None
    ) -> None:
        self._database = database_at(uri)
        if not is_one_statement(sql):
            raise OptionError("A query is one SELECT statement. Give exactly one.")
        self.sql, self.database, self.paths = sql, self._database.name, self._database.paths
        self.parameters = {name: _value(name, parameters or {}) for name in parameter_names(sql)}
        self.label = f"The query of {self.database}"
        if not is_sorted(sql):
            self.why_unordered = "A query without ORDER BY gives its rows in no order."

    @property
    def record(self) -> dict[str, Any]:
        parameters = {name: str(value) for name, value in self.parameters.items()}
        return {"query": self.sql, "database": self.database, "parameters": parameters}

    def spooling_in(self, scratch: FilePath | None) -> "Query":
        own = copy(self)
        own._scratch = scratch
        return own

    def parts(self, expected: Collection[str]) -> list[Part]:
        try:
            with self._database.reading(self.sql, self.parameters) as stream:
                rows = Spooled(*stream, self._scratch)
        except Exception as error:
            if not _is_a_drivers(error):
                raise
            cause = " ".join(self._database.without_secrets(str(error)).split())[:500]
        else:
            if not rows.count:
                raise LogError(f"{self.label} has no rows. Check its conditions, and the table.")
            return [Part.of(self.label, rows, description=f"{self.database}: {self.sql}")]
        # Raised out here, these keep no link to the driver's error, which may quote the URI.
        if _OUTAGE.search(cause):
            raise ConnectionError(
                f"{self.database} cannot be reached, or broke off ({cause}). Run again; if it "
                "lasts, check the server and the uri."
            )
        raise FileError(f"{self.label} failed ({cause}). Check the query, the uri and the login.")

    def __repr__(self) -> str:
        return f"Query({self.sql!r}, {self.database!r})"


def _value(name: str, parameters: Mapping[str, Value | None]) -> Value:
    if (value := parameters.get(name)) is None:
        known = [f":{each}" for each, own in parameters.items() if own is not None]
        raise OptionError(
            f"The query has the parameter :{name}, which has no value. "
            + (f"Use {listed(known)}, or give it one." if known else "Give it one.")
        )
    if not isinstance(value, tuple(POSTGRES_TYPES)):
        raise OptionError(
            f"The parameter :{name} is a {type(value).__name__}. Give a text, a number or a date."
        )
    return value


def _is_a_drivers(error: Exception) -> bool:
    """One that comes in mid-stream may have passed through pyarrow."""
    is_ours = isinstance(error, InputError | MemoryError) or is_disk_full(error)
    is_theirs = type(error).__module__.startswith(("adbc_", "pyarrow")) or type(error) is OSError
    return is_theirs and not is_ours
