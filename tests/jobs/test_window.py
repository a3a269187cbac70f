from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import offpolicy as op
from offpolicy.jobs.sections import Dates
from offpolicy.learners import transitions
from tests.samples import assert_same_result, shuffled

WINDOW = {"column": "at", "since": "2025-01-04", "before": "2025-01-07"}
# Episode n starts n hours after the first day's start.
SELECTED = pl.col("episode").is_between(72, 143)


@pytest.mark.parametrize(
    ("stored", "unit"),
    [
        (pl.col("at"), {}),
        (pl.col("at").dt.date(), {}),
        (pl.col("at").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"), {}),
        ((pl.col("at") + pl.duration(hours=2)).dt.strftime("%FT%T+02:00"), {}),
        (pl.col("at").dt.strftime("%F %T"), {}),
        (pl.col("at").dt.epoch("ms"), {"unit": "ms"}),
    ],
)
def test_whole_episodes_are_selected_by_their_start(site, stored, unit):
    site.write(site.log.with_columns(when=stored))
    found = site.run(window=WINDOW | {"column": "when"} | unit)
    assert (found.episodes, found.running) == (72, 0)
    assert_same_result(site.fresh(site.log.filter(SELECTED)), found)


def test_numbers_need_a_unit(site):
    with pytest.raises(op.LogError, match="give the window's unit"):
        site.run(window=WINDOW | {"column": "episode"})


def test_a_missing_time_is_an_error_and_not_a_lost_episode(site):
    site.write(site.log.with_columns(when=pl.when(pl.col("episode") != 100).then("at")))
    with pytest.raises(op.LogError, match="'when' is null"):
        site.run(window=WINDOW | {"column": "when"})


def test_an_empty_window_is_an_error(site):
    with pytest.raises(op.LogError, match="starts within the window"):
        site.run(window={"column": "at", "since": "2030-01-01"})


def test_a_bandit_goes_by_each_rows_time(site):
    rows = site.log.filter(pl.col("at").dt.day().is_between(4, 6))
    found = site.run(bandit=True, window=WINDOW)
    assert (found.episodes, found.running) == (rows.height, 0)


def test_deleted_and_faulty_files_before_the_window_do_no_harm(site):
    site.write(site.log.with_columns(reward=pl.when(SELECTED).then("reward")))
    (site.logs / "2025-01-01.parquet").unlink()
    assert_same_result(site.fresh(site.log.filter(SELECTED)), site.run(window=WINDOW))
    site.write(site.log.filter(pl.col("at").dt.day() > 1))
    with pytest.raises(op.LogError, match=r"starts later.*\[window\]"):
        site.run()


def test_a_moving_window_reuses_the_days_inside_it(site):
    site.run(window={"column": "at", "since": "2025-01-02", "before": "2025-01-08"})
    found = site.run(window={"column": "at", "since": "2025-01-03", "before": "2025-01-09"})
    assert (found.batches, found.reused) == (6, 5)
    assert_same_result(site.fresh(site.log.filter(pl.col("episode").is_between(48, 191))), found)


def test_q_is_fitted_on_a_sample_of_the_window_and_not_of_the_log(site, monkeypatch):
    monkeypatch.setattr(transitions, "MOST_STEPS", 150)
    shuffled(site.log).write_parquet(site.folder / "all.parquet")
    for _ in range(2):
        found = site.run(logs="all.parquet", window=WINDOW, batch_rows=50)
        assert_same_result(site.fresh(site.log.filter(SELECTED)), found)


@pytest.mark.parametrize("flagged", [False, True])
def test_episodes_still_running_are_counted(site, flagged):
    is_last = pl.col("step") == pl.col("step").max().over("episode")
    stop = datetime(2025, 1, 9, 23)
    log = site.log.with_columns(terminated=is_last).filter(pl.col("at") <= stop)
    (log if flagged else log.drop("terminated")).write_parquet(site.folder / "all.parquet")
    ends = log.group_by("episode").last()
    running = ~ends["terminated"] if flagged else ends["at"] >= stop - timedelta(hours=5)
    found = site.run(logs="all.parquet", window={"column": "at"})
    assert found.running == running.sum() > 0
    assert f"{running.sum()} episodes" in found.notes[-1]


def test_days_count_back_from_the_last_midnight():
    now = datetime(2025, 3, 10, 2, 30, tzinfo=UTC)
    assert Dates(days=7, lag_days=2).bounds(now) == (
        datetime(2025, 3, 1, tzinfo=UTC),
        datetime(2025, 3, 8, tzinfo=UTC),
    )
