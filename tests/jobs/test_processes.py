"""Forks, process pools and wide rows."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.logs import Batches
from offpolicy.logs.shuffle import tasks
from offpolicy.roles import KEPT
from tests.samples import assert_same_result, shuffled

FORKING = """
import os, signal, sys
import polars as pl
import offpolicy as op
from offpolicy import evaluate, forking

forking._SECONDS_FOR_A_TINY_QUERY = {seconds}
{before}
if os.fork():
    sys.exit(os.wait()[1] != 0)
signal.alarm(40)
try:
    print({call})
except op.InputError as error:
    print(error)
"""


def in_a_fork(call, before, seconds):
    script = FORKING.format(call=call, before=before, seconds=seconds)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_child_forked_before_polars_ran_works(site):
    assert in_a_fork(f"evaluate({str(site.logs)!r}).episodes", "", 30) == "240\n"


@pytest.mark.parametrize(
    "call",
    [
        "evaluate('{logs}')",
        "evaluate(log, '{logs}/../policy.csv')",
        "op.learn(logs)",
        "op.solve('gridworld')",
        "op.Policy(log)",
    ],
)
def test_a_child_forked_after_polars_ran_is_told_why_it_cannot(site, call):
    before = f"log = pl.read_parquet('{site.logs}'); logs = op.scan_logs(log)"
    assert "get_context('spawn')" in in_a_fork(call.format(logs=site.logs), before, 0.1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool(site, method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        found = site.fresh(op.scan_logs(site.logs, batch_rows=100), executor=pool)
        job = op.run(site.job(window={"column": "at"}), executor=pool)
    assert_same_result(site.fresh(), found)
    assert_same_result(site.fresh(), job)


@pytest.mark.parametrize("order", [lambda log: log, shuffled])
@pytest.mark.parametrize(
    "wide",
    [
        pl.lit("x" * 2000),
        pl.lit(list(range(250))),
        pl.struct(text=pl.lit("x" * 2000)),
        pl.when(pl.col("episode") > 500).then(pl.lit("x" * 2000)),
    ],
)
def test_batches_are_bounded_by_bytes(tmp_path, monkeypatch, wide, order):
    monkeypatch.setattr(tasks, "BATCH_ROWS", 3000)
    rows = np.arange(3000)
    log = pl.DataFrame({"episode": rows // 3, "step": rows % 3}).with_columns(wide=wide)
    order(log).write_parquet(tmp_path / "log.parquet")
    logs = op.scan_logs(tmp_path / "log.parquet", batch_rows=3000)
    with Batches(logs, logs.assign(KEPT, ["wide"])) as batches:
        sizes = list(batches.map(lambda batch: (len(batch), batch.frame.estimated_size()), ""))
    assert sum(rows for rows, _ in sizes) == 3000
    assert max(size for _, size in sizes) < 2 * 96 * 3000
    with Batches(logs, []) as batches:
        assert len(batches.tasks) == 1
