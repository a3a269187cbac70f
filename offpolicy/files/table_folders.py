"""Folders whose own metadata decides which of their files are the table.

They also hold files that were replaced, deleted or never committed, so their files must not be
read as they lie.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from offpolicy.errors import FileError
from offpolicy.files.folders import Folders, joined
from offpolicy.files.storage import is_url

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


_KINDS = (
    TableKind(
        "a Delta table",
        "_delta_log",
        f"In Python, pass polars.scan_delta(folder) in place of the path; or {_EXPORT}.",
    ),
    TableKind(
        "an Iceberg table",
        r"v?\d.*\.metadata\.json(\.gz)?|version-hint\.text",
        f"In Python, pass polars.scan_iceberg(table) in place of the path; or {_EXPORT}.",
        under="metadata",
    ),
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
