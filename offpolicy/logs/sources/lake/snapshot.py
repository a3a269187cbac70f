"""One version of a table, in the same terms for every format."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.files.storage import is_url, plain_url
from offpolicy.logs.sources.lake.fields import Field


@dataclass(frozen=True)
class DataFile:
    """A Parquet file of a table, which never changes.

    Attributes:
        rows: How many it holds, deleted ones included; None if the table does not record that.
        commit: Tells it from a file that an earlier version of the table had at the same path.
        partition: The columns that have one value in it, which the table records.
        deleted: One bit for each row up to the last that is deleted, or None if none is.
    """

    path: str
    size: int
    rows: int | None
    commit: int
    partition: Mapping[str, Any]
    deleted: NDArray[np.uint8] | None = None


@dataclass(frozen=True)
class Snapshot:
    """The live files of a version, oldest first.

    Attributes:
        folder: Where the table lies.
        statistics: For a column, `low`, `high` and `nulls` of each file; null where not recorded.
        settings: The credentials that came with a table object, in the terms of Polars.
    """

    folder: str
    version: int | None
    fields: Sequence[Field]
    files: Sequence[DataFile]
    statistics: Callable[[Field], pl.DataFrame]
    settings: Mapping[str, str] | None


def readable_path(uri: str) -> str:
    """A path or a store's plain URL, for a file as a table names it."""
    if uri.startswith("file:"):
        return re.sub(r"^file:(//)?(/(?=[A-Za-z]:))?", "", uri)
    return plain_url(uri) if is_url(uri) else uri
