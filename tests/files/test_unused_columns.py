"""A sound table is read, whatever its other columns hold and however its keys are typed."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import offpolicy as op

LOG = pa.table({"state": [0, 0], "action": [0, 1], "reward": [1.0, 5.0], "propensity": [0.5, 0.5]})
POLICY = pa.table({"state": [0, 0], "action": [0, 1], "probability": [0.25, 0.75]})
VALUE = 0.25 * 1 + 0.75 * 5
OFFSET = pa.timestamp("us", "+05:30")
IN_PARQUET = {
    "offset": [pa.array([1, 2], OFFSET)],
    "offsets in lists": [pa.array([[1], [2]], pa.list_(OFFSET))],
    "wide decimal": [pa.array([Decimal(1), None], pa.decimal256(60, 2))],
    "list view": [pa.array([[1], [2]], pa.list_view(pa.int64()))],
    "repeated name": [pa.array([1, 2]), pa.array(["a", "b"])],
}
IN_ARROW = IN_PARQUET | {
    "interval": [pa.array([(1, 1, 1), None], pa.month_day_nano_interval())],
    "runs": [pa.RunEndEncodedArray.from_arrays([2], [1])],
    "union": [
        pa.UnionArray.from_sparse(
            pa.array([0, 1], pa.int8()), [LOG[0].chunk(0), pa.array(["a", "b"])]
        )
    ],
}


def beside(table, columns, name="other"):
    return pa.table([*columns, *table.columns], [name] * len(columns) + table.column_names)


def stored(table, form, path):
    if form == "frame":
        return table
    path = path.with_suffix(".parquet" if form == "parquet" else ".arrow")
    writer = {"parquet": pq.ParquetWriter, "file": pa.ipc.new_file, "stream": pa.ipc.new_stream}
    with writer[form](path, table.schema) as file:
        for batch in table.to_batches(1):
            file.write_batch(batch)
    return path


def assert_read(log, policy):
    logs = op.scan_logs(log, bandit=True)
    estimates = op.evaluate(logs, {"new": policy}).estimates
    assert estimates.filter(policy="new", estimator="ois")["value"].item() == pytest.approx(VALUE)
    annotated = op.annotate(logs).collect()
    assert annotated["reward"].to_list() == [1, 5]
    return annotated


@pytest.mark.parametrize(
    ("form", "kind"),
    [("parquet", kind) for kind in IN_PARQUET]
    + [(form, kind) for form in ("file", "stream", "frame") for kind in IN_ARROW],
)
def test_arrow_types_that_polars_lacks(tmp_path, capfd, form, kind):
    log = stored(beside(LOG, IN_ARROW[kind]), form, tmp_path / "log")
    policy = stored(beside(POLICY, IN_ARROW[kind]), form, tmp_path / "policy")
    kept = [name.strip() for name in assert_read(log, policy).columns]
    assert kept.count("other") == len(IN_ARROW[kind])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("value", ["interval 5 second", "'POINT(1 2)'::geometry", "1::variant"])
def test_duckdbs_types(tmp_path, capfd, value):
    path = tmp_path / "log.parquet"
    duckdb.from_arrow(LOG).select(f"*, {value} as other").write_parquet(str(path))
    assert_read(path, POLICY)
    assert capfd.readouterr().err == ""


def test_a_time_with_an_offset_keeps_its_instant(tmp_path):
    log = stored(beside(LOG, IN_PARQUET["offset"]), "parquet", tmp_path / "log")
    assert assert_read(log, POLICY)["other"][0] == datetime(1970, 1, 1, 0, 0, 0, 1, UTC)


def with_odd_columns(table):
    odd = {"mixed": [1, "a"], 7: [1j, 2j], ("a", "b"): [object(), None], "huge": [2**70, 1]}
    odd |= {"images": [np.eye(2), np.eye(3)], "sparse": pd.arrays.SparseArray([0, 1])}
    odd |= {"period": pd.period_range("2025", periods=2), "bins": pd.cut([1, 2], 2)}
    odd |= {"zoned": pd.to_datetime(["2025-03-01T10:00:00+05:30"] * 2)}
    return pd.concat([table.to_pandas(), pd.DataFrame(odd), pd.DataFrame({7: [1, 2]})], axis=1)


def test_pandas_columns_of_any_name_and_type():
    annotated = assert_read(with_odd_columns(LOG), with_odd_columns(POLICY).set_index("state"))
    assert annotated["mixed"].to_list() == ["1", "a"]
    with pytest.raises(op.LogError, match="'mixed' holds values of mixed"):
        op.evaluate(op.scan_logs(with_odd_columns(LOG), bandit=True, state="mixed"), POLICY)


@pytest.mark.parametrize("form", [pl.DataFrame.clone, pl.DataFrame.lazy])
def test_polars_objects(form):
    other = pl.Series("other", [object(), 1], pl.Object)
    assert_read(*(form(pl.DataFrame(table).with_columns(other)) for table in (LOG, POLICY)))


def test_text_files(tmp_path):
    for name, table in {"log": LOG, "policy": POLICY}.items():
        times = pa.array(["2025-01-01T00:00Z", "2025-01-01T00:00"])
        frame = beside(table, [times, times]).to_pandas()
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        other = {"score": float("nan"), "low": [-float("inf")], "note": 'a " NaN', "id": 2**80}
        lines = (json.dumps(other | row) for row in table.to_pylist())
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    assert_read(tmp_path / "log.csv", tmp_path / "policy.csv")
    logs = op.scan_logs(tmp_path / "log.jsonl", bandit=True)
    assert op.evaluate(logs, tmp_path / "policy.jsonl").headlines["value"][-1] == pytest.approx(
        VALUE
    )


@pytest.mark.parametrize("form", ["parquet", "file", "stream", "frame"])
def test_a_repeated_column_that_is_needed_is_refused(tmp_path, form):
    log = stored(beside(LOG, [LOG[0]], "reward"), form, tmp_path / "log")
    with pytest.raises(op.InputError, match="two columns called 'reward'"):
        op.evaluate(op.scan_logs(log, bandit=True))


@pytest.mark.parametrize("claimed", [0, 2, 16])
def test_a_footer_that_miscounts_its_rows(tmp_path, claimed):
    pq.write_table(pa.table({"reward": [100.0, 100]}), tmp_path / "b.parquet")
    pq.write_table(pa.table({"reward": [1.0, 2, 3, 4, 5, 6]}), path := tmp_path / "a.parquet")
    # The count, zigzag-coded, stands before the list of row groups.
    wrong = b"\x16" + bytes([2 * claimed]) + b"\x19\x1c"
    path.write_bytes(path.read_bytes().replace(b"\x16\x0c\x19\x1c", wrong))
    assert pq.read_metadata(path).num_rows == claimed
    result = op.evaluate(op.scan_logs(tmp_path, bandit=True, batch_rows=4))
    assert (result.episodes, result.estimates["value"][0]) == (8, pytest.approx(221 / 8))


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Float16, pl.Decimal(10, 2)])
@pytest.mark.parametrize("other", [pl.String, pl.Float64])
def test_numbers_and_text_are_one_key_across_files(tmp_path, dtype, other):
    for number, each in enumerate((dtype, other)):
        rows = pl.DataFrame({"shop": ["30", "0.1"], "reward": [float(number), 10.0 + number]})
        rows.cast({"shop": each}).write_parquet(tmp_path / f"{number}.parquet")
    result = op.evaluate(op.scan_logs(tmp_path, bandit=True), by="shop")
    assert sorted(result.estimates["value"]) == [0.5, 10.5]


def test_a_policy_in_16_bit_floats():
    exact = np.random.default_rng(0).dirichlet(np.ones(7), 200)
    wide = pl.DataFrame(exact.astype(np.float16), list("abcdefg")).with_row_index("state")
    long = wide.unpivot(index="state", variable_name="action", value_name="probability")
    for table in (wide, long):
        found = op.Policy(table).table.sort("state", "action")["probability"]
        assert found.to_numpy() == pytest.approx(exact.ravel(), abs=1e-3)
    typed = pl.DataFrame({"action": [0, 1], "probability": pl.Series([0.7, 0.3], dtype=pl.Float16)})
    assert op.Policy(typed).table["probability"].to_list() == [0.7, 0.3]
    with pytest.raises(op.PolicyError, match="do not sum to 1"):
        op.Policy(typed.with_columns(probability=pl.Series([0.7, 0.29], dtype=pl.Float16)))


@pytest.mark.parametrize("source", [pd.Series([1.0]), pl.Series([1.0]), {"reward": [1.0]}])
def test_what_is_no_frame_is_refused(source):
    with pytest.raises(op.OptionError, match="Expected a path or a"):
        op.scan_logs(source)


def test_a_job_on_a_stream_beside_an_empty_day(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/1.jsonl").touch()
    stored(beside(LOG, IN_ARROW["offset"]), "stream", tmp_path / "logs/2")
    (tmp_path / "job.toml").write_text('logs = "logs"\nout = "out"\nbandit = true')
    assert [op.run(tmp_path / "job.toml").estimates["value"][0] for _ in range(2)] == [3, 3]
