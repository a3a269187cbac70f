"""An Iceberg table, as `pyiceberg` plans its scan."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from offpolicy.errors import FileError, listed
from offpolicy.files.extras import require_package
from offpolicy.files.folders import Folders, joined
from offpolicy.files.storage import open_file
from offpolicy.files.table_folders import ICEBERG_METADATA
from offpolicy.logs.sources.lake.fields import Field
from offpolicy.logs.sources.lake.snapshot import DataFile, Snapshot, readable_path

if TYPE_CHECKING:
    from pyiceberg.table import FileScanTask
    from pyiceberg.table.metadata import TableMetadata

# pyiceberg's names for the settings of a store, and those of Polars.
_SETTINGS = {
    "client.access-key-id": "aws_access_key_id",
    "client.secret-access-key": "aws_secret_access_key",
    "client.session-token": "aws_session_token",
    "client.region": "aws_region",
    "s3.access-key-id": "aws_access_key_id",
    "s3.secret-access-key": "aws_secret_access_key",
    "s3.session-token": "aws_session_token",
    "s3.region": "aws_region",
    "s3.endpoint": "aws_endpoint_url",
    "adls.account-name": "azure_storage_account_name",
    "adls.account-key": "azure_storage_account_key",
    "adls.sas-token": "azure_storage_sas_key",
    "adls.tenant-id": "azure_storage_tenant_id",
    "adls.client-id": "azure_storage_client_id",
    "adls.client-secret": "azure_storage_client_secret",
    "gcs.oauth2.token": "bearer_token",
}
_TYPES: dict[str, pl.DataType] = {
    "boolean": pl.Boolean(),
    "int": pl.Int32(),
    "long": pl.Int64(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "string": pl.String(),
    "date": pl.Date(),
    "time": pl.Time(),
    "timestamp": pl.Datetime("us"),
    "timestamptz": pl.Datetime("us", "UTC"),
    "timestamp_ns": pl.Datetime("ns"),
    "timestamptz_ns": pl.Datetime("ns", "UTC"),
    "unknown": pl.Null(),
}
_MEMBERS = ("element_field", "key_field", "value_field")
_NAME_THE_FILE = "Name the metadata file that its catalog points to, or pass the catalog's table."
_REWRITE = "Compact the table into Parquet files, as with Spark's rewrite_data_files."


class _Input:
    """What pyiceberg needs to read a file, by the same credentials as all other files."""

    def __init__(self, location: str) -> None:
        self.location = location

    def open(self, seekable: bool = True) -> Any:
        return open_file(readable_path(self.location))


class _Inputs:
    new_input = _Input


def iceberg_snapshot(table: Any, version: int | None) -> Snapshot:
    """`table` is a folder, a metadata file, or a `Table`, which is read as it has been loaded."""
    require_package("pyiceberg", "Reading an Iceberg table", "iceberg")
    from pyiceberg.table import DataScan

    io: Any
    if isinstance(table, str):
        is_file = table.endswith((".metadata.json", ".metadata.json.gz"))
        metadata, io, settings = _metadata(table if is_file else _newest(table)), _Inputs(), None
    else:
        metadata, io, settings = table.metadata, table.io, _settings(table.io.properties)
    folder = readable_path(metadata.location).removesuffix("/")
    scan = DataScan(metadata, io, snapshot_id=version)
    if (snapshot := scan.snapshot()) is None and version is not None:
        newest = listed((each.snapshot_id for each in reversed(metadata.snapshots)), 5)
        raise FileError(f"{folder} has no snapshot {version}. Its newest are {newest}.")
    schema = scan.projection()
    names = _mapped_names(metadata.name_mapping())
    fields = [_field(field, names) for field in schema.fields]
    tasks, commits = _plan(metadata, io, snapshot.manifests(io) if snapshot else [], folder)
    deletes = cache(partial(_deletes, io))
    files = [
        DataFile(
            readable_path(task.file.file_path),
            task.file.file_size_in_bytes,
            task.file.record_count if task.file.record_count >= 0 else None,
            commits[task.file.file_path],
            _partition(task, metadata.specs(), fields),
            _packed(deletes(file).get(task.file.file_path, ()) for file in task.delete_files),
        )
        for task in tasks
    ]
    statistics = partial(_statistics, tasks, schema)
    version = snapshot.snapshot_id if snapshot else None
    return Snapshot(folder, version, fields, files, statistics, settings)


def _metadata(path: str) -> "TableMetadata":
    from pyiceberg.serializers import FromByteStream, GzipCompressor, NoopCompressor

    is_zipped = path.endswith((".gz.metadata.json", ".metadata.json.gz"))
    with open_file(path) as file:
        compressor = GzipCompressor() if is_zipped else NoopCompressor()
        return FromByteStream.table_metadata(file, compression=compressor)


def _newest(folder: str) -> str:
    """The metadata file with the highest number, if the folder leaves no doubt about it.

    A commit that lost a race leaves a file with the winner's number, and a table that was dropped
    leaves its files to the next one of that name.
    """
    inner = joined(folder, "metadata")
    found = filter(None, map(ICEBERG_METADATA.fullmatch, Folders().names(inner)))
    files = sorted((int(match[1]), joined(inner, match[0])) for match in found)
    counts = Counter(number for number, _ in files)
    if not files or counts[files[-1][0]] > 1:
        raise FileError(f"{inner} does not tell which version is committed. {_NAME_THE_FILE}")
    doubtful = [path for number, path in files if counts[number] > 1 or number == files[0][0]]
    table = _metadata(files[-1][1]).table_uuid
    if any(_metadata(path).table_uuid != table for path in doubtful):
        raise FileError(f"{inner} holds the versions of more than one table. {_NAME_THE_FILE}")
    return files[-1][1]


def _settings(properties: Mapping[str, str]) -> dict[str, str]:
    return {ours: properties[theirs] for theirs, ours in _SETTINGS.items() if theirs in properties}


def _mapped_names(mapping: Any) -> dict[int, list[str]]:
    """By id, the names of the fields in files that were adopted without ids."""
    names: dict[int, list[str]] = {}
    for field in mapping or ():
        names |= {field.field_id: field.names} | _mapped_names(field.fields)
    return names


def _field(field: Any, names: Mapping[int, list[str]]) -> Field:
    """pyiceberg's own way to Arrow types would take a second to import."""
    kind = field.field_type
    dtype: pl.DataType
    inner = [getattr(kind, own) for own in _MEMBERS if hasattr(kind, own)]
    children = tuple(_field(each, names) for each in getattr(kind, "fields", inner))
    if hasattr(kind, "fields"):
        dtype = pl.Struct({child.name: child.dtype for child in children})
    elif children:
        dtype = (pl.List if len(children) == 1 else pl.Map)(*(child.dtype for child in children))
    elif hasattr(kind, "scale"):
        dtype = pl.Decimal(kind.precision, kind.scale)
    else:
        dtype = _TYPES.get(str(kind), pl.Binary())
    stored_names = tuple(names.get(field.field_id, ()) if names else [field.name])
    return Field(field.name, dtype, field.field_id, stored_names, field.initial_default, children)


