"""Tables that `deltalake` and `pyiceberg` write and read, behind one set of operations.

Neither library writes deletes that leave a file in place, so `mark_deleted` follows the formats'
specifications, and the libraries' readers confirm what it wrote.
"""

import base64
import json
import struct
import time
import uuid
import zlib
from pathlib import Path
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pytest

_Z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
_B85 = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"


def _bitmap(places):
    """The form of a deletion vector that both formats share."""
    return struct.pack("<iqi", 1681511377, 1, 0) + _roaring(places)


def _roaring(places):
    return pytest.importorskip("pyroaring").BitMap(places).serialize()


def _framed(data):
    return struct.pack(">i", len(data)) + data + struct.pack(">I", zlib.crc32(data))


class Delta:
    name = "delta"

    def __init__(self, folder, rows, partition=None, options=None, **properties):
        self.library = pytest.importorskip("deltalake")
        self.path, self.options, self.marked = f"{folder}/log", options, {}
        settings = {f"delta.{name.replace('_', '.')}": text for name, text in properties.items()}
        self._write(rows, partition_by=partition, configuration=settings)

    @property
    def table(self):
        return self.library.DeltaTable(self.path, storage_options=self.options)

    @property
    def version(self):
        return self.table.version()

    def rows(self):
        return pl.DataFrame(self.table.scan())

    def files(self):
        return sorted(self.table.file_uris())

    def append(self, rows):
        self._write(rows, mode="append", schema_mode="merge" if "added" in rows else None)

    def overwrite(self, rows, condition=None):
        self._write(rows, mode="overwrite", predicate=condition)

    def delete(self, condition):
        self.table.delete(condition)

    def raise_rewards(self, condition):
        self.table.update({"reward": "reward + 1"}, predicate=condition)

    def compact(self):
        self.table.optimize.compact()
        self.table.create_checkpoint()

    def add_column(self):
        self.table.alter.add_columns(self.library.Field("added", "long"))

    def mark_deleted(self, condition):
        """Needs `enableDeletionVectors`, and a log that has not been cut short."""
        actions = []
        for add in self._live():
            path = Path(self.path, unquote(add["path"]))
            rows = pl.read_parquet(path, hive_partitioning=False).with_row_index()
            if places := set(rows.filter(condition)["index"]) | self.marked.get(path, set()):
                self.marked[path], name, data = places, uuid.uuid4(), _bitmap(places)
                Path(self.path, f"deletion_vector_{name}.bin").write_bytes(b"\1" + _framed(data))
                text = base64.b85encode(name.bytes).translate(bytes.maketrans(_B85, _Z85)).decode()
                vector = {"storageType": "u", "pathOrInlineDv": text, "offset": 1}
                vector |= {"sizeInBytes": len(data), "cardinality": len(places)}
                gone = {key: add[key] for key in ("path", "deletionVector") if key in add}
                gone |= {"dataChange": True, "deletionTimestamp": int(time.time() * 1000)}
                actions += [{"remove": gone}, {"add": add | {"deletionVector": vector}}]
        self.commit(*actions)

    def commit(self, *actions):
        lines = map(json.dumps, [{"commitInfo": {"operation": "WRITE"}}, *actions])
        Path(self.path, f"_delta_log/{self.version + 1:020}.json").write_text("\n".join(lines))

    def logged(self, kind):
        commits = sorted(Path(self.path, "_delta_log").glob("*.json"))
        actions = (json.loads(line) for file in commits for line in file.read_text().splitlines())
        return [action[kind] for action in actions if kind in action]

    def _live(self):
        live = set(self.files())
        adds = {add["path"]: add for add in self.logged("add")}
        return [add for path, add in adds.items() if f"{self.path}/{unquote(path)}" in live]

    def _write(self, rows, **options):
        self.library.write_deltalake(self.path, rows, storage_options=self.options, **options)


class Iceberg:
    name = "iceberg"

    def __init__(self, folder, rows, partition=None, options=None, **properties):
        pytest.importorskip("pyiceberg")
        from pyiceberg.catalog.memory import InMemoryCatalog

        self.catalog = InMemoryCatalog("test", warehouse=str(folder), **options or {})
        self.catalog.create_namespace("shop")
        self.table = self.catalog.create_table(
            "shop.log", rows.to_arrow().schema, properties=properties
        )
        self.path = self.table.location()
        if partition:
            with self.table.update_spec() as update:
                update.add_identity(partition)
        self.append(rows)

    @property
    def version(self):
        return self.table.current_snapshot().snapshot_id

    def rows(self):
        return pl.from_arrow(self.table.scan().to_arrow())

    def files(self):
        return sorted(task.file.file_path for task in self.table.scan().plan_files())

    def append(self, rows):
        self.table.append(rows.to_arrow())

    def overwrite(self, rows, condition="true"):
        self.table.overwrite(rows.to_arrow(), condition)

    def delete(self, condition):
        self.table.delete(condition)

    def raise_rewards(self, condition):
        rows = self.rows().filter(pl.sql_expr(condition))
        self.overwrite(rows.with_columns(pl.col("reward") + 1), condition)

    def compact(self):
        self.overwrite(self.rows())

    def add_column(self):
        with self.table.update_schema() as update:
            update.union_by_name(pa.schema([("added", pa.int64())]))

    def mark_deleted(self, condition, kind="positions"):
        from pyiceberg.manifest import DataFile, DataFileContent, FileFormat

        files = []
        for task in self.table.scan().plan_files():
            source = task.file.file_path
            rows = pl.read_parquet(source, hive_partitioning=False).with_row_index("pos")
            if places := rows.filter(condition)["pos"].to_list():
                path = Path(self.path, uuid.uuid4().hex)
                if kind == "vector":
                    path.write_bytes(_puffin(source, places))
                else:
                    pl.DataFrame({"file_path": source, "pos": places}).write_parquet(path)
                file = DataFile.from_args(
                    content=DataFileContent(2 if kind == "equality" else 1),
                    file_path=str(path),
                    file_format=FileFormat.PUFFIN if kind == "vector" else FileFormat.PARQUET,
                    partition=task.file.partition,
                    record_count=len(places),
                    file_size_in_bytes=path.stat().st_size,
                )
                file.spec_id = task.file.spec_id
                files.append(file)
        with self.table.transaction() as changes, changes.update_snapshot().fast_append() as new:
            writer_of = new.new_manifest_writer
            new.new_manifest_writer = lambda spec: _for_deletes(writer_of(spec))
            for file in files:
                new.append_data_file(file)


def _for_deletes(writer):
    from pyiceberg.manifest import ManifestContent

    writer.content = lambda: ManifestContent.DELETES
    return writer


def _puffin(source, places):
    blob = _framed(_bitmap(places))
    facts = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    facts |= {"offset": 4, "length": len(blob), "properties": {"referenced-data-file": source}}
    footer = json.dumps({"blobs": [facts]}).encode()
    return b"PFA1" + blob + b"PFA1" + footer + struct.pack("<ii", len(footer), 0) + b"PFA1"


either_format = pytest.mark.parametrize("kind", [Delta, Iceberg], ids=["delta", "iceberg"])
