"""`--as-of`, windows over active episodes, and the dates of the data."""

import json
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from benchmarks.buckets import latest_set
from benchmarks.jobs import published
from tests import object_store
from tests.jobs.conftest import FIRST_DAY, runs_in
from tests.object_store import objects
from tests.samples import assert_same_result, shuffled

endpoint, on_s3 = object_store.endpoint, object_store.on_s3
AT, START = pl.col("at"), pl.col("at").min().over("episode")
MOVING = {"column": "at", "days": 3}


def day(number):
    return FIRST_DAY + timedelta(number - 1)


def from_zero(rows):
    return rows.with_columns(pl.col("step") - pl.col("step").min().over("episode"))


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("layout", ["days", "by episode", "shuffled"])
def test_any_window_as_of_any_date_equals_the_rows_that_it_means(site, layout, cache):
    if layout != "days":
        log = shuffled(site.log) if layout == "shuffled" else site.log.sort("episode", "step")
        log.write_parquet(site.folder / "one.parquet")
    options = {"logs": "logs" if layout == "days" else "one.parquet", "cache": cache}
    rng = np.random.default_rng(0)
    for turn in range(6 if cache else 2):
        since, length, today = (int(rng.integers(*r)) for r in ((2, 5), (1, 6), (5, 10)))
        select, ends = ("started", "active")[turn % 2], (day(since), day(since + length))
        window = {"column": "at", "select": select, "since": str(ends[0]), "before": str(ends[1])}
        found = op.run(
            site.job(**options, window=window, estimators="wpdis"), as_of=day(today).date()
        )
        seen = site.log.filter(day(today) > AT)
        rows = seen.filter((START if select == "started" else AT).is_between(*ends, closed="left"))
        assert_same_result(site.fresh(from_zero(rows), estimators="wpdis"), found)
        recorded = found.history.select("oldest_row", "newest_row").row(-1)
        assert recorded == tuple(
            t.replace(tzinfo=UTC) for t in (rows["at"].min(), rows["at"].max())
        )


def test_streams_that_never_end_are_cut_to_the_window(site):
    streams = site.log.with_columns(episode=pl.int_range(pl.len()) % 40)
    streams = streams.with_columns(step=pl.int_range(pl.len()).over("episode"))
    site.write(streams)
    (site.logs / "2025-01-01.parquet").unlink()
    job = site.job(window=MOVING | {"select": "active"}, gates={"episodes_above": 39}, gamma=0.9)
    found = op.run(job, as_of="2025-01-09")
    rows = streams.filter(AT.is_between(day(6), day(9), closed="left"))
    assert_same_result(site.fresh(from_zero(rows), gamma=0.9), found)
    assert found.gates["found"].len() == 1
    assert "taken over from the logger" in found.summary()
    site.write(streams.filter(pl.int_range(pl.len()) != streams["at"].search_sorted(day(7))))
    with pytest.raises(op.LogError, match="skips a step"):
        op.run(job, as_of="2025-01-09")


def test_an_episode_that_the_window_cuts_has_not_ended_by_itself(site):
    site.write(site.log.with_columns(truncated=False))
    window = {"column": "at", "select": "active", "since": "2025-01-04", "before": "2025-01-07"}
    rows = site.log.with_columns(goes_on=AT.max().over("episode") >= day(7))
    rows = rows.filter(AT.is_between(day(4), day(7), closed="left"))
    rows = rows.with_columns(truncated=pl.col("goes_on") & (AT.max().over("episode") == AT))
    found = site.run(window=window, horizon=3)
    assert found.truncated_share > 0
    assert_same_result(site.fresh(from_zero(rows), horizon=3), found)