def _plan(
    metadata: "TableMetadata", io: Any, manifests: Sequence[Any], folder: str
) -> tuple[list["FileScanTask"], dict[str, int]]:
    """The files with their deletes, oldest first, and the snapshot that added each."""
    from pyiceberg.manifest import DataFileContent, FileFormat
    from pyiceberg.table import ManifestGroupPlanner

    commits: dict[str, int] = {}

    def note(entry: Any) -> bool:
        file = entry.data_file
        if file.content == DataFileContent.EQUALITY_DELETES:
            raise FileError(f"{folder} has equality deletes, which pyiceberg lacks. {_REWRITE}")
        if file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
            raise FileError(f"{folder} has {file.file_format.name} files. {_REWRITE}")
        commits[file.file_path] = entry.snapshot_id
        return True

    # The newest manifest is listed first.
    return list(ManifestGroupPlanner(metadata, io).plan_files(manifests[::-1], note)), commits


def _partition(task: "FileScanTask", specs: Any, fields: Sequence[Field]) -> dict[str, Any]:
    """The columns by which the file is partitioned as they are, which it need not hold."""
    values = {
        source.source_id: task.file.partition[place]
        for place, source in enumerate(specs[task.file.spec_id].fields)
        if str(source.transform) == "identity"
    }
    return {field.name: values[field.id] for field in fields if field.id in values}


def _deletes(io: Any, file: Any) -> dict[str, np.ndarray]:
    """By data file, the places of the rows that a delete file or a deletion vector takes out."""
    from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
    from pyiceberg.table.puffin import PuffinFile

    with io.new_input(file.file_path).open() as stream:
        data = stream.read()
    if file.file_format.name == "PUFFIN":
        vectors = deletion_vectors_from_puffin_file(PuffinFile(data))
        return {each.referenced_data_file: each.to_vector().to_numpy() for each in vectors}
    groups = pl.read_parquet(data, columns=["file_path", "pos"]).group_by("file_path")
    return {str(path): rows["pos"].to_numpy() for (path,), rows in groups}


def _packed(places: Iterable[Any]) -> np.ndarray | None:
    deleted = np.concatenate([np.empty(0, np.int64), *filter(len, places)])
    return np.packbits(np.bincount(deleted) > 0) if len(deleted) else None


def _statistics(tasks: Sequence[Any], schema: Any, field: Field) -> pl.DataFrame:
    from pyiceberg.conversions import from_bytes

    kind = schema.find_type(field.id)

    def bounds(recorded: Iterable[Any]) -> pl.Series:
        stored = [(each or {}).get(field.id) for each in recorded]
        values = [None if data is None else from_bytes(kind, data) for data in stored]
        return pl.Series(values, dtype=field.dtype)

    nulls = [(task.file.null_value_counts or {}).get(field.id) for task in tasks]
    low, high = (
        bounds(task.file.lower_bounds for task in tasks),
        bounds(task.file.upper_bounds for task in tasks),
    )
    return pl.DataFrame({"low": low, "high": high, "nulls": pl.Series(nulls, dtype=pl.Int64)})
