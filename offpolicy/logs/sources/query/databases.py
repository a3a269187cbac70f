"""How each database is reached, and how a query with parameters is run there without writing."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

from offpolicy.errors import FileError, OptionError
from offpolicy.files.extras import require_package
from offpolicy.logs.sources.query.text import with_placeholders

Value: TypeAlias = str | int | float | bool | date | datetime
Stream: TypeAlias = tuple[Any, Iterator[Any]]

# A subclass comes before its base.
POSTGRES_TYPES = {
    str: "text",
    bool: "boolean",
    int: "bigint",
    float: "double precision",
    datetime: "timestamptz",
    date: "date",
}
_SECONDS_TO_CONNECT = 30
_SQLITE_BATCH_ROWS = 65_536
_POSTGRES_URI = re.compile(
    r"(?:[^:@/?]*(?::(?P<password>[^@/?]*))?@)?"
    r"(?P<place>(?:(?:\[[^]@]*\]|[^:@/?,\[]*)(?::\d+)?,?)*+(?:/[^@?]*)?)(?:\?(?P<options>[^@]*))?"
)


class Database(ABC):
    """`name` is its URI without the login and the options, and `paths` are its files."""

    name: str
    paths: tuple[str, ...] = ()

    @abstractmethod
    def reading(self, sql: str, values: Mapping[str, Value]) -> AbstractContextManager[Stream]:
        """The query's Arrow schema, and its rows in batches."""

    def without_secrets(self, text: str) -> str:
        return text


def database_at(uri: str) -> Database:
    scheme, _, rest = uri.partition("://")
    if re.fullmatch(r"postgres(ql)?(\+\w+)?", scheme):
        return _Postgres(rest)
    if scheme == "sqlite" and rest.startswith("/"):
        return _Sqlite(rest[1:])
    raise OptionError(
        "A query's uri is postgresql://user@host/database or sqlite:///file. From any other "
        "database, export the rows as Parquet, or pass them as a frame."
    )


class _Postgres(Database):
    def __init__(self, address: str) -> None:
        # libpq would take a part of such a password for the host, and quote it.
        found = _POSTGRES_URI.fullmatch(address)
        if found is None or re.search(r"%(?![0-9a-fA-F]{2})|%00|\s", address):
            raise OptionError(
                "The uri is not of the form postgresql://user:password@host:port/database. In a "
                "password, write @ as %40, / as %2F, ? as %3F, % as %25 and a space as %20, or "
                "give it in the variable PGPASSWORD."
            )
        self.name, options = f"postgresql://{found['place']}", found["options"]
        # The last of an option's values counts.
        seconds = os.environ.get("PGCONNECT_TIMEOUT", _SECONDS_TO_CONNECT)
        query = "&".join(filter(None, [f"connect_timeout={seconds}", options]))
        self._uri = f"postgresql://{address.partition('?')[0]}?{query}"
        given = re.findall(r"(?is)password=(.*)", options or "")
        self._secrets = [
            found["password"],
            *(piece for g in given for piece in re.split("[&=]", g)),
        ]

    def without_secrets(self, text: str) -> str:
        for secret in filter(None, [*self._secrets, os.environ.get("PGPASSWORD")]):
            text = text.replace(secret, "…").replace(unquote(secret), "…")
        return text

    @contextmanager
    def reading(self, sql: str, values: Mapping[str, Value]) -> Iterator[Stream]:
        """The driver streams only by COPY, which takes no parameters, and else holds all the rows.

        So the values are bound to settings of the transaction, and the query reads those.
        """
        require_package("adbc_driver_postgresql", "A query of PostgreSQL", "sql")
        from adbc_driver_postgresql.dbapi import connect

        settings = {name: f"offpolicy.parameter_{number}" for number, name in enumerate(values)}

        def placeholder(name: str) -> str:
            kind = next(own for t, own in POSTGRES_TYPES.items() if isinstance(values[name], t))
            return f"(current_setting('{settings[name]}')::{kind})"

        texts = {settings[name]: str(_plain(value)) for name, value in values.items()}
        with connect(self._uri) as connection:
            for setting in {"transaction_read_only": "on", "TimeZone": "UTC", **texts}.items():
                with connection.cursor() as cursor:
                    cursor.execute("select set_config($1, $2, true)", setting).fetch_arrow_table()
            text = with_placeholders(sql, placeholder)
            with connection.cursor() as cursor, _streaming(cursor, text, None) as rows:
                yield rows


class _Sqlite(Database):
    def __init__(self, path: str) -> None:
        self._file = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (does not raise)
        self.name, self.paths = f"sqlite:///{self._file}", (str(self._file),)

    @contextmanager
    def reading(self, sql: str, values: Mapping[str, Value]) -> Iterator[Stream]:
        require_package("adbc_driver_sqlite", "A query of SQLite", "sql")
        from adbc_driver_sqlite.dbapi import connect

        if not self._file.is_file():
            raise FileError(
                f"{self._file}: no such file. After sqlite:/// comes the path, so a full one makes "
                "four slashes."
            )
        text = with_placeholders(sql, lambda name: f"?{list(values).index(name) + 1}")
        with connect(f"{self._file.as_uri()}?mode=ro") as connection, connection.cursor() as cursor:
            batch = {"adbc.sqlite.query.batch_rows": str(_SQLITE_BATCH_ROWS)}
            cursor.adbc_statement.set_options(**batch)
            with _streaming(cursor, text, list(map(_plain, values.values())) or None) as rows:
                yield rows


@contextmanager
def _streaming(cursor: Any, sql: str, values: object) -> Iterator[Stream]:
    """Another thread waits for the database, so that this one can be interrupted, and work."""
    from adbc_driver_manager import Error

    def batches(reader: Any) -> Iterator[Any]:
        coming = pool.submit(next, reader, None)
        while (batch := _awaited(coming)) is not None:
            coming = pool.submit(next, reader, None)
            yield batch

    with ThreadPoolExecutor(1) as pool:
        try:
            reader = _awaited(pool.submit(lambda: cursor.execute(sql, values).fetch_record_batch()))
            yield reader.schema, batches(iter(reader))
        except BaseException:
            with suppress(Error):
                cursor.adbc_cancel()
            raise


def _awaited(future: Future[Any]) -> Any:
    """Once Polars is loaded, Ctrl-C no longer ends a wait that has no time limit."""
    while wait([future], 0.1).not_done:
        pass
    return future.result()


def _plain(value: Value) -> str | int | float:
    """A date or a time as both databases spell it, in UTC."""
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return str(value) if isinstance(value, date) else value
