"""Logs as other tools save them give the estimate that a plain loop computes."""

import json
import math

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import offpolicy as op

TARGET = {(1, "left"): 0.25, (1, "right"): 0.75, (2, "left"): 0.4, (2, "right"): 0.6}
POLICY = pl.DataFrame(
    [(*pair, chance) for pair, chance in TARGET.items()],
    ["state", "action", "probability"],
    orient="row",
)
EPISODES = [
    [(1, "left", 1.5, 0.5), (2, "right", -2.25, 0.25)],
    [(1, "right", 0.0, 0.5), (2, "left", 3.5, 0.75), (2, "left", 1.0, 0.75)],
    [(2, "right", 4.0, 0.25)],
]
LOG = pl.DataFrame(
    [(number, step, *row) for number, rows in enumerate(EPISODES) for step, row in enumerate(rows)],
    ["episode", "step", "state", "action", "reward", "propensity"],
    orient="row",
)
OIS = sum(
    math.prod(TARGET[state, action] / chance for state, action, _, chance in rows)
    * sum(reward for _, _, reward, _ in rows)
    for rows in EPISODES
) / len(EPISODES)


def estimate(logs, policy=POLICY):
    table = op.evaluate(logs, {"new": policy}, estimators=["ois"]).estimates
    return table.filter(policy="new", estimator="ois")["value"].item()


def from_pandas(path):
    frame = LOG.to_pandas().astype({"state": float, "action": "category", "reward": "float32"})
    frame.sample(frac=1, random_state=0).to_parquet(path)


def from_pandas_with_keys_as_index(path):
    frame = LOG.to_pandas().astype({"episode": float, "step": float})
    frame.assign(state=pd.Categorical(frame["state"])).set_index(["episode", "step"]).to_parquet(
        path
    )


def from_spark(path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    (path / ".part-0.parquet.crc").write_bytes(b"crc")
    amounts = {"reward": pl.Decimal(10, 2), "propensity": pl.Decimal(38, 18)}
    table = LOG.cast({"state": pl.Decimal(10, 0), "step": pl.Int32, **amounts}).to_arrow()
    for number, part in enumerate((table[:3], table[:0], table[3:])):
        pq.write_table(part, path / f"part-{number}.parquet", flavor="spark", store_schema=False)


def from_duckdb(path):
    duckdb.from_arrow(LOG.to_arrow()).project(
        "episode::HUGEINT AS episode, step::UTINYINT AS step, state::UBIGINT AS state, "
        "action::ENUM('left', 'right') AS action, reward::DECIMAL(9, 2) AS reward, "
        "propensity::FLOAT AS propensity"
    ).write_parquet(str(path))


def daily_files_that_drift(path):
    path.mkdir()
    LOG[:1].cast({"episode": pl.Int8, "action": pl.Categorical}).write_parquet(path / "1.parquet")
    later = LOG[1:3].select(reversed(LOG.columns)).cast({"state": pl.Float64, "step": pl.UInt16})
    later.write_parquet(path / "2.parquet")
    LOG[3:].rename(str.upper).write_csv(path / "3.csv", separator=";", decimal_comma=True)


@pytest.mark.parametrize(
    "save",
    [from_pandas, from_pandas_with_keys_as_index, from_spark, from_duckdb, daily_files_that_drift],
)
def test_parquet_of_other_tools(tmp_path, save):
    save(tmp_path / "log.parquet")
    assert estimate(tmp_path / "log.parquet") == pytest.approx(OIS)


def test_a_spreadsheet_log_and_policy(tmp_path):
    rows = LOG.rename(str.title).write_csv(separator=";", decimal_comma=True)
    (tmp_path / "log.csv").write_text(f"\ufeffMarch;;;;;\n\n{rows};;;;;\n", newline="\r\n")
    (tmp_path / "policy.csv").write_text("State;left;right\n1;25%;75%\n2;40%;60%\n")
    assert estimate(tmp_path / "log.csv", tmp_path / "policy.csv") == pytest.approx(OIS)


def test_padded_ids_in_json_lines_stay_apart(tmp_path):
    ids = pl.col("episode").replace_strict({0: "7", 1: "07", 2: "007"})
    LOG.with_columns(ids).write_ndjson(tmp_path / "log.jsonl")
    assert estimate(tmp_path / "log.jsonl") == pytest.approx(OIS)


def test_a_bad_cell_among_decimal_commas_is_the_only_one_reported(tmp_path):
    rows = LOG.write_csv(separator=";", decimal_comma=True).replace("3,5", "#N/A")
    (tmp_path / "log.csv").write_text(rows)
    with pytest.raises(op.LogError, match="1 row"):
        estimate(tmp_path / "log.csv")


def test_converted_logs_need_no_flags(tmp_path, public_data):
    out = tmp_path / "log.parquet"
    op.convert(public_data / "vowpal-wabbit/dsjson_cb.json", "dsjson", out)
    assert estimate(out, 1 / pl.col("n_actions")) == pytest.approx(0.153453, abs=1e-6)
    op.convert(public_data / "rllib/cartpole_small.json", "rllib", out)
    assert estimate(out, pl.col("propensity")) == pytest.approx(34)
    source = public_data / "rllib/pendulum_small.json"
    op.convert(source, "rllib", out)
    total = sum(json.loads(line)["rewards"][0] for line in source.read_text().splitlines())
    assert op.evaluate(out).estimates["value"][0] == pytest.approx(total)
