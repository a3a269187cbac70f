"""A file that changes while it is in use is refused, whatever reads it."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import offpolicy as op
from offpolicy.progress import reporting_to

CHANGED = "changed while"


def scanned(path):
    return op.scan_logs(path, batch_rows=200)


CALLS = {
    "evaluate": lambda site, path: site.fresh(scanned(path)),
    "executor": lambda site, path: site.fresh(scanned(path), executor=ThreadPoolExecutor(2)),
    "check": lambda site, path: op.check(scanned(path)),
    "annotate": lambda site, path: op.annotate(scanned(path)).collect(),
    "values": lambda site, path: op.values(scanned(path)),
    "learn": lambda site, path: op.learn(scanned(path)),
    "job": lambda site, path: site.run(logs=path.name),
    "job without a cache": lambda site, path: site.run(logs=path.name, cache=False),
}


def write(log, path):
    getattr(log, f"write_{path.suffix[1:]}")(new := path.with_name("new"))
    new.replace(path)


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
@pytest.mark.parametrize("call", CALLS)
def test_a_log_that_is_replaced_in_mid_pass(site, call, name):
    write(site.log, path := site.folder / name)

    def rewrite(task, done, _total):
        if done == 1 and task != "Finding episodes":
            write(site.log.with_columns(pl.col("reward") + 1), path)

    with reporting_to(rewrite), pytest.raises(op.LogError, match=CHANGED):
        CALLS[call](site, path)
    assert not (site.out / "latest").exists()


def test_a_log_that_grows_after_it_was_scanned(site):
    write(site.log.head(500), path := site.folder / "log.parquet")
    logs = scanned(path)
    write(site.log, path)
    with pytest.raises(op.LogError, match="since scan_logs"):
        op.evaluate(logs)


def test_a_policy_that_is_replaced_during_a_job(site):
    def rewrite(*_):
        write(site.policy, site.folder / "policy.csv")

    with reporting_to(rewrite), pytest.raises(op.FileError, match=f"policy.csv {CHANGED}"):
        site.run()


def test_a_change_of_the_working_folder_is_no_change_of_the_log(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    logs = scanned("logs")
    monkeypatch.chdir(site.logs)
    assert op.evaluate(logs).steps == site.log.height
