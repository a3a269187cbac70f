"""Lake tables against the same rows as plain Parquet, and the memory that a query takes.

python -m benchmarks.lake [tables|small|query]...

The query needs PostgreSQL's programs, and starts its own server on the loopback address.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.jobs import assert_equal, write_job
from benchmarks.logs import Shape
from benchmarks.timing import print_table
from offpolicy.logs.sources.reader import Piece
from tests.lakes import Delta, Iceberg
from tests.postgres import connected, postgres_server

DAYS = 100
_QUERY = """
import json, sys, time, offpolicy as op
from offpolicy.logs import Query
def peak():
    return int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) / 1e3
uri, sql, copies, policy = sys.argv[1:]
began = time.perf_counter()
logs = op.scan_logs(Query(sql, uri, {"copies": int(copies)}))
fetched = time.perf_counter() - began, peak()
steps = op.evaluate(logs, policy, gamma=0.99).steps
print(json.dumps([steps, *fetched, peak()]))
"""


def day_of(shape: Shape, day: int, rows: int) -> pl.DataFrame:
    steps = shape.steps(shape.ordered(np.arange(day * rows, (day + 1) * rows)), day)
    return steps.cast({pl.selectors.integer(): pl.Int64}).with_columns(day=pl.lit(day, pl.Int64))


def evaluated(source: str, policy: Path) -> pl.DataFrame:
    return op.evaluate(source, {"new": policy}, gamma=0.99).estimates


def by_command(source: str, policy: Path) -> None:
    command = ["-m", "offpolicy", "evaluate", source, "--policy", policy, "--gamma", "0.99"]
    subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)


def against_plain(
    table: str, plain: str, policy: Path, run: Callable[[str, Path], object], rounds: int
) -> tuple[float, ...]:
    turns = [[costs(run, source, policy) for source in (plain, table)] for _ in range(rounds)]
    best = np.min(turns, axis=0)
    return *best[:, 0], *(best[1] / best[0])


def costs(work: Callable[..., object], *arguments: object) -> np.ndarray:
    """Seconds on the clock, and of processor time in this process and its children."""

    def now() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time() + sum(os.times()[2:4])])

    began = now()
    work(*arguments)
    return now() - began


def one_more_day(lake: Delta | Iceberg, folder: Path, rows: pl.DataFrame) -> tuple[object, ...]:
    """Seconds for a first run and for the next, and the days that the next one reads."""
    job, days, read = (
        write_job(folder, logs=lake.path, estimators=["wis", "pdis"]),
        set(),
        Piece.read,
    )

    def noting(piece: Piece, names: list[str] | None = None) -> pl.DataFrame:
        days.update(Path(part.label).parent.name for part, _ in piece.parts)
        return read(piece, names)

    shutil.rmtree(folder / "out", ignore_errors=True)
    first = costs(op.run, job)[0]
    lake.append(rows)
    with patch.object(Piece, "read", noting):
        began, found = time.perf_counter(), op.run(job)
        seconds = time.perf_counter() - began
    policies, options = {"new": folder / "policy.parquet"}, {"estimators": ["wis", "pdis"]}
    assert_equal(
        found.estimates,
        op.evaluate(lake.rows().sort("episode", "step"), policies, gamma=0.99, **options).estimates,
    )
    return first, seconds, ", ".join(sorted(days))


def tables(folder: Path, rows: int = 100_000) -> None:
    """The plain files are copies of the table's own, so that both are encoded alike."""
    shape, policy, nightly = Shape(2 * DAYS * rows), folder / "policy.parquet", []
    shape.policy().write_parquet(policy)
    log = pl.concat(day_of(shape, day, rows) for day in range(DAYS))

    def measured() -> Iterator[tuple[object, ...]]:
        for kind in (Delta, Iceberg):
            lake, plain = kind(folder / kind.name, log, "day"), folder / f"{kind.name}-plain"
            for file in map(Path, lake.files()):
                (plain / file.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copy(file, plain / file.parent.name)
            assert_equal(evaluated(lake.path, policy), evaluated(str(plain), policy))
            for way, run, rounds in (("Python", evaluated, 3), ("command", by_command, 2)):
                yield kind.__name__, way, *against_plain(lake.path, str(plain), policy, run, rounds)
            nightly.append((kind.__name__, *one_more_day(lake, folder, day_of(shape, DAYS, rows))))

    size = f"{DAYS} days of {rows:,} steps"
    print_table(
        [size, "Through", "Plain Parquet, s", "Table, s", "Ratio", "In CPU time"], measured()
    )
    print_table([size, "First run, s", "One more day, s", "Files read"], nightly)


def query(folder: Path, rows: int = 2_000_000) -> None:
    shape, policy = Shape(rows), folder / "policy.parquet"
    shape.policy().write_parquet(policy)
    log = day_of(shape, 0, rows).drop("day")
    others = ", ".join(log.drop("episode").columns)
    sql = f"""select episode + copy * {rows} as episode, {others}
              from generate_series(1, :copies) copy, lateral (select * from log offset 0) log"""

    def measured(uri: str) -> Iterator[tuple[object, ...]]:
        first = None
        for copies in ("1", "10"):
            command = [sys.executable, "-c", _QUERY, uri, sql, copies, policy]
            steps, seconds, fetching, peak = json.loads(subprocess.check_output(command))
            first = first or peak
            yield f"{steps:,}", seconds, round(fetching), round(peak), peak / first

    with postgres_server() as uri:
        with connected(uri) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest("log", log.to_arrow(compat_level=pl.CompatLevel.oldest()))
        header = ["Rows of a query", "Fetching, s", "Peak after fetching, MB"]
        print_table([*header, "Peak after evaluating, MB", "Ratio"], measured(uri))


if __name__ == "__main__":
    parts = {"tables": tables, "small": partial(tables, rows=2_000), "query": query}
    for name in sys.argv[1:] or ["tables", "query"]:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