def test_a_backfill_leaves_the_latest_set_alone(site, cli):
    job = site.job(window=MOVING, keep=3, report=True)
    newest = op.run(job, as_of="2025-01-09")
    cache = set((site.out / ".offpolicy-cache").iterdir())
    fills = [
        cli("run", job, "--as-of", f"2025-01-0{n}", "--format", "json").json for n in (6, 5, 4)
    ]
    assert (site.out / "latest").resolve().name == newest.run
    assert published(site.out / "latest").equals(newest.estimates)
    assert pl.read_parquet(site.out / "estimates.parquet").equals(newest.estimates)
    history = pl.read_parquet(site.out / "history.parquet")
    assert [when.day for when in history["as_of"]] == [9, 9, 6, 6, 5, 5, 4, 4]
    kept = {path.name for path in (site.out / "runs").iterdir()}
    assert kept == {newest.run, fills[0]["run"], fills[2]["run"]}
    assert not any(fill["is_latest"] for fill in fills)
    assert cache <= set((site.out / ".offpolicy-cache").iterdir())
    (site.out / ".offpolicy-history").unlink()
    again = op.run(job, as_of=date(2025, 1, 9))
    assert (again.is_latest, again.reused) == (True, again.batches)
    assert published(site.out).equals(again.estimates)
    assert again.history.head(-2).equals(history)


def test_a_backfill_in_a_bucket(site, on_s3, endpoint):
    out = f"{on_s3({})}/out"
    job = site.job(out=out, columns={"time": "at", "step": "step"}, cache=False)
    tonight, fill = op.run(job), op.run(job, as_of="2025-01-05")
    assert_same_result(site.fresh(site.log.filter(day(5) > AT)), fill)
    stored = objects(endpoint, out)
    assert latest_set(stored)["estimates.parquet"].equals(tonight.estimates)
    assert runs_in(pl.read_parquet(stored["history.parquet"])) == [tonight.run, fill.run]
    assert op.run(job).history.head(-2).equals(fill.history)


@pytest.mark.parametrize(
    ("as_of", "window", "words"),
    [
        ("2025-01-05", None, "must hide the rows"),
        ("31.01.2025", MOVING, "takes a date"),
        ("2025-01-05T06:00", MOVING, "takes a date"),
        ("0001-01-01", MOVING, "takes a date"),
        (datetime.now(UTC).date() + timedelta(2), MOVING, "has not begun"),
        ("2024-01-01", MOVING, "starts within the window"),
    ],
)
def test_dates_that_are_refused(site, cli, as_of, window, words):
    done = cli("run", site.job(window=window), "--as-of", as_of)
    assert (done.code, words in done.err) == (2, True)


def test_a_log_with_times_is_dated_without_a_window(site):
    site.write(site.log.with_columns(time="at"))
    silent = (datetime.now(UTC).date() - site.log["at"].max().date()).days
    gates = [{"newest_within_days": silent + 1}, {"newest_within_days": silent - 1}]
    found = site.run(gates=gates, reward_range=[-20, 50])
    assert found.gates["passed"].to_list() == [True, False]
    assert found.newest_row == site.log["at"].max().replace(tzinfo=UTC).isoformat()
    assert json.loads((site.out / "manifest.json").read_text())["result"]["oldest_row"] == (
        "2025-01-01T00:00:00+00:00"
    )
    assert found.history["as_of"][0] == date.fromisoformat(found.run[:10])


@pytest.mark.parametrize("time", [{}, {"time": "step"}, {"time": pl.lit("soon")}])
def test_a_log_without_dates_has_none(site, time):
    site.write(site.log.with_columns(**time))
    assert site.run().newest_row is None
    with pytest.raises(op.InputError, match="date"):
        site.run(gates={"newest_within_days": 1})


def test_volume_is_gated_in_each_segment(site):
    gates = [{"episodes_above": 119}, {"episodes_above": 120}]
    found = site.run(by="shop", gates=gates, reward_range=[-20, 50]).gates
    assert found.select("found", "passed").rows() == [("120", True)] * 2 + [("120", False)] * 2


def test_a_segment_may_be_called_as_a_date_of_the_history(site):
    site.write(site.log.with_columns(as_of="shop"))
    history = [site.run(by="as_of") for _ in range(2)][-1].history
    assert (history["by_as_of"].to_list(), history["as_of"].dtype) == ([0, 0, 1, 1] * 2, pl.Date)


def test_a_backfill_refuses_a_condition_that_counts_from_today(site):
    job = site.job(where="at >= current_date - 100000", window={"column": "at"})
    assert op.run(job).episodes == 240
    with pytest.raises(op.OptionError, match="cannot move the current date"):
        op.run(job, as_of="2025-01-08")
