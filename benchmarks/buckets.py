"""A job with `out` on S3: a night in an empty folder, kills while publishing, and runs at once.

python -m benchmarks.buckets [nights|kills|races]...

The server is moto on this machine, behind a relay that can delay, count and hold requests.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import polars as pl

import offpolicy as op
from benchmarks.jobs import COMMAND, ESTIMATORS, assert_equal, write_days, write_job
from benchmarks.timing import print_table
from tests.object_store import STALL, Relay, new_bucket, objects, s3_server, variables


def latest_set(stored: dict[str, bytes]) -> dict[str, pl.DataFrame]:
    """The tables that the pointer leads to, once all have proved readable and from one run."""
    run = json.loads(stored["latest.json"])["run"]
    manifest = json.loads(stored[f"runs/{run}/manifest.json"])
    files = {name: stored[f"runs/{run}/{name}"] for name in manifest["files"]}
    tables = {name: data for name, data in files.items() if name.endswith(".parquet")}
    assert {pl.read_parquet_metadata(data)["offpolicy.run"] for data in tables.values()} == {run}
    return {name: pl.read_parquet(data) for name, data in tables.items()}


def kill_at_request(
    job: Path, relay: Relay, is_aimed_at: Callable[[str, str], bool], arrives: bool
) -> bool:
    """Run the job, and kill it as it waits for that request's answer. False if it made none."""

    def fault(method: str, path: str) -> str | None:
        if not is_aimed_at(method, path):
            return None
        child.kill()
        return None if arrives else STALL

    relay.fault = fault
    with subprocess.Popen([*COMMAND, job], stdout=subprocess.DEVNULL) as child:
        assert child.wait() <= 0
    time.sleep(0.1)
    relay.fault = lambda *_: None
    return child.returncode < 0


def kills(folder: Path, relay: Relay, endpoint: str) -> None:
    """A kill at each write from the first of the set on, with the write lost or arriving."""
    (day,) = write_days(folder, "ordered", 1, 10_000)
    out = f"s3://{new_bucket(endpoint)}/out"
    job = write_job(folder, out=out, keep=2, cache=False, estimators=["wis"])
    last, outcomes = [op.run(job) for _ in range(2)][-1], Counter[str]()
    for number, arrives in ((n, arrives) for n in itertools.count() for arrives in (False, True)):
        pl.read_parquet(day).with_columns(pl.col("reward") + 1).write_parquet(day)
        writes = itertools.count()

        def is_aimed_at(method: str, path: str, writes=writes, number=number) -> bool:
            return method in ("PUT", "POST") and "trial" not in path and next(writes) == number

        if not kill_at_request(job, relay, is_aimed_at, arrives):
            break
        found = latest_set(objects(endpoint, out))
        is_old = found["history.parquet"].equals(last.history)
        old, last = last, op.run(job)
        assert_equal(found["estimates.parquet"], (old if is_old else last).estimates)
        assert last.history.head(-2).equals(found["history.parquet"])
        assert len({name.split("/")[0] for name in objects(endpoint, f"{out}/runs")}) == 2
        outcomes["old" if is_old else "new"] += 1
    header = ["Kills while publishing", "Left the old set whole", "Left the new set whole"]
    print_table(header, [(outcomes.total(), outcomes["old"], outcomes["new"])])


def races(folder: Path, relay: Relay, endpoint: str, rounds: int = 5, runs: int = 3) -> None:
    """Commands that reach the pointer at the same moment."""
    write_days(folder, "ordered", 3, 10_000)
    out = f"s3://{new_bucket(endpoint)}/out"
    job, together, codes = write_job(folder, out=out), threading.Barrier(runs), Counter[int]()

    def meet(method: str, path: str) -> None:
        if method == "PUT" and path.endswith("latest.json"):
            together.wait(60)

    relay.fault = meet
    for done in range(1, rounds + 1):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        children = [subprocess.Popen([*COMMAND, job], **quiet) for _ in range(runs)]
        codes.update(child.wait() for child in children)
        assert latest_set(objects(endpoint, out))["history.parquet"]["run"].n_unique() == done
    relay.fault = lambda *_: None
    print_table(
        [f"Rounds of {runs} runs", "Published", "Stood back"], [(rounds, codes[0], codes[1])]
    )


def nights(folder: Path, relay: Relay, endpoint: str, days: int = 100, rows: int = 200_000) -> None:
    """The logs are on disk, so that the server, which is slow, serves only `out`, 20 ms late."""
    *_, last = write_days(folder, "ordered", days + 1, rows)

    def timed(**options: object) -> tuple[float, pl.DataFrame]:
        job, began = write_job(folder, **options), time.perf_counter()
        relay.requests.clear()
        estimates = op.run(job).estimates
        return time.perf_counter() - began, estimates

    def measured() -> Iterator[tuple[object, ...]]:
        relay.latency = 0.02
        for name, estimators in ESTIMATORS.items():
            options = {"estimators": estimators, "out": f"s3://{new_bucket(endpoint)}/out"}
            plain, expected = timed(**options, cache=False)
            aside = last.rename(folder / last.name)
            first, _ = timed(**options)
            aside.rename(last)
            time.sleep(2.1)
            increment, found = timed(**options)
            assert_equal(found, expected)
            yield name, plain, first, increment, len(relay.requests)
        relay.latency = 0

    header = [f"{days} days of {rows:,} steps", "No cache, s", "First run, s"]
    print_table([*header, "One more day, s", "Its requests"], measured())


if __name__ == "__main__":
    drills = {"nights": nights, "kills": kills, "races": races}
    with (
        s3_server() as address,
        closing(Relay(address)) as server,
        patch.dict(os.environ, variables(server.url)),
    ):
        for drill in sys.argv[1:] or ["nights"]:
            with tempfile.TemporaryDirectory() as temporary:
                drills[drill](Path(temporary), server, address)
