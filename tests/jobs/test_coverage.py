"""A gate passes only on the data that was meant, and files outside the window do not matter."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from tests.jobs.test_window import SELECTED, WINDOW
from tests.samples import assert_same_result, shuffled

STOPPED, LEFT_OUT = "the log reaches the window's end", "most of the window's rows count"


def failures(site, log, window, gate=None, **options):
    """The gates that fail on these rows, in which the policy is plainly better."""
    is_chosen = np.arange(log.height) % 2 == 0
    reward = np.random.default_rng(0).normal(is_chosen)
    log = log.with_columns(reward=reward, propensity=0.5, new=np.where(is_chosen, 0.6, 0.4))
    log.write_parquet(site.folder / "feed.parquet")
    options |= {"logs": "feed.parquet", "policies": {}, "targets": {"new": "new"}}
    gates = {"ess_above": 10} | (gate or {})
    run = site.run(window={"column": "day"} | window, gates=gates, **options)
    failed = run.gates.filter(passed=False)["gate"].to_list()
    assert run.passed == (not failed)
    return failed


def feed(rows_by_age):
    today = datetime.now(UTC).date()
    days = [today - timedelta(age) for age, rows in rows_by_age.items() for _ in range(rows)]
    return pl.DataFrame({"day": days})


def daily(*ages):
    return dict.fromkeys(range(*ages), 200)


@pytest.mark.parametrize(
    ("rows", "window", "has_stopped"),
    [
        (daily(1, 40), {"days": 28}, False),
        (daily(1, 4), {"days": 28}, False),
        (daily(3, 40), {"days": 28}, False),
        (daily(4, 40), {"days": 28}, True),
        (daily(26, 40), {"days": 28}, True),
        (daily(26, 40) | {1: 1, -400: 500}, {"days": 28}, True),
        (daily(26, 28) | daily(10, 12), {"days": 28}, True),
        (daily(3, 40), {"days": 3}, True),
        (daily(7, 40, 7), {"days": 28}, False),
        (daily(14, 50, 7), {"days": 42}, True),
        (daily(8, 40), {"days": 7, "lag_days": 7}, False),
        (daily(13, 40), {"days": 7, "lag_days": 7}, True),
        (daily(26, 40), {"lag_days": 0}, True),
        (daily(26, 40), {"since": "2000-01-01"}, False),
        (daily(1, 9), {"before": "2200-01-01"}, False),
    ],
)
def test_a_feed_that_has_stopped_fails(site, rows, window, has_stopped):
    found = failures(site, feed(rows), window, bandit=True, batch_rows=3000)
    assert found == [STOPPED] * has_stopped


@pytest.mark.parametrize(("days", "expected"), [(9, []), (8, ["newest_within_days = 8"])])
def test_a_gate_may_say_how_long_a_silence_is_allowed(site, days, expected):
    gate = {"newest_within_days": days}
    assert failures(site, feed(daily(10, 14)), {"days": 28}, gate, bandit=True) == expected
    with pytest.raises(op.OptionError, match=r"needs a \[window\]"):
        site.run(gates=gate)


@pytest.mark.parametrize("order", [lambda log: log, shuffled])
@pytest.mark.parametrize(
    ("old", "select", "fails"),
    [(200, {}, False), (201, {}, True), (360, {"select": "started"}, False)],
)
def test_a_window_may_not_leave_out_most_rows_unasked(site, order, old, select, fails):
    days = {date(2024, 11, 1): old, date(2025, 1, 10): 400, date(2025, 1, 20): 400}
    log = pl.concat(
        pl.DataFrame({"episode": range(customers), "day": day}) for day, customers in days.items()
    )
    window = {"since": "2025-01-01", "before": "2025-01-21"} | select
    for _ in range(2):
        found = failures(site, order(log), window, columns={"time": "day"}, batch_rows=150)
        assert found == [LEFT_OUT] * fails


def test_the_share_left_out_follows_a_moving_window_through_the_cache(site):
    for first in (3, 4, 5):
        since, before = datetime(2025, 1, first), datetime(2025, 1, first + 2)
        rows = site.log.with_columns(start=pl.col("at").min().over("episode"))
        rows = rows.filter(pl.col("at").is_between(since, before, "left"))
        run = site.run(window={"column": "at", "since": str(since), "before": str(before)})
        assert f"{(rows['start'] < since).mean():.0%} of the window's rows" in " ".join(run.notes)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize("batch_rows", [100, 10_000])
@pytest.mark.parametrize(
    "older",
    [
        lambda rows: rows.select("episode", "at"),
        lambda rows: rows.with_columns(sample_weight=2.0, terminated=False),
        lambda rows: rows.with_columns(state=pl.col("state") + 0.5, reward=pl.col("at")),
    ],
)
def test_files_outside_the_window_may_have_any_schema(site, older, ending, batch_rows):
    for day in ("01", "03", "10"):
        rows = pl.read_parquet(path := site.logs / f"2025-01-{day}.parquet")
        path.unlink()
        getattr(older(rows), f"write_{ending}")(path.with_suffix(f".{ending}"))
    expected = op.evaluate(
        site.log.filter(SELECTED), {"new": site.policy, "other": pl.col("target")}, by="shop"
    )
    options = {"targets": {"other": "target"}, "by": "shop", "batch_rows": batch_rows}
    for _ in range(2):
        assert_same_result(expected, site.run(window=WINDOW, **options))


def test_a_file_that_continues_a_selected_episode_needs_every_column(site):
    path = site.logs / "2025-01-07.parquet"
    pl.read_parquet(path).drop("shop").write_parquet(path)
    with pytest.raises(op.LogError, match=r"01-07.parquet has no column 'shop'"):
        site.run(window=WINDOW, by="shop")


def test_text_with_its_date_in_its_folders_name(site):
    for day, rows in (("2024-01-01", "old\n7\n"), ("2025-01-01", "reward\n1\n3\n")):
        (site.folder / f"hive/day={day}").mkdir(parents=True)
        (site.folder / f"hive/day={day}/a.csv").write_text(rows)
    window = {"column": "day", "since": "2025-01-01"}
    assert site.run(logs="hive", bandit=True, policies={}, window=window).estimates["value"][0] == 2


def test_a_log_with_no_date_that_can_be_read_is_told_so(site):
    site.write(site.log.with_columns(when=pl.lit("yesterday")))
    with pytest.raises(op.LogError, match="'when' is null or no ISO 8601 date"):
        site.run(window=WINDOW | {"column": "when"})


def test_a_log_that_a_wrong_unit_dates_in_the_future_is_not_fresh(site):
    log = feed(daily(400, 403)).with_columns(pl.col("day").dt.epoch("ms"))
    gate = {"newest_within_days": 1}
    assert failures(site, log, {"unit": "ms"}, gate, bandit=True) == ["newest_within_days = 1"]
    with pytest.raises(op.LogError, match="dated in the future"):
        failures(site, log, {"unit": "s"}, gate, bandit=True)
