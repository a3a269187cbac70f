"""A table gives the rows that its own library gives."""

import json
import shutil
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import offpolicy as op
from offpolicy.logs import LakeTable
from tests import object_store
from tests.lakes import Delta, Iceberg, either_format
from tests.samples import assert_same_result, example

endpoint, on_s3, relay = object_store.endpoint, object_store.on_s3, object_store.relay

LOG, POLICY, _ = example(episodes=120)
LOG = LOG.select("episode", "step", "state", "action", "reward", "propensity")
LOG = LOG.with_columns(shop=pl.col("episode") % 3)
EARLY, LATE = LOG.filter(pl.col("episode") < 60), LOG.filter(pl.col("episode") >= 60)


def assert_rows(source, expected, **options):
    found = op.annotate(op.scan_logs(source, **options)).collect().select(expected.columns)
    assert_frame_equal(found.sort("episode", "step"), expected.sort("episode", "step"))


@either_format
@pytest.mark.parametrize("partition", [None, "shop"])
def test_only_live_rows_are_read(kind, partition, tmp_path):
    lake = kind(tmp_path, EARLY, partition)
    lake.append(LATE)
    lake.delete("episode >= 100")
    lake.raise_rewards("state = 1")
    expected = LOG.filter(pl.col("episode") < 100)
    expected = expected.with_columns(pl.col("reward") + (pl.col("state") == 1))
    for source in (lake.path, Path(lake.path), [f"file://{lake.path}/"], lake.table):
        assert_rows(source, expected, batch_rows=200)


@either_format
def test_a_scan_stays_on_its_version_and_an_old_one_can_be_named(kind, tmp_path, cli):
    lake = kind(tmp_path, EARLY)
    first, logs = lake.version, op.scan_logs(lake.path)
    lake.overwrite(LATE)
    assert_same_result(op.evaluate(logs, POLICY), op.evaluate(EARLY, POLICY))
    assert logs.source.record == {
        "format": kind.name,
        "table": lake.path,
        "version": first,
        "files": 1,
    }
    assert_rows(LakeTable(lake.path, first), EARLY)
    assert_rows(LakeTable(lake.table, first), EARLY)
    assert_rows(lake.path, LATE)
    with pytest.raises(op.FileError, match="77"):
        LakeTable(lake.path, 77)


@either_format
def test_every_command_takes_a_table(kind, tmp_path, cli):
    lake = kind(tmp_path, LOG, "shop")
    lake.delete("episode >= 60")
    EARLY.write_parquet(plain := tmp_path / "plain.parquet")
    POLICY.write_csv(policy := tmp_path / "policy.csv")
    for command, table in [
        (["evaluate", "--policy", policy], "estimates"),
        (["check"], "profile"),
        (["values"], "values"),
        (["learn"], "policy"),
    ]:
        found, expected = (
            pl.DataFrame(cli(command[0], log, *command[1:], "--format", "json").json[table])
            for log in (lake.path, plain)
        )
        assert_frame_equal(found, expected)
    train, test = tmp_path / "a.parquet", tmp_path / "b.parquet"
    assert cli("split", lake.path, "--train", train, "--test", test).code == 0
    assert_rows([train, test], EARLY)
    assert cli("annotate", lake.path, "--out", train).code == 0
    assert_rows(train, EARLY)
    assert "among the inputs" in cli("annotate", lake.path, "--out", f"{lake.path}/a.parquet").err


@pytest.mark.parametrize(
    ("kind", "how"), [(Delta, {}), (Iceberg, {}), (Iceberg, {"kind": "vector"})]
)
def test_rows_that_are_marked_as_deleted_are_left_out(kind, how, tmp_path, client):
    named = LOG.with_columns(shop=pl.format("a b%é {}", "shop") if kind is Delta else "shop")
    lake = kind(tmp_path, named, "shop", enableDeletionVectors="true")
    files, episode = lake.files(), pl.col("episode")
    lake.mark_deleted(episode % 7 == 0, **how)
    lake.mark_deleted((episode % 3 == 1) | (episode > 110), **how)
    expected = named.filter(episode % 7 != 0, episode % 3 != 1, episode <= 110)
    assert (lake.files(), lake.rows().height) == (files, expected.height)
    assert_rows(lake.path, expected)
    assert_rows(lake.path, expected, batch_rows=17)
    logs = op.scan_logs(lake.path, batch_rows=40)
    found = op.evaluate(logs, POLICY, executor=client.get_executor(pure=False))
    assert_same_result(found, op.evaluate(expected, POLICY))


def test_equality_deletes_are_refused(tmp_path):
    lake = Iceberg(tmp_path, LOG)
    lake.mark_deleted(pl.col("episode") == 1, "equality")
    with pytest.raises(op.FileError, match=r"equality deletes.*Compact"):
        op.scan_logs(lake.path)


