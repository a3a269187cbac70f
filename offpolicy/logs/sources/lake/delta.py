"""A Delta Lake table, as `deltalake` reads its log."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from offpolicy.errors import FileError, listed
from offpolicy.files.extras import require_package
from offpolicy.files.storage import is_url, storage_options
from offpolicy.logs.sources.lake.fields import Field, children_of
from offpolicy.logs.sources.lake.snapshot import DataFile, Snapshot, readable_path

# The reader features that are honoured here, or that leave the listed files' rows as they are.
_FEATURES = re.compile(
    "(columnMapping|deletionVectors|timestampNtz|typeWidening|v2Checkpoint|vacuumProtocolCheck"
    "|variantType)(-preview)?"
)


def delta_snapshot(table: Any, version: int | None) -> Snapshot:
    """`table` is a folder, or a `DeltaTable`, which is read at the version that it has loaded."""
    require_package("deltalake", "Reading a Delta table", "delta")
    import pyarrow as pa
    from deltalake import DeltaTable

    settings = None if isinstance(table, str) else table._storage_options
    if isinstance(table, str) or version is not None:
        uri = table if isinstance(table, str) else table.table_uri
        options = storage_options(uri, settings) or None
        table = DeltaTable(uri, version, options)
    folder = _decoded(table.table_uri).removesuffix("/")
    if unknown := [f for f in table.protocol().reader_features or [] if not _FEATURES.fullmatch(f)]:
        raise FileError(
            f"{folder} uses the Delta feature {listed(unknown)}, without which its rows cannot be "
            "told. Read it with an engine that has the feature, and export the rows."
        )
    mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    fields = [_field(field, mapping) for field in pa.schema(table.schema().to_arrow())]
    actions = pl.DataFrame(table.get_add_actions()).sort("modification_time", "path")
    deleted = _deleted(table) if "deletion_vector" in actions else {}
    listing = actions.select("path", "size_bytes", "num_records", "modification_time").rows()
    partitions = actions["partition"].to_list() if "partition" in actions else [{}] * len(listing)
    files = [
        DataFile(path := _file(folder, name), size, rows, time, partition, deleted.pop(path, None))
        for (name, size, rows, time), partition in zip(listing, partitions, strict=True)
    ]
    if deleted:
        raise FileError(f"{folder} has deleted rows of {next(iter(deleted))}, which it lacks.")
    statistics = partial(_statistics, actions)
    return Snapshot(folder, table.version(), fields, files, statistics, settings)


def _field(arrow_field: Any, mapping: str) -> Field:
    import pyarrow as pa

    facts = {} if mapping == "none" else arrow_field.metadata or {}
    name = facts.get(b"delta.columnMapping.physicalName", b"").decode() or arrow_field.name
    number = facts.get(b"delta.columnMapping.id") if mapping == "id" else None
    (dtype,) = pl.Schema(pa.schema([arrow_field])).dtypes()
    children = tuple(_field(child, mapping) for child in children_of(arrow_field))
    return Field(arrow_field.name, dtype, number and int(number), (name,), None, children)


def _decoded(uri: str) -> str:
    return readable_path(unquote(uri))


def _file(folder: str, name: str) -> str:
    """The log names a file by a URI, which in a shallow clone is an absolute one."""
    is_absolute = is_url(name) or name.startswith(("/", "file:"))
    return _decoded(name) if is_absolute else f"{folder}/{unquote(name)}"


def _deleted(table: Any) -> dict[str, np.ndarray]:
    vectors = pl.DataFrame(table.deletion_vectors())
    return {
        _decoded(path): np.packbits(~is_live.to_numpy())
        for path, is_live in zip(vectors["filepath"], vectors["selection_vector"], strict=True)
    }


def _statistics(actions: pl.DataFrame, field: Field) -> pl.DataFrame:
    def recorded(kind: str, dtype: pl.DataType) -> pl.Series:
        columns: Mapping[str, pl.Series] = {}
        if kind in actions:
            columns = actions[kind].struct.unnest().to_dict()
        unknown = pl.Series(dtype=dtype).clear(actions.height)
        return columns.get(field.stored_names[0], unknown).cast(dtype)

    low, high = recorded("min", field.dtype), recorded("max", field.dtype)
    # The log cuts times off after the millisecond, and long texts after some characters.
    if isinstance(field.dtype, pl.Datetime):
        high = high.dt.offset_by("1ms")
    if field.dtype == pl.String:
        high += "\U0010ffff"
    return pl.DataFrame({"low": low, "high": high, "nulls": recorded("null_count", pl.Int64())})
