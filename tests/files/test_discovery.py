"""Which files count, on disk and on an S3-compatible server on the loopback address."""

import glob
import gzip
import io
import os

import polars as pl
import pytest

import offpolicy as op
from tests import object_store

endpoint, on_s3 = object_store.endpoint, object_store.on_s3


def saved(write, *rewards):
    file = io.BytesIO()
    write(pl.DataFrame({"reward": rewards}, {"reward": pl.Float64}), file)
    return file.getvalue()


def parquet(*rewards):
    return saved(pl.DataFrame.write_parquet, *rewards)


def rows_and_mean(source):
    result = op.evaluate(op.scan_logs(source, bandit=True))
    return result.episodes, result.estimates["value"][0]


@pytest.fixture
def on_disk(tmp_path):
    def store(files):
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data)
        return str(tmp_path)

    return store


@pytest.fixture(params=["on_disk", "on_s3"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("marker", "words"),
    [
        ("_delta_log/00000000000000000000.json", "a Delta table.*scan_delta"),
        ("metadata/00001-9c12.metadata.json", "an Iceberg table.*scan_iceberg"),
        (".hoodie/hoodie.properties", "a Hudi table"),
        ("manifest/manifest-list-1-0", "a Paimon table"),
        ("_spark_metadata/0", "Spark streaming"),
        ("data/day=1/_committed_123", "commit markers"),
        ("data/day=1/_started_123", "commit markers"),
        ("delta_0000002_0000002_0000/bucket_00000", "transactional Hive"),
    ],
)
def test_a_table_folder_is_refused_however_it_is_named(store, marker, words):
    file = "lake/t/data/day=1/0.parquet"
    root = store({f"lake/t/{marker}": b"{}", file: parquet(1), "lake/plain/0.parquet": parquet(2)})
    for source in ("", "lake", "lake/t/", "lake/t/data", "lake/**/*.parquet", "lake/t/d*/*", file):
        with pytest.raises(op.FileError, match=words):
            op.scan_logs([f"{root}/lake/plain", f"{root}/{source}"])
    assert rows_and_mean(f"{root}/lake/plain") == (1, 2)


def test_a_delta_tables_files_are_refused_and_the_advice_works(tmp_path, monkeypatch):
    from deltalake import DeltaTable, write_deltalake

    table = tmp_path / "table"
    rows = pl.DataFrame({"reward": [1.0, 3.0], "day": 1})
    write_deltalake(table, rows.to_arrow(), partition_by="day")
    DeltaTable(table).update(updates={"reward": "reward + 1"})
    (tmp_path / "links").mkdir()
    (tmp_path / "latest").symlink_to(table / "day=1")
    (tmp_path / "links/0.parquet").symlink_to(next((table / "day=1").iterdir()))
    monkeypatch.chdir(table / "day=1")
    for read in (
        op.scan_logs,
        op.Policy,
        op.Model,
        lambda s: op.convert(s, "vw", tmp_path / "o.parquet"),
    ):
        whole = [] if read is op.scan_logs else [table]
        for source in (*whole, tmp_path / "latest", tmp_path / "links", type(table)(".")):
            with pytest.raises(op.FileError, match="a Delta table"):
                read(source)
    assert rows_and_mean(pl.scan_delta(str(table))) == rows_and_mean(table) == (2, 3)


def test_no_data_file_is_skipped_for_its_name(store):
    folders = ["site=shop.md", "site=a.tmp", "site=a.crc", "license=pro", "_day=1", ".day=1"]
    folders += ["site=_a", "license", "shop.md", "readme", "metadata", "base_20250101"]
    names = [f"{folder}/0.parquet" for folder in folders]
    names += ["license.parquet", "README-clicks.parquet", "_day=1.parquet"]
    beside = ["_SUCCESS", "_metadata", "_temporary/0.parquet", ".staging/0.parquet", "README.md"]
    beside += ["LICENSE", "LICENSE-MIT", "._day=1.parquet", "0.parquet.tmp", "a.tmp/0.parquet"]
    files = {name: parquet(n) for n, name in enumerate(names)} | dict.fromkeys(beside, parquet(99))
    root = store({f"logs/{name}": data for name, data in files.items()})
    for source in ("logs", "logs/*", "logs/**", "logs/**/*", "**/*.parquet"):
        assert rows_and_mean(f"{root}/{source}") == (15, pytest.approx(7))


def test_spelled_out_names_are_neither_patterns_nor_skipped(store):
    root = store({"e[12]/_in/a.parquet": parquet(1), "e1/_in/a.parquet": parquet(3)})
    for folder in ("e[12]", glob.escape("e[12]")):
        for rest in ("_in", "_in/a.parquet", "_in/*.parquet", "_*/*", "**/_in/*"):
            assert rows_and_mean(f"{root}/{folder}/{rest}") == (1, 1)
    assert rows_and_mean(f"{root}/e*/_in") == (2, 2)


def test_a_link_back_up_counts_nothing_twice(on_disk, tmp_path):
    on_disk({"a/0.parquet": parquet(1)})
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert rows_and_mean(tmp_path) == rows_and_mean(f"{tmp_path}/**/*.parquet") == (1, 1)


def test_parts_without_an_ending(store):
    files = {
        "000000_0": parquet(1),
        "part-1.c000.snappy": parquet(2),
        "2025.01.03": saved(pl.DataFrame.write_ipc, 3),
        "4.arrows": saved(pl.DataFrame.write_ipc_stream, 4),
        "20250105_abcde.gz": gzip.compress(b'{"reward": 5}\n'),
        "part-00006": b"reward,note\n6,a\n",
        "000007_0": b"",
    }
    assert rows_and_mean(store(files)) == (6, 3.5)


def test_an_empty_day_in_every_format(store):
    files = {f"a.{ending}": b"" for ending in ("csv", "tsv", "jsonl", "json", "csv.gz")}
    files |= {"b.csv": b"\xef\xbb\xbf\r\n", "b.jsonl": b"\n", "b.jsonl.gz": gzip.compress(b"")}
    files |= {"c.csv": b"reward,sample_weight\n", "d.csv": b'""\n', "c.parquet": parquet()}
    files |= {
        "c.arrow": saved(pl.DataFrame.write_ipc),
        "d.arrow": saved(pl.DataFrame.write_ipc_stream),
    }
    root = store(files | {"full.parquet": parquet(1, 2)})
    assert rows_and_mean(root) == (2, 1.5)
    with pytest.raises(op.InputError, match=r"a\.csv is empty"):
        rows_and_mean(f"{root}/a.*")
    with pytest.raises(op.InputError, match="has no rows"):
        rows_and_mean(f"{root}/c.*")


def test_a_policy_in_parts(store):
    files = {
        "0.csv": b"",
        "1": b"action,probability\na,0.25\n",
        "2.jsonl": b'{"action":"b","probability":0.75}',
    }
    root = store({f"run=[1]/{name}": data for name, data in files.items()})
    for source in ("run=[1]", glob.escape("run=[1]") + "/*"):
        assert op.Policy(f"{root}/{source}").table.rows() == [("a", 0.25), ("b", 0.75)]


@pytest.mark.parametrize("scheme", ["s3", "s3a", "s3n"])
def test_folder_markers_and_hadoops_schemes(on_s3, scheme):
    markers = ["t_$folder$", "t", "t/", "t/day=1_$folder$", "t/day=1", "t/day=1/", "t/day=2/"]
    files = {"t/day=1/0.parquet": parquet(1, 2), "p.csv": b"action\na\n"}
    root = on_s3(dict.fromkeys(markers, b"") | files).replace("s3", scheme, 1)
    for source in ("t", "t/", "t/*", "t/day=1", "t/day=1/0.parquet"):
        assert rows_and_mean(f"{root}/{source}") == (2, 1.5)
    assert op.Policy(f"{root}/p.csv").table.rows() == [("a", 1)]


def test_an_object_that_cannot_be_asked_for_is_named(on_s3):
    root = on_s3({"t/0.parquet": parquet(1), "t/day=1//0.parquet": parquet(2)})
    with pytest.raises(op.FileError, match="two slashes"):
        op.scan_logs(f"{root}/t")


def test_a_folder_above_that_may_not_be_listed(on_disk, tmp_path, monkeypatch):
    on_disk({"mine/0.parquet": parquet(1)})
    scandir = os.scandir

    def guarded(folder):
        if folder == str(tmp_path):
            raise PermissionError(folder)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", guarded)
    assert rows_and_mean(tmp_path / "mine") == (1, 1)
    with pytest.raises(op.FileError, match="permission to list"):
        op.scan_logs([tmp_path / "mine", tmp_path])
