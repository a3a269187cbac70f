import json
import shutil
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import offpolicy as op


def test_the_first_run_fixes_the_plan_and_it_outlasts_the_sets(site):
    first = site.run(keep=2, report=True, sequential=None)
    assert first.planned == 4 * 240
    assert_frame_equal(first.comparisons, site.fresh(sequential=960).comparisons)
    assert "planned for 960 episodes" in first.summary()
    assert "planned for 960 episodes" in (site.out / "report.html").read_text()
    assert json.loads((site.out / "manifest.json").read_text())["result"]["planned"] == 960
    more = site.log.with_columns(pl.col("episode") + 1000)
    more.write_parquet(site.logs / "more.parquet")
    shutil.rmtree(site.out / "runs")
    later = site.run(sequential=None)
    assert (later.episodes, later.planned) == (480, 960)
    expected = site.fresh(pl.concat([site.log, more]), sequential=960, estimators="wpdis")
    assert_frame_equal(
        site.run(estimators="wpdis", sequential=None).comparisons, expected.comparisons
    )


def test_the_plan_can_be_stated_or_turned_off_without_a_new_read(site):
    runs = [site.run(sequential=each) for each in (False, True, 5000, False, True)]
    assert [run.planned for run in runs] == [None, 960, 5000, None, 5000]
    assert all(run.reused == run.batches for run in runs[1:])
    assert_frame_equal(runs[0].comparisons, site.fresh().comparisons)


def test_a_released_folder_carries_on(tmp_path):
    job = shutil.copytree(Path(__file__).parents[1] / "released/job", tmp_path / "j", symlinks=True)
    before = pl.read_parquet(job / "out/history.parquet")
    run = op.run(job / "job.toml")
    assert_frame_equal(run.history.head(before.height).select(before.columns), before)
    plans = run.history["planned_episodes"].to_list()
    assert plans == [None] * before.height + [4 * run.episodes] * 2
