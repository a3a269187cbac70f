"""A Delta Lake or Iceberg table as the source of a log."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from offpolicy.cache.entries import digest
from offpolicy.errors import FileError, InputError, LogError, OptionError
from offpolicy.files.buckets import StoreOutage, refuse_outage
from offpolicy.files.discovery import unescaped
from offpolicy.files.formats import reading
from offpolicy.files.storage import is_url, without_secrets
from offpolicy.files.table_folders import lake_format
from offpolicy.logs.sources.lake.delta import delta_snapshot
from offpolicy.logs.sources.lake.iceberg import iceberg_snapshot
from offpolicy.logs.sources.lake.rows import FileReader, LiveRows
from offpolicy.logs.sources.lake.snapshot import DataFile, readable_path
from offpolicy.logs.sources.parts import Part, Source
from offpolicy.urls import shown_path

_SNAPSHOTS = {"delta": delta_snapshot, "iceberg": iceberg_snapshot}
_CLASSES = {"deltalake.table.DeltaTable": "delta", "pyiceberg.table.Table": "iceberg"}
_VERSION_WORDS = {"delta": "Delta table, version", "iceberg": "Iceberg table, snapshot"}


class LakeTable(Source):
    """One version of a Delta Lake or Iceberg table, which stays the same whatever is written later.

    `scan_logs` takes a table's folder, metadata file or object as it is. Use this to pin a version.

    Args:
        table: Its folder, an Iceberg metadata file, or a table of `deltalake` or `pyiceberg`.
        version: A Delta version or an Iceberg snapshot id; by default the present one.
    """

    why_unordered = "A table keeps its rows in no order."
    parts_cached_apart = 128

    def __init__(self, table: Any, version: int | None = None) -> None:
        if version is not None and (type(version) is not int or abs(version) >= 2**63):
            raise OptionError(f"A table's version is a whole number, not {version!r}.")
        name = shown_path(os.fspath(table)) if isinstance(table, str | os.PathLike) else "The log"
        if (found := recognised(table)) is None:
            raise FileError(
                f"{name} is no Delta or Iceberg table. Name the folder that holds _delta_log or "
                "metadata, or an Iceberg metadata file."
            )
        self._format, table = found
        with _opening(name, version):
            self._snapshot = snapshot = _SNAPSHOTS[self._format](table, version)
        self.paths = [snapshot.folder]
        self.label = f"{snapshot.folder} ({_VERSION_WORDS[self._format]} {snapshot.version})"

    @property
    def record(self) -> dict[str, Any]:
        snapshot = self._snapshot
        facts = {"format": self._format, "table": snapshot.folder, "version": snapshot.version}
        return facts | {"files": len(snapshot.files)}

    def parts(self, expected: Collection[str]) -> list[Part]:
        """Files go by partition and then by age, so that a log in days is read in their order."""
        if not self._snapshot.files:
            raise LogError(f"{self.label} has no rows. Check the job that writes it.")
        columns = digest([repr(field) for field in self._snapshot.fields])
        return [self._part(file, columns) for file in sorted(self._snapshot.files, key=_place)]

    def bounds(self, column: str) -> pl.DataFrame | None:
        snapshot = self._snapshot
        field = next(field for field in snapshot.fields if field.name == column)
        # Writers round or leave out the ends of other types, such as NaN among floats.
        kind = field.dtype
        if not (kind.is_integer() or kind in (pl.String, pl.Boolean, pl.Date, pl.Datetime)):
            return None
        with _opening(self.label, None):
            recorded = snapshot.statistics(field)
        value = pl.Series([file.partition.get(column) for file in snapshot.files], dtype=kind)
        is_partition = pl.Series([column in file.partition for file in snapshot.files])
        return recorded.select(
            label=pl.Series([file.path for file in snapshot.files]),
            low=pl.when(is_partition).then(value).otherwise("low"),
            high=pl.when(is_partition).then(value).otherwise("high"),
            has_nulls=pl.when(is_partition)
            .then(value.is_null())
            .otherwise(pl.col("nulls").ne_missing(0)),
            is_null=is_partition & value.is_null(),
        )

    def _part(self, file: DataFile, columns: str) -> Part:
        with reading(file.path):
            reader = FileReader(file, self._snapshot.fields, self._snapshot.settings)
        facts = file.path, file.size, reader.rows, file.commit, repr(file.partition), file.deleted
        return Part.of(
            file.path,
            LiveRows(reader, 0, reader.rows),
            contents=digest(columns, facts),
            size=file.size,
            description=self.label,
        )

    def __repr__(self) -> str:
        return f"LakeTable({self._snapshot.folder!r}, version={self._snapshot.version})"


def recognised(given: Any) -> tuple[str, Any] | None:
    """The format of a table, and its object or its full path; None for anything else."""
    if not isinstance(given, str | os.PathLike):
        classes = (f"{kind.__module__}.{kind.__name__}" for kind in type(given).__mro__)
        return next(((_CLASSES[name], given) for name in classes if name in _CLASSES), None)
    for path in dict.fromkeys([text := os.fspath(given), unescaped(text)]):
        path = readable_path(os.path.expanduser(path))  # noqa: PTH111 (does not raise)
        path = path.rstrip("/") if is_url(path) else os.path.realpath(path)
        with reading(shown_path(text), "Check the path, and the permission to list it."):
            if kind := lake_format(path):
                return kind, path
    return None


def _place(file: DataFile) -> list[tuple[str, bool, Any]]:
    return [(name, value is None, value) for name, value in file.partition.items()]


@contextmanager
def _opening(name: str, version: int | None) -> Iterator[None]:
    """The libraries raise errors of many kinds, and a panic in Rust is no `Exception`."""
    try:
        yield
    except (InputError, StoreOutage, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        refuse_outage(name, error)
        cause = " ".join(without_secrets(str(error)).split())[:300] or type(error).__name__
        at = "" if version is None else f" at version {version}"
        raise FileError(
            f"{name} cannot be read as a table{at} ({cause}). Check that its own library reads it, "
            "with these credentials."
        ) from None
