"""Queries of a real PostgreSQL server, which is started here if it is installed, and of SQLite."""

import gc
import os
import signal
import socket
import sys
import threading
import time
import traceback
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from urllib.parse import quote

import polars as pl
import pytest

import offpolicy as op
from offpolicy.logs import Query
from tests.jobs.conftest import Site, timed_log
from tests.postgres import PASSWORD, connected, postgres_server, programs
from tests.samples import assert_same_result

LOG, POLICY = timed_log()
ALL = "select * from log"


def filled(uri, rows=LOG):
    with connected(uri) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("log", rows.to_arrow(compat_level=pl.CompatLevel.oldest()))
    return uri


@pytest.fixture(scope="module")
def postgres():
    if "OFFPOLICY_REQUIRE_POSTGRES" not in os.environ:
        pytest.importorskip("adbc_driver_postgresql")
        if programs() is None:
            pytest.skip("PostgreSQL is not installed")
    with postgres_server() as uri:
        yield filled(uri)


@pytest.fixture(scope="module")
def sqlite(tmp_path_factory):
    pytest.importorskip("adbc_driver_sqlite")
    rows = LOG.with_columns(pl.col("at").dt.strftime("%F %T"))
    return filled(f"sqlite:///{tmp_path_factory.mktemp('sql')}/a b.db", rows)


@pytest.fixture(params=["postgres", "sqlite"])
def uri(request):
    return request.getfixturevalue(request.param)


def rows_of(sql, uri, **parameters):
    (part,) = op.scan_logs(Query(sql, uri, parameters)).parts
    return part.scan().collect()


def test_a_query_equals_its_rows(uri, cli, client):
    logs = op.scan_logs(Query(f"{ALL} order by reward; -- all", uri), batch_rows=100)
    expected = op.evaluate(LOG, POLICY)
    assert_same_result(op.evaluate(logs, POLICY), expected)
    assert_same_result(
        op.evaluate(logs, POLICY, executor=client.get_executor(pure=False)), expected
    )
    found = cli("check", uri, "--query", ALL, "--where", "shop = 1", "--format", "json").json
    assert found["steps"] == LOG.filter(shop=1).height
    assert "needs a query" in cli("check", uri).err


def test_it_runs_once_and_leaves_no_file(uri, tmp_path):
    logs = op.scan_logs(
        Query("select random() as reward from log", uri), bandit=True, scratch=tmp_path
    )
    assert op.annotate(logs).collect().equals(op.annotate(logs).collect())
    assert len(list(tmp_path.iterdir())) == 1
    del logs
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_parameters_are_values_and_never_sql(uri):
    since = datetime(2025, 1, 3, 2, tzinfo=timezone(timedelta(hours=2)))
    sql = """select ':since' as "a:b", :text as text, episode /* :no */ from log
             where at >= :since and at < :day and shop = :shop and :shop = 1 -- :none"""
    text = "'); drop table log; -- \\ :shop"
    rows = rows_of(sql, uri, since=since, day=date(2025, 1, 5), shop=1, text=text, unused=None)
    at = pl.col("at").is_between(datetime(2025, 1, 3), datetime(2025, 1, 5), "left")
    assert sorted(rows["episode"]) == sorted(LOG.filter(at, shop=1)["episode"])
    assert rows.row(0)[:2] == (":since", text)
    with pytest.raises(op.OptionError, match=r":since, which has no value. Use ':day'"):
        Query(sql, uri, {"day": 1, "text": "", "since": None})


def test_a_query_cannot_write(uri):
    for sql in ("delete from log", "delete from log returning *", "commit; delete from log"):
        with pytest.raises(op.InputError):
            rows_of(sql, uri)
    assert rows_of(ALL, uri).height == LOG.height


def test_rows_need_an_order(uri):
    bare = "select episode, reward, row_number() over (order by step) as n from log"
    with pytest.raises(op.LogError, match="without ORDER BY"):
        op.evaluate(Query(bare, uri))
    found = op.evaluate(Query(f"{bare} order by episode, step", uri), gamma=0.5)
    assert found.estimates["value"][0] == pytest.approx(
        op.evaluate(LOG, gamma=0.5).estimates["value"][0]
    )


def test_mistakes_are_told(uri, cli):
    for sql, words in [
        ("select rewad from log", "rewad"),
        (f"{ALL} where step < 0", "has no rows"),
        ("/* nothing */", "one SELECT"),
    ]:
        outcome = cli("evaluate", uri, "--query", sql)
        assert (outcome.code, words in outcome.err) == (2, True)


