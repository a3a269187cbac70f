"""Whatever stops a run, the last results stay whole and the next run is right."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from benchmarks.jobs import kills, published
from offpolicy.logs.shuffle import tasks
from offpolicy.logs.sources import staging
from tests.samples import assert_same_result


@pytest.fixture
def before(site):
    """The estimates of a good run, after which the rewards have changed."""
    estimates = site.run().estimates
    site.log = site.log.with_columns(pl.col("reward") + 1)
    site.write(site.log)
    return estimates


def assert_recovers(site, before):
    assert published(site.out).equals(before)
    assert_same_result(site.fresh(), site.run())
    assert not {".offpolicy-scratch", ".offpolicy-partial"} & {
        path.name for path in site.out.iterdir()
    }


def no_room(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_kills_at_random_moments(tmp_path):
    kills(tmp_path, times=2, rows=10_000)


def test_a_stop_at_any_step_of_publishing(site, before, monkeypatch):
    left_old = []
    for last in itertools.count():
        calls = itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", lambda _, c=calls, n=last: next(c) == n and no_room())
            patch.setattr(shutil, "rmtree", lambda *_, **__: None)
            try:
                site.run()
                break
            except OSError:
                left_old.append(published(site.out).equals(before))
        for name in (".offpolicy-scratch", ".offpolicy-partial"):
            shutil.rmtree(site.out / name)
    assert left_old == [True] * (len(left_old) - 1) + [False]
    assert len(left_old) > 9


@pytest.mark.parametrize("place", [".offpolicy-cache", ".offpolicy-scratch", ".offpolicy-partial"])
def test_a_full_disk(site, before, cli, monkeypatch, place):
    real = Path.open

    def opened(path, mode="r", *rest, **named):
        is_full = "w" in mode and place in path.parts
        return real(Path("/dev/full") if is_full else path, mode, *rest, **named)

    with monkeypatch.context() as patch:
        patch.setattr(tasks, "_ROWS_DEALT_IN_MEMORY", 0)
        patch.setattr(Path, "open", opened)
        done = cli("run", site.job())
    assert (done.code, "is full" in done.err) == (1, True)
    assert_recovers(site, before)


def test_a_disk_that_fills_under_polars_is_no_bad_file(site, cli, monkeypatch):
    site.log.write_csv(site.folder / "log.csv")
    sink = pl.LazyFrame.sink_parquet
    monkeypatch.setattr(staging, "_TEXT_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(
        pl.LazyFrame,
        "sink_parquet",
        lambda rows, path, **_: path.symlink_to("/dev/full") or sink(rows, path),
    )
    done = cli("evaluate", site.folder / "log.csv")
    assert (done.code, "is full" in done.err) == (1, True), done.err


def test_a_half_written_file(site, before, cli):
    path = site.logs / "2025-01-05.parquet"
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    done = cli("run", site.job())
    assert (done.code, path.name in done.err) == (2, True)
    path.write_bytes(whole)
    assert_recovers(site, before)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_second_run_stands_back_and_a_signal_leaves_no_lock(site, before, cli, stop):
    script = (
        "import time; from offpolicy.cli.app import main; from offpolicy.evaluation import passes; "
        "from offpolicy.logs.shuffle import tasks; tasks._ROWS_DEALT_IN_MEMORY = 0; "
        "passes.conclude = lambda *_: (print(flush=True), time.sleep(60)); main()"
    )
    command = [sys.executable, "-c", script, "run", site.job()]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        done = cli("run", site.folder / "job.toml")
        spilled = list(site.out.glob(".offpolicy-scratch/*/*"))
        child.send_signal(stop)
    assert (done.code, "Another run" in done.err, bool(spilled)) == (1, True, True)
    assert spilled[0].exists() == (stop == signal.SIGKILL)
    assert_recovers(site, before)
