from datetime import date

import polars as pl
import pytest

import offpolicy as op
from tests.samples import assert_same_result, close, example, row

LOG, POLICY, _ = example(episodes=100)
EXPECTED = op.evaluate(LOG, POLICY)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.parquet", pl.DataFrame.write_parquet),
        ("log [1].arrow", pl.DataFrame.write_ipc),
        ("log.csv", pl.DataFrame.write_csv),
        ("log.tsv", lambda frame, path: frame.write_csv(path, separator="\t")),
        ("log.jsonl", pl.DataFrame.write_ndjson),
    ],
)
def test_every_format(tmp_path, name, write):
    write(LOG.rename({"reward": " Reward", "episode": "EPISODE"}), tmp_path / name)
    assert_same_result(op.evaluate(op.scan_logs(tmp_path / name, batch_rows=70), POLICY), EXPECTED)


@pytest.mark.parametrize(
    "convert", [pl.DataFrame.lazy, pl.DataFrame.to_arrow, pl.DataFrame.to_pandas]
)
def test_every_frame(convert):
    assert_same_result(op.evaluate(convert(LOG), convert(POLICY)), EXPECTED)


def test_files_count_in_natural_order_and_markers_are_skipped(tmp_path):
    for number, part in enumerate(LOG.drop("step").iter_slices(17)):
        part.write_parquet(tmp_path / f"part-{number}.parquet")
    (tmp_path / "_temporary").mkdir()
    for marker in ("_SUCCESS", ".part-0.parquet.crc", "README.md", "_temporary/part-0.parquet"):
        (tmp_path / marker).write_text("not data")
    everything = list(tmp_path.glob("part-*"))
    for source in (tmp_path, f"{tmp_path}/**/*.parquet", everything, [tmp_path, everything[0]]):
        assert_same_result(op.evaluate(op.scan_logs(source, batch_rows=40), POLICY), EXPECTED)


def test_hive_partitions_serve_as_keys_and_segments(tmp_path):
    for day, shop, reward in ((1, "007", 1), (2, "007", 3), (2, "a%2Fb", 8)):
        folder = tmp_path / f"day=2025-01-0{day}" / f"shop={shop}"
        folder.mkdir(parents=True)
        pl.DataFrame({"id": [0, 0], "step": [0, 1], "reward": reward}).write_parquet(
            folder / "0.parquet"
        )
    result = op.evaluate(op.scan_logs(tmp_path, episode=["day", "shop", "id"]), by=["shop", "day"])
    assert result.estimates.select("shop", "day", "value").rows() == [
        ("007", date(2025, 1, 1), 2),
        ("007", date(2025, 1, 2), 6),
        ("a/b", date(2025, 1, 2), 16),
    ]


def test_types_and_column_order_may_drift(tmp_path):
    keys = pl.col("episode", "step", "state", "action")
    LOG[:101].with_columns(keys.cast(pl.UInt8)).write_parquet(tmp_path / "1.parquet")
    LOG[101:200].with_columns(keys.cast(pl.Float64)).write_parquet(tmp_path / "2.parquet")
    LOG[200:].select(reversed(LOG.columns)).write_csv(tmp_path / "3.csv")
    LOG.clear().select("state").write_parquet(tmp_path / "4.parquet")
    assert op.evaluate(tmp_path, POLICY).estimates["upper"].to_list() == close(
        EXPECTED.estimates["upper"].to_list()
    )


def test_roles_may_be_expressions():
    log = LOG.with_columns(depth=pl.col("state") + 0.5, cost=-pl.col("reward")).drop(
        "state", "reward"
    )
    logs = op.scan_logs(log, state=pl.col("depth").floor(), reward=-pl.col("cost"))
    assert row(op.evaluate(logs, POLICY))["value"] == close(row(EXPECTED)["value"])


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("2.parquet", lambda path: path.write_bytes(b"PAR1 half"), "2.parquet cannot be read"),
        ("2.parquet", lambda path: path.touch(), "2.parquet cannot be read"),
        ("2.parquet", LOG.drop("reward").write_parquet, "2.parquet has no column 'reward'"),
        ("2.parquet", LOG.with_columns(state=pl.date(2025, 1, 1)).write_parquet, "cannot match"),
        ("1.parquet.bak", LOG.write_parquet, "does not tell the format"),
        ("2.csv", lambda path: path.write_text("7,0,1.5\n"), "2.csv has a row of values but no"),
        ("1.parquet~", LOG.write_parquet, "does not tell the format"),
        ("000000_0", lambda path: path.write_bytes(b"ORC\xff\x00"), "does not tell the format"),
        ("000000_0", lambda path: path.write_text("1\x012\n"), "does not tell the format"),
        ("000000_0", lambda path: path.write_bytes(b"PAR1 half"), "000000_0 cannot be read"),
    ],
)
def test_a_bad_file_among_good_ones_is_named(tmp_path, name, write, words):
    LOG.write_parquet(tmp_path / "1.parquet")
    write(tmp_path / name)
    with pytest.raises(op.InputError, match=words):
        op.evaluate(tmp_path, POLICY)


def test_damage_inside_a_file_is_named(tmp_path):
    path = tmp_path / "log.parquet"
    LOG.write_parquet(path)
    data = path.read_bytes()
    path.write_bytes(data[:4] + b"\xff" * 600 + data[604:])
    with pytest.raises(op.FileError, match=r"log\.parquet cannot be read"):
        op.evaluate(path)


@pytest.mark.parametrize("source", ["", "nothing.parquet", "*.csv"])
def test_a_source_without_files(tmp_path, source):
    with pytest.raises(op.FileError, match=r"no data files|no file"):
        op.scan_logs(tmp_path / source)


def test_a_split_keeps_episodes_and_clusters_whole():
    log, _, _ = example(episodes=2000)
    log = log.with_columns(user=pl.col("episode") // 4)
    sides = op.split(op.scan_logs(log, batch_rows=999), 0.25, cluster="user")
    train, test = (op.annotate(side).collect() for side in sides)
    assert train.height + test.height == log.height
    assert not set(train["user"]) & set(test["user"])
    assert test["user"].n_unique() == pytest.approx(125, abs=30)


@pytest.mark.parametrize("damaged", [False, True])
def test_many_small_files_with_partitions(tmp_path, damaged):
    log = LOG.with_columns(day=pl.col("episode") // 10)
    log.write_parquet(tmp_path, partition_by="day")
    for path in tmp_path.rglob("*.parquet"):
        pl.read_parquet(path, hive_partitioning=False).drop("day", strict=False).write_parquet(path)
    if damaged:
        path = next((tmp_path / "day=4").iterdir())
        path.write_bytes(b"PAR1" + b"\xff" * 200 + path.read_bytes()[204:])
        with pytest.raises(op.FileError, match="day=4"):
            op.evaluate(tmp_path, POLICY)
    else:
        for by in (None, "day"):
            assert_same_result(
                op.evaluate(tmp_path, POLICY, by=by), op.evaluate(log, POLICY, by=by)
            )