def test_the_types_of_postgres(postgres):
    with connected(postgres) as connection, connection.cursor() as cursor:
        cursor.execute("create type offer as enum ('café')")
    assert rows_of("select 'café'::offer", postgres).item() == "café"
    key = uuid.UUID(int=7 << 100)
    sql = f"""select 1.50::numeric as price, 12::numeric as whole, 1e30::numeric + 1 as long,
        null::numeric as none, 'NaN'::numeric as nan, '{key}'::uuid as key,
        array[1.5] as list,
        '2025-01-01 09:00+09'::timestamptz as at, '1 day'::interval as span, '{{}}'::jsonb as json,
        '10.0.0.1'::inet as address, 1 as twice, 2 as twice"""
    row = rows_of(sql, postgres).row(0, named=True)
    assert row["nan"] != row["nan"]
    assert [row[name] for name in ("price", "whole", "long", "none", "key", "list", "at")] == [
        *(1.5, 12, str(10**30 + 1), None, str(key), [1.5]),
        datetime(2025, 1, 1, tzinfo=UTC),
    ]
    late = "select repeat('x', 1000), case when n < 40000 then 1 else 1.5 end as x"
    assert rows_of(f"{late} from generate_series(1, 40000) n", postgres)["x"].sum() == 40_000.5


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("1 / (n - n)", op.FileError),
        ("pg_terminate_backend(pg_backend_pid())::int", ConnectionError),
    ],
)
def test_a_query_that_breaks_off_gives_no_rows(postgres, fault, error, tmp_path):
    sql = f"""select repeat('x', 1000), case when n < 40000 then 1 else {fault} end as reward
              from generate_series(1, 50000) n"""
    with pytest.raises(error):
        op.scan_logs(Query(sql, postgres), scratch=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_uri_may_limit_the_time(postgres):
    with pytest.raises(op.FileError, match="statement timeout"):
        rows_of("select pg_sleep(600)::text", f"{postgres}?options=-c%20statement_timeout%3D1s")


@pytest.mark.parametrize("rows", [1, 40_000])
def test_a_query_can_be_interrupted(postgres, rows, tmp_path):
    sql = f"""select repeat('x', 1000), case when n = {rows} then pg_sleep(600)::text end
              from generate_series(1, {rows}) n"""
    sleeping = "select pid from pg_stat_activity where wait_event = 'PgSleep'"

    def interrupt():
        with connected(postgres) as connection, connection.cursor() as cursor:
            while not cursor.execute(sleeping).fetchall():
                time.sleep(0.05)
        signal.raise_signal(signal.SIGUSR1)

    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        op.scan_logs(Query(sql, postgres), scratch=tmp_path)
    signal.signal(signal.SIGUSR1, usual)
    assert not list(tmp_path.iterdir())
    with pytest.raises(op.LogError, match="has no rows"):
        rows_of(sleeping, postgres)


def test_no_password_is_shown(postgres, cli, tmp_path, monkeypatch):
    encoded, place = quote(PASSWORD, safe=""), postgres.partition("@")[2]
    query = Query(ALL, postgres)
    logs = op.scan_logs(query)
    assert cli("evaluate", postgres, "--query", ALL, "--report", tmp_path / "a.html").code == 0
    shown = [repr(query), repr(logs), str(query.record), (tmp_path / "a.html").read_text()]
    assert all(place in text for text in shown)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        wrong = {
            postgres.replace("s3cr3t", "s3cr3t2"): 2,
            postgres.replace(encoded, PASSWORD): 2,
            postgres.replace(encoded, "12/s3cr3t"): 2,
            postgres.replace(encoded, "s3cr3t%zz"): 2,
            postgres.replace("postgresql", "mysql"): 2,
            f"{postgres}?unknown=1": 2,
            f"postgresql://analyst@{place}?password=a&s3cr3t": 2,
            f"postgresql://analyst@{place}?password=a=s3cr3t": 2,
            "host=127.0.0.1 password=s3cr3t": 2,
            postgres.replace(place, f"127.0.0.1:{closed.getsockname()[1]}"): 1,
        }
        for uri, code in wrong.items():
            outcome = cli("evaluate", uri, "--query", ALL)
            assert outcome.code == code, outcome.err
            with pytest.raises((op.InputError, ConnectionError)) as caught:
                op.scan_logs(Query(ALL, uri))
            assert caught.value.__context__ is None
            shown += [outcome.err, *traceback.format_exception(caught.value)]
    shown += [cli("evaluate", postgres).err, cli("evaluate", ALL, "--query", postgres).err]
    assert [text for text in shown if "s3cr3t" in text] == []
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert rows_of(ALL, f"postgres://analyst@{place}").height == LOG.height


def test_a_job_binds_its_window_and_publishes_no_password(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", postgres)
    site = Site.at(tmp_path)
    started = "select episode from log where at >= :since and at < :before"
    logs = {"query": f"{ALL} where episode in ({started})", "uri": "${WAREHOUSE}"}
    window = {"column": "at", "since": "2025-01-03", "before": "2025-01-06"}
    found = site.run(logs=logs, window=window, report=True)
    assert_same_result(site.fresh(LOG.filter(pl.col("episode").is_between(48, 119))), found)
    files = [file.read_bytes() for file in site.out.rglob("*") if file.is_file()]
    assert any(started.encode() in data for data in files)
    assert not any(b"s3cr3t" in data for data in files)


def test_a_missing_driver_or_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql", None)
    with pytest.raises(op.OptionError, match=r"pip install adbc-driver-postgresql .*'sql'"):
        rows_of(ALL, "postgresql://127.0.0.1/shop")
    pytest.importorskip("adbc_driver_sqlite")
    with pytest.raises(op.FileError, match="no such file"):
        rows_of(ALL, f"sqlite:///{tmp_path}/none.db")
    assert not list(tmp_path.iterdir())
