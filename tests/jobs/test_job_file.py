"""SQL, variables and sources in a job file, and what a run tells a monitor."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import offpolicy as op
from tests.lakes import Delta, Iceberg
from tests.samples import assert_same_result

SECRET = "hunter2 pa%41ss/word"
WINDOW = {"column": "at", "since": "2025-01-04", "before": "2025-01-07"}
SELECTED = pl.col("episode").is_between(72, 143)


def manifest(site):
    return json.loads((site.out / "manifest.json").read_text())


def everything_in(folder):
    """All that was published, with the tables unpacked."""
    files = [path for path in (folder / "runs").rglob("*") if path.is_file()]
    return "".join(
        pl.read_parquet(path).write_json() if path.suffix == ".parquet" else path.read_text()
        for path in files
    )


@pytest.mark.parametrize("window", [None, WINDOW])
def test_where_and_roles_in_sql(site, window):
    site.write(site.log.with_columns(revenue=pl.col("reward") + 2, cost=2, reward=None))
    columns = {
        "reward": {"sql": "revenue - cost"},
        "episode": [{"sql": "episode % 10"}, {"sql": "floor(episode / 10)"}],
        "propensity": {"sql": "propensity * 1"},
    }
    options = {"columns": columns, "window": window, "by": {"sql": "episode % 4 = 1 as first"}}
    options |= {"policies": {}, "targets": {"new": {"sql": "least(target, 1)"}}}
    for shop in (1, 1, 0):
        found = site.run(where=f"shop = {shop}", **options)
        rows = site.log.filter(SELECTED if window else True, shop=shop)
        by = (pl.col("episode") % 4 == 1).alias("first")
        rows = rows.with_columns(a=pl.col("episode") % 10, b=pl.col("episode") // 10)
        expected = op.evaluate(
            op.scan_logs(rows, episode=["a", "b"]), {"new": pl.col("target")}, by=by
        )
        assert_frame_equal(found.estimates, expected.estimates)
    assert manifest(site)["options"]["columns"]["reward"] == {"sql": "revenue - cost"}


def test_freshness_is_that_of_the_kept_episodes(site):
    site.write(site.log.with_columns(shop=pl.col("episode") < 100, second=pl.col("at").dt.epoch()))
    window = {"column": {"sql": "second / 1000"}, "unit": "ms", "days": 8}
    job = site.job(where="shop", window=window, gates={"episodes_above": 1})
    found = op.run(job, as_of="2025-01-10")
    newest = site.log.filter(pl.col("episode") < 100)["at"].max()
    assert found.newest_row == newest.replace(tzinfo=UTC).isoformat()
    assert f"it stops on {newest.date()}" in found.gates["found"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"where": "shop ="}, "where: .* is no SQL expression"),
        ({"where": "shops = 1"}, "Did you mean 'shop'"),
        ({"columns": {"reward": {"sql": "a +* b"}}}, "columns.reward: .* is no SQL expression"),
        ({"columns": {"reward": {"sq": "a"}}}, "an expression such as"),
        ({"columns": {"reward": {"sql": "revenue - cost"}}}, "no column 'revenue'"),
        ({"logs": {"table": "logs"}}, "is no Delta or Iceberg table"),
        ({"logs": {"table": "logs", "version": "new"}}, "logs.version: It should be a valid int"),
        ({"logs": {"query": "select 1"}}, "logs: Write it as"),
        ({"logs": {"path": "logs"}}, "logs: Write it as"),
        ({"logs": "${NOT_SET}", "gamma": "${NOR_THIS}"}, "2 mistakes:\n  logs: .* NOT_SET is not"),
        ({"out": "${HOME:-x}"}, r"Write a variable as \$\{NAME\}"),
        ({"cache": "policy.csv"}, "policy.csv is a file"),
        ({"scratch": "policy.csv/inner"}, "policy.csv is a file"),
        ({"window": {"before": "0001-02-01", "days": 90}}, "Give a date such as"),
        ({"window": {"select": "open"}}, "'started' or 'active'"),
    ],
)
def test_a_mistake_is_named(site, options, words):
    with pytest.raises(op.InputError, match=words):
        site.run(**options)


def test_variables_are_filled_once_and_never_published(site, monkeypatch, cli):
    folder = site.folder / SECRET
    folder.parent.mkdir()
    site.write(site.log.with_columns(key=pl.when(shop=1).then(pl.lit("${DAYS} top-secret"))))
    site.logs.rename(folder)
    for name, value in {"LOGS": SECRET, "DAYS": "3", "KEY": "${DAYS} top-secret"}.items():
        monkeypatch.setenv(name, value)
    options = {"logs": "${LOGS}", "out": "out", "where": "key = '${KEY}'", "report": "$${a}.html"}
    window = {"column": "at", "before": "2025-01-07", "days": "${DAYS}"}
    found = site.run(**options, window=window)
    assert_same_result(site.fresh(site.log.filter(SELECTED, shop=1)), found)
    assert manifest(site)["options"]["where"] == "key = '${KEY}'"
    assert (site.out / "${a}.html").exists()
    site.run(**options, bandit=True)
    said = everything_in(site.out)
    for mistake in (
        {"where": "key = '${KEY}' and shop = 7"},
        {"where": "key = = '${KEY}'"},
        {"logs": "${LOGS}/none"},
        {"policies": {"new": "${KEY}"}},
        {"scheduler": "${KEY}://127.0.0.1:1"},
        {"columns": {"reward": "${KEY}"}},
    ):
        done = cli("run", site.job(**options | mistake), "--format", "json")
        assert (done.code, "${" in done.out) == (2, True), done.err
        said += done.out + done.err
    assert "hunter2" not in said and "top-secret" not in said


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_a_table_now_and_at_a_version(site, kind):
    early = pl.col("episode") < 100
    table = kind(site.folder / "lake", site.log.filter(early))
    first = table.version
    table.append(site.log.filter(~early))
    now, then = (site.run(logs={"table": table.path} | pin) for pin in ({}, {"version": first}))
    assert_same_result(site.fresh(), now)
    assert_same_result(site.fresh(site.log.filter(early)), then)
    assert then.history["table_version"].to_list() == [table.version] * 2 + [first] * 2
    assert manifest(site)["inputs"]["source"]["version"] == first
    windowed = site.run(logs=table.path, window=WINDOW)
    assert_same_result(site.fresh(site.log.filter(SELECTED)), windowed)
    with pytest.raises(op.FileError, match="among the logs"):
        site.run(logs={"table": table.path}, out=f"{table.path}/out")


def test_a_query_gets_the_dates(site):
    pytest.importorskip("adbc_driver_sqlite")
    rows = site.log.with_columns(pl.col("at").dt.strftime("%F %T"))
    with closing(sqlite3.connect(site.folder / "log.db")) as database, database:
        database.execute(f"create table log ({', '.join(rows.columns)})")
        database.executemany(f"insert into log values ({','.join('?' * rows.width)})", rows.rows())
    query = (
        "select * from log where episode in (select episode from log where step = 0 "
        "and datetime(at) >= datetime(:since) and datetime(at) < datetime(:before))"
    )
    logs, window = {"query": query, "uri": "sqlite:///log.db"}, {"column": "at", "days": 3}
    found = op.run(site.job(logs=logs, window=window | {"lag_days": 2}), as_of="2025-01-09")
    assert_same_result(site.fresh(site.log.filter(SELECTED)), found)
    assert manifest(site)["options"]["logs"] == {"query": query}


def test_logs_from_python(site):
    renamed = site.log.rename({"reward": "gain"})
    job = site.job(logs=None, columns={"reward": "gain"}, window=WINDOW)
    expected = site.fresh(op.scan_logs(renamed.filter(SELECTED), reward="gain"))
    for logs in (renamed, renamed.lazy(), renamed.to_pandas()):
        assert_same_result(expected, op.run(job, logs=logs))
    scan = op.scan_logs(renamed, reward="gain")
    with pytest.raises(op.OptionError, match="settled the job's 'batch_rows', 'columns'"):
        op.run(job, logs=scan)
    job = site.job(logs="${NOT_SET}", batch_rows=None, window=WINDOW)
    assert_same_result(expected, op.run(job, logs=scan))
    with pytest.raises(op.FileError, match="among the logs"):
        op.run(job, logs=site.folder)


@pytest.mark.parametrize(
    ("options", "code", "status"),
    [
        ({}, 0, "passed"),
        ({"gates": {"lift_above": 99}}, 3, "gate_failed"),
        ({"gama": 1}, 2, "bad_input"),
    ],
)
@pytest.mark.parametrize("format", ["table", "json"])
def test_each_run_logs_one_line(site, cli, options, code, status, format):
    began = datetime.now(UTC).replace(microsecond=0)
    done = cli("run", site.job(**options), f"--format={format}")
    (line,) = (own for own in (done.out + done.err).splitlines() if own.startswith('{"time"'))
    assert line in (done.out if format == "table" else done.err)
    logged = json.loads(line)
    assert began <= datetime.fromisoformat(logged["time"]) <= datetime.now(UTC)
    assert (done.code, logged["exit_code"], logged["status"]) == (code, code, status)
    if code == 2:
        assert "Did you mean 'gamma'" in logged["error"]["message"]
    else:
        assert (logged["episodes"], len(logged["failed_gates"])) == (240, code // 3)
    if (code, format) == (0, "table"):
        assert done.err == ""


@pytest.mark.parametrize(
    "command", ["run none.toml", "run", "evaluate none.csv", "evaluate a.csv --gamma=é", "nothing"]
)
def test_an_error_is_json_too(cli, command):
    done = cli(*command.split(), "--format", "json")
    reply = json.loads(done.out)
    assert done.code == reply["exit_code"] == 2
    assert reply["error"]["message"] in done.err
