"""Folders whose own metadata decides which of their files are the table.

They also hold files that were replaced, deleted or never committed, so their files must not be
read as they lie.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

from offpolicy.errors import FileError
from offpolicy.files.folders import Folders, joined
from offpolicy.files.storage import is_url

ICEBERG_METADATA = re.compile(r"v?(\d+).*\.metadata\.json(\.gz)?")
_AS_A_WHOLE = (
    "For a log, name that folder itself and nothing else, and select with --where. For any other "
    "table, pass polars.{} in Python."
)
_EXPORT = "export its rows to a plain folder of Parquet files"
_BY_SPARK = f"Read it with Spark, and {_EXPORT} or pass them as a frame."


@dataclass(frozen=True)
class TableKind:
    """A kind of table, known by a name like `marker` in its folder, or in the subfolder `under`."""

    name: str
    marker: str
    how_to_read: str
    under: str | None = None

    def is_at(self, folder: str, folders: Folders) -> bool:
        names = folders.names(folder)
        if self.under:
            names = folders.names(joined(folder, self.under)) if self.under in names else []
        return any(map(re.compile(self.marker).fullmatch, names))


_LAKE_KINDS = {
    "delta": TableKind("a Delta table", "_delta_log", _AS_A_WHOLE.format("scan_delta(folder)")),
    "iceberg": TableKind(
        "an Iceberg table",
        rf"{ICEBERG_METADATA.pattern}|version-hint\.text",
        _AS_A_WHOLE.format("scan_iceberg(table)"),
        under="metadata",
    ),
}
_KINDS = (
    *_LAKE_KINDS.values(),
    TableKind("a Hudi table", r"\.hoodie", _BY_SPARK),
    TableKind("a Paimon table", "manifest-list-.+", _BY_SPARK, under="manifest"),
    TableKind("the output of a Spark streaming query", "_spark_metadata", _BY_SPARK),
    TableKind(
        "a table with commit markers (_committed_*, _started_*)",
        r"_committed_.+|_started_\d+",
        f"Read it with Spark on Databricks, and {_EXPORT}, without the markers.",
    ),
    TableKind(
        "a transactional Hive table",
        r"(base|(delete_)?delta_\d{7})_\d{7}(_v?\d+)*",
        f"Read it with Hive or Trino, and {_EXPORT}.",
    ),
)


def lake_format(path: str) -> str | None:
    """The format, if this is a Delta or Iceberg table's folder, or an Iceberg metadata file."""
    if ICEBERG_METADATA.fullmatch(PurePath(path).name):
        return "iceberg"
    folders = Folders()
    return next((name for name, kind in _LAKE_KINDS.items() if kind.is_at(path, folders)), None)


def refuse_table_folders(source: str, files: Iterable[str], folders: Folders) -> None:
    """Refuse files that lie in such a folder, at any depth."""
    seen: set[str] = set()
    for file in files:
        folder = file if is_url(file) else os.path.abspath(file)  # noqa: PTH100 (keeps links)
        while (folder := _parent(folder)) and folder not in seen:
            seen.add(folder)
            for kind in (kind for kind in _KINDS if kind.is_at(folder, folders)):
                raise FileError(
                    f"{source} cannot be read as plain files: {folder} is {kind.name}, whose files "
                    "may hold rows that were deleted, replaced or never committed. "
                    f"{kind.how_to_read}"
                )


def _parent(path: str) -> str:
    """The folder above; nothing for a bucket."""
    if not is_url(path):
        return str(Path(path).parent)
    above = path.rpartition("/")[0]
    return above if is_url(above) else ""