def test_an_unknown_delta_feature_is_refused(tmp_path):
    lake = Delta(tmp_path, LOG)
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("rowsElsewhere",))
    lake.commit({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(op.FileError, match=r"(?i)rowsElsewhere"):
        op.scan_logs(lake.path)


NESTED = LOG.with_columns(
    context=pl.when(pl.col("step") > 0).then(pl.struct(a="state", b="action")),
    items=pl.concat_list(pl.struct(a="state", b="action")),
)
SWAPS = {"state": "action", "action": "state", "a": "b", "b": "a"}


def swapped(rows):
    inner = pl.struct(b="state", a="action")
    context = pl.when(pl.col("step") > 0).then(inner)
    return rows.with_columns(context=context, items=pl.concat_list(inner)).rename(
        SWAPS, strict=False
    )


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_columns_go_by_their_mapping(mode, tmp_path):
    lake = Delta(tmp_path, NESTED, "shop", columnMapping_mode=mode)
    (metadata,) = lake.logged("metaData")
    schema = json.loads(metadata["schemaString"], object_hook=_with_swapped_name)
    lake.commit({"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert_frame_equal(lake.rows().sort("episode", "step"), swapped(NESTED))
    assert_rows(lake.path, swapped(NESTED))


def _with_swapped_name(field):
    return field | {"name": SWAPS[field["name"]]} if field.get("name") in SWAPS else field


def test_iceberg_columns_go_by_their_ids(tmp_path):
    from pyiceberg.types import DoubleType, LongType

    narrow = NESTED.with_columns(pl.col("step").cast(pl.Int32), note=1.5)
    lake = Iceberg(tmp_path, narrow, "shop")
    first = lake.version
    for prefix, one, other in [
        ("", "state", "action"),
        ("context.", *"ab"),
        ("items.element.", *"ab"),
    ]:
        for old, new in [(one, "spare"), (other, one), ("spare", other)]:
            lake.table.update_schema().rename_column(prefix + old, new).commit()
    lake.table.update_schema().update_column("step", LongType()).delete_column("note").commit()
    lake.table.update_schema().add_column("note", DoubleType()).commit()
    expected = swapped(NESTED).with_columns(note=pl.lit(None, pl.Float64))
    assert_frame_equal(lake.rows().sort("episode", "step"), expected)
    assert_rows(lake.path, expected)
    assert_rows(LakeTable(lake.path, first), narrow)


def test_small_files_of_two_schemas_are_read_together(tmp_path):
    rows = LOG.with_columns(day=pl.col("episode") // 15)
    lake = Iceberg(tmp_path, rows.filter(pl.col("day") % 4 < 2), "day")
    for old, new in [("state", "spare"), ("action", "state"), ("spare", "action")]:
        lake.table.update_schema().rename_column(old, new).commit()
    rows = rows.rename(SWAPS, strict=False)
    lake.append(rows.filter(pl.col("day") % 4 >= 2))
    assert_rows(lake.path, rows)


def test_iceberg_files_without_ids_go_by_the_name_mapping(tmp_path):
    lake = Iceberg(tmp_path, EARLY)
    LATE.write_parquet(adopted := tmp_path / "late.parquet")
    lake.table.add_files([str(adopted)])
    lake.table.update_schema().rename_column("reward", "spend").commit()
    assert_rows(lake.path, LOG.rename({"reward": "spend"}), reward="spend")


@either_format
def test_a_new_column_is_null_in_old_files(kind, tmp_path):
    lake = kind(tmp_path, EARLY)
    lake.add_column()
    lake.append(late := LATE.with_columns(added="state"))
    assert_rows(lake.path, pl.concat([EARLY, late], how="diagonal"))
    with pytest.raises(op.LogError, match="'added' is null"):
        op.evaluate(op.scan_logs(lake.path, reward="added"))


@either_format
@pytest.mark.parametrize(
    "value",
    ["x y%/é=", date(2025, 1, 2), datetime(2025, 1, 2, 3, tzinfo=UTC), True, Decimal("1.5")],
)
def test_partitions_keep_their_values_and_types(kind, value, tmp_path):
    rows = LOG.with_columns(part=pl.when(shop=1).then(pl.lit(value)))
    (folder := tmp_path / "a bé").mkdir()
    assert_rows(kind(folder, rows, "part").path, rows)


@either_format
def test_other_types_stop_nothing(kind, tmp_path):
    pairs = pa.array([[("k", {"a": 1})]] * LOG.height, pa.map_(pa.string(), pa.struct({"a": "i8"})))
    rows = LOG.with_columns(
        pl.Series("pairs", pairs), raw=pl.lit(b"\0"), numbers=pl.concat_list("reward", "reward")
    ).rename({"shop": "^s.op$"})
    assert_rows(kind(tmp_path, rows).path, rows.select(pl.nth(range(6)), "pairs", "raw", "numbers"))


def test_sparks_old_times_and_narrow_types_are_converted(tmp_path):
    rows = LOG.with_columns(at=datetime(2025, 1, 2, 3, 4, 5, 6, UTC))
    lake = Delta(tmp_path, rows[:0])
    file, stored = Path(lake.path, "old.parquet"), rows.cast({"step": pl.Int16}).to_arrow()
    pq.write_table(stored, file, use_deprecated_int96_timestamps=True, store_schema=False)
    add = {"path": file.name, "partitionValues": {}, "size": file.stat().st_size}
    lake.commit({"add": add | {"modificationTime": 1, "dataChange": True}})
    assert_rows(lake.path, rows)


def test_a_delta_file_without_statistics_is_counted(tmp_path):
    lake = Delta(tmp_path, EARLY)
    LATE.write_parquet(file := Path(lake.path, "late.parquet"))
    add = {"path": file.name, "partitionValues": {}, "size": file.stat().st_size}
    lake.commit({"add": add | {"modificationTime": 1, "dataChange": True}})
    assert_rows(lake.path, LOG)


def test_an_iceberg_folder_that_leaves_doubt_is_refused(tmp_path):
    lake = Iceberg(tmp_path, EARLY)
    older = lake.table.metadata_location
    lake.append(LATE)
    assert_rows(older, EARLY)
    lost = shutil.copy(older, Path(lake.table.metadata_location).with_name("00002-0.metadata.json"))
    with pytest.raises(op.FileError, match=r"which version is committed. Name the metadata file"):
        op.scan_logs(lake.path)
    lake.delete("episode >= 100")
    assert_rows(lake.path, LOG.filter(pl.col("episode") < 100))
    lost.unlink()
    again = Iceberg(tmp_path, LATE)
    with pytest.raises(op.FileError, match="more than one table"):
        op.scan_logs(again.path)
    assert_rows(again.table.metadata_location, LATE)


@either_format
def test_faults_of_a_table_are_told(kind, tmp_path, cli):
    lake = kind(tmp_path, LOG)
    (file,) = lake.files()
    EARLY.write_parquet(file)
    assert f"but its table lists {LOG.height}" in cli("check", lake.path).err
    Path(file).unlink()
    assert "vacuumed or expired" in cli("check", lake.path).err
    lake.delete("episode >= 0") if kind is Iceberg else lake.table.delete()
    assert "has no rows" in cli("check", lake.path).err
    for file in Path(lake.path).rglob("*.json"):
        file.write_text("{")
    outcome = cli("check", lake.path)
    assert (outcome.code, "cannot be read as a table" in outcome.err) == (2, True)


@either_format
def test_a_missing_library_is_named(kind, tmp_path, monkeypatch):
    lake, module = kind(tmp_path, EARLY), "deltalake" if kind is Delta else "pyiceberg"
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(op.OptionError, match=f"pip install {module} .*'{kind.name}'"):
        op.scan_logs(lake.path)


def on_a_bucket(kind, bucket, endpoint):
    keys = {"access-key-id": object_store.KEY, "secret-access-key": object_store.SECRET}
    keys |= {"region": "us-east-1", "endpoint": endpoint}
    options = {f"s3.{name}": text for name, text in keys.items()}
    if kind is Delta:
        options = {f"AWS_{name.replace('-', '_').upper()}": text for name, text in keys.items()}
        options["AWS_ALLOW_HTTP"] = "true"
    lake = kind(f"{bucket}/a b", LOG, "shop", options)
    lake.delete("episode >= 60")
    return lake


@either_format
def test_a_table_object_brings_its_own_credentials(kind, on_s3, endpoint, relay, monkeypatch):
    lake = on_a_bucket(kind, on_s3({}), endpoint)
    if kind is Delta:
        lake.options["AWS_ENDPOINT"] = relay.url
    else:
        lake.catalog.properties["s3.endpoint"] = relay.url
        lake.table = lake.catalog.load_table("shop.log")
    table = lake.table
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "someone-else")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    relay.requests.clear()
    assert_rows(table, EARLY)
    assert any(path.endswith(".parquet") for _, path in relay.requests)
    assert {key for key, _ in relay.signers} == {object_store.KEY}


@either_format
def test_a_failing_server_is_no_fault_of_the_table(kind, on_s3, endpoint, relay, cli):
    path = on_a_bucket(kind, on_s3({}), endpoint).path
    for ending in [".parquet"] + [".avro"] * (kind is Iceberg):
        relay.fault = lambda _, url, ending=ending: object_store.FAIL if ending in url else None
        outcome = cli("check", path)
        assert (outcome.code, "failed or stalled" in outcome.err) == (1, True)


@either_format
def test_a_table_on_s3(kind, on_s3, endpoint):
    lake = on_a_bucket(kind, on_s3({}), endpoint)
    assert_rows(lake.path, EARLY)
    with pytest.raises(op.FileError, match="name that folder itself"):
        op.scan_logs(f"{lake.path}/**/*.parquet")
