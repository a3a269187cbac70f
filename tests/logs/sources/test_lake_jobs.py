"""Whatever is done to a table, a job on it equals a fresh evaluation of its library's rows."""

import json
import random
from datetime import date, timedelta

import polars as pl
import pytest

import offpolicy as op
from offpolicy.logs.sources.lake.rows import FileReader
from tests.jobs.conftest import Site
from tests.lakes import Iceberg, either_format
from tests.samples import assert_same_result, close

pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")
FIRST, AT, EPISODE = date(2025, 1, 1), pl.col("at"), pl.col("episode")


def in_days(site):
    """Rows are ordered by `at`, so that the log stays sound whichever of them are deleted."""
    log = site.log.select("episode", "at", "state", "action", "reward", "propensity", "shop")
    return log.with_columns(day=(AT.dt.day() - 1).cast(pl.Int64)).partition_by("day")


def random_history(kind, seed, folder, steps):
    rng, site = random.Random(seed), Site.at(folder)
    days = in_days(site)
    partition = rng.choice([None, "day", "shop"])
    lake = kind(folder, pl.concat(days[4:7]), partition, enableDeletionVectors="true")
    waiting, batch_rows = days[7:] + days[:4], rng.choice([40, 200, 750_000])

    def overwrite():
        day = rng.choice(lake.rows()["day"].unique().sort())
        rows = days[day].with_columns(pl.col("reward") * rng.choice([1, 2]))
        lake.overwrite(as_now(rows), f"day = {day}")

    def as_now(rows):
        return rows.with_columns(added="shop") if "added" in lake.rows() else rows

    def some_episodes():
        first = rng.randrange(240)
        return f"episode >= {first} and episode < {first + 12}"

    operations = [
        *2 * [lambda: waiting and lake.append(as_now(waiting.pop(0)))],
        overwrite,
        lambda: lake.raise_rewards(some_episodes()),
        lambda: lake.delete(f"{some_episodes()} and state = 1"),
        lambda: lake.mark_deleted(rng.randrange(11) == EPISODE % 11),
        lake.compact,
        lambda: "added" in lake.rows() or lake.add_column(),
    ]
    since = where = None
    for step in range(steps):
        if step % len(operations) == 0:
            rng.shuffle(operations)
        operations[step % len(operations)]()
        if rng.random() < 0.4:
            since = rng.choice([None, FIRST + timedelta(rng.randrange(2, 6))])
            where = rng.choice([None, "shop = 1", "episode >= 110"])
        rows = lake.rows().filter(pl.sql_expr(where or "true"))
        window = since and {"column": "at", "since": str(since), "before": "2025-01-08"}
        if since:
            rows = rows.filter(AT.dt.date().min().over(EPISODE).is_between(since, date(2025, 1, 7)))
        options = {"window": window, "where": where, "batch_rows": batch_rows}
        found = site.run(logs=lake.path, columns={"time": "at"}, gamma=0.9, **options)
        assert_same_result(site.fresh(op.scan_logs(rows, time="at"), gamma=0.9), found)
        assert str(lake.version) in json.dumps(
            json.loads((site.out / "manifest.json").read_text())["inputs"]
        )


@either_format
@pytest.mark.parametrize("seed", [1])
def test_random_operations(kind, seed, tmp_path):
    random_history(kind, seed, tmp_path, steps=10)


@pytest.fixture
def days_opened(monkeypatch):
    days, stored = set(), FileReader.stored

    def noting(reader):
        days.add(reader.file.partition["day"])
        return stored(reader)

    monkeypatch.setattr(FileReader, "stored", noting)
    return days


@either_format
def test_a_change_has_only_its_own_day_read(kind, tmp_path, days_opened):
    site = Site.at(tmp_path)
    log = site.log.with_columns(day=EPISODE // 24)
    lake = kind(tmp_path, log.filter(pl.col("day") < 9), "day")
    site.run(logs=lake.path, batch_rows=None)
    for change, days in [
        (lambda: lake.append(log.filter(day=9)), {9}),
        (lambda: lake.raise_rewards("episode = 80"), {3}),
        (lambda: lake.delete("day = 0"), set()),
    ]:
        change()
        days_opened.clear()
        assert_same_result(site.fresh(lake.rows()), site.run(logs=lake.path, batch_rows=None))
        assert days_opened == days


@either_format
def test_a_window_opens_only_the_files_near_it(kind, tmp_path, days_opened):
    site = Site.at(tmp_path)
    log = pl.concat(in_days(site))
    lake, window = (
        kind(tmp_path, log, "day"),
        {"since": "2025-01-05", "column": "at", "before": "2025-01-07"},
    )
    found = site.run(logs=lake.path, columns={"time": "at"}, window=window)
    expected = op.scan_logs(log.filter(EPISODE.is_between(96, 143)), time="at")
    assert_same_result(site.fresh(expected), found)
    assert days_opened == {3, 4, 5, 6, 10}


def test_other_deletes_of_as_many_rows_are_noticed(tmp_path):
    site = Site.at(tmp_path)
    lake = Iceberg(tmp_path, site.log)
    first = lake.version
    for row in (0, 1):
        lake.mark_deleted(pl.col("pos") == row)
        found = site.run(logs=lake.path, bandit=True, estimators=["wis"]).estimates
        assert found["value"][0] == close(lake.rows()["reward"].mean())
        lake.table.manage_snapshots().rollback_to_snapshot(first).commit()
