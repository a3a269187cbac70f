"""Nightly jobs: the cost of one more day, runs killed at random, and the gain from a worker.

python -m benchmarks.jobs [increments|kills|dask]...
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import offpolicy as op
from benchmarks.logs import Shape
from benchmarks.timing import print_table, race

COMMAND = [sys.executable, "-m", "offpolicy", "run"]
ESTIMATORS = {"IS": ["ois", "wis", "pdis", "wpdis"], "default, with wdr": []}


def write_days(folder: Path, layout: str, days: int, rows: int) -> list[Path]:
    """Daily files of a log that goes on, so that the last one holds unfinished episodes."""
    shape, paths = Shape(2 * days * rows), []
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    shape.policy().write_parquet(folder / "policy.parquet")
    for day in range(days):
        paths.append(folder / "logs" / f"day-{day}.parquet")
        if not paths[-1].exists():
            steps = getattr(shape, layout)(np.arange(day * rows, (day + 1) * rows))
            shape.steps(steps[steps < (day + 1) * rows], day).write_parquet(paths[-1])
    return paths


def write_job(folder: Path, **options: object) -> Path:
    options = {"logs": "logs", "out": "out", "gamma": 0.99, "sequential": False} | options
    lines = [f"{key} = {json.dumps(value)}" for key, value in options.items()]
    (folder / "job.toml").write_text("\n".join([*lines, 'policies.new = "policy.parquet"']))
    return folder / "job.toml"


def by_command(job: Path) -> None:
    subprocess.run([*COMMAND, job], check=True, stdout=subprocess.DEVNULL)


def assert_equal(found: pl.DataFrame, expected: pl.DataFrame) -> None:
    assert_frame_equal(found, expected, rel_tol=1e-12, abs_tol=1e-12)


def one_more_day(
    folder: Path, last: Path, estimators: list[str], run: Callable[[Path], object]
) -> tuple[float, float, float]:
    """Seconds for a run with no cache, for a first run, and for one after the last day's file."""

    def timed(**options: object) -> float:
        job = write_job(folder, estimators=estimators, **options)
        return race({"run": lambda: run(job)}, rounds=1)["run"]

    shutil.rmtree(folder / "out", ignore_errors=True)
    plain = timed(cache=False)
    expected = pl.read_parquet(folder / "out/estimates.parquet")
    aside = last.rename(folder / last.name)
    first = timed()
    aside.rename(last)
    # By the next night, the first run's writes have long reached the disk.
    subprocess.run(["sync", "--file-system", folder], check=True)
    increment = timed()
    assert_equal(pl.read_parquet(folder / "out/estimates.parquet"), expected)
    return plain, first, increment


def increments(folder: Path, days: int = 100, rows: int = 1_000_000) -> None:
    def measured() -> Iterator[tuple[object, ...]]:
        for layout in ("ordered", "interleaved"):
            last = write_days(folder / layout, layout, days + 1, rows)[-1]
            for name, estimators in ESTIMATORS.items():
                for way, run in (("Python", op.run), ("command", by_command)):
                    times = one_more_day(folder / layout, last, estimators, run)
                    yield layout, name, way, *times, times[2] / times[0]
            shutil.rmtree(folder / layout)

    header = [f"{days} days of {rows:,} steps", "Estimators", "Through", "No cache, s"]
    print_table([*header, "First run, s", "One more day, s", "Share of no cache"], measured())


def published(out: Path) -> pl.DataFrame:
    """The estimates, once every file of the set has proved readable and from one run."""
    manifest = json.loads((out / "manifest.json").read_text())
    for name in (name for name in manifest["files"] if name.endswith(".parquet")):
        assert pl.read_parquet_metadata(out / name)["offpolicy.run"] == manifest["run"]
        pl.read_parquet(out / name)
    return pl.read_parquet(out / "estimates.parquet")


def kills(folder: Path, times: int = 50, rows: int = 100_000) -> None:
    """Each time, change a file, kill the run at a random moment of its work, and run again."""
    days, rng = write_days(folder, "interleaved", 6, rows), random.Random(0)
    job, out = write_job(folder, batch_rows=rows // 2, keep=2), folder / "out"
    # The imports come first, so that no kill is wasted on them.
    script = (
        "import sys, scipy.sparse, offpolicy as op; op.run; print(flush=True); "
        "op.run(sys.argv[1]); print(flush=True)"
    )
    old, seconds, outcomes = op.run(job).estimates, None, {"old": 0, "new": 0}
    while sum(outcomes.values()) < times:
        day = rng.choice(days)
        pl.read_parquet(day).with_columns(pl.col("reward") + 1).write_parquet(day)
        new = op.evaluate(folder / "logs", {"new": folder / "policy.parquet"}, gamma=0.99).estimates
        with subprocess.Popen([sys.executable, "-c", script, job], stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            began = time.perf_counter()
            if seconds is None:
                child.stdout.readline()
                seconds = time.perf_counter() - began
            else:
                time.sleep(rng.uniform(0, 1.1 * seconds))
                child.kill()
        is_old = published(out).equals(old)
        assert_equal(published(out), old if is_old else new)
        outcomes["old" if is_old else "new"] += child.returncode < 0
        assert_equal(old := op.run(job).estimates, new)
        assert published(out).equals(old)
        assert not {".offpolicy-scratch", ".offpolicy-partial"} & {
            path.name for path in out.iterdir()
        }
    header = ["Kills", "Left the old set whole", "Left the new set whole"]
    print_table(header, [(times, *outcomes.values())])


@contextmanager
def local_cluster(workers: int) -> Iterator[object]:
    """A client of a cluster on the loopback address, whose workers have one thread each."""
    from distributed import Client, LocalCluster

    pl.thread_pool_size()  # Settles this process's own pool first.

    with (
        # Polars reads this when it is imported, which is before Dask would set it.
        patch.dict(os.environ, POLARS_MAX_THREADS="1"),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            processes=True,
            scheduler_port=0,
            dashboard_address="127.0.0.1:0",
            silence_logs=50,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert set(client.run(pl.thread_pool_size).values()) == {1}
        yield client


def dask(folder: Path, rows: int = 100_000_000) -> None:
    write_days(folder, "ordered", 100, rows // 100)

    def evaluate(executor: object = None) -> pl.DataFrame:
        policy = folder / "policy.parquet"
        return op.evaluate(folder / "logs", policy, gamma=0.99, executor=executor).estimates

    expected, seconds = evaluate(), {}
    for workers in (1, 2):
        with local_cluster(workers) as client:
            executor = client.get_executor(pure=False)
            check = {workers: lambda on=executor: assert_equal(evaluate(on), expected)}
            seconds |= race(check, rounds=2)
    rows_shown = [(workers, time, seconds[1] / time) for workers, time in seconds.items()]
    print_table([f"Workers, on {rows:,} steps", "Seconds", "Times as fast as one"], rows_shown)


if __name__ == "__main__":
    for drill in sys.argv[1:] or ["increments", "kills", "dask"]:
        with tempfile.TemporaryDirectory() as temporary:
            {"increments": increments, "kills": kills, "dask": dask}[drill](Path(temporary))
