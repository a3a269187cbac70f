"""Time and peak memory as a log grows, in order, interleaved and shuffled.

python -m benchmarks.scale [MOST_ROWS] [FOLDER]

A billion rows need 15 GB. Logs in FOLDER are kept and used again; by default they are deleted.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.logs import Shape
from benchmarks.timing import print_table

FILE_ROWS = 10_000_000
MOST_UNORDERED = 100_000_000
CALLS = {
    "evaluate": "op.evaluate(files, policy, gamma=0.99).steps",
    "evaluate, IS only": "op.evaluate(files, policy, gamma=0.99, estimators=['wis', 'pdis']).steps",
    "check": "op.check(files, policy).steps",
    "annotate": "op.annotate(files, policy).select(pl.col('weight').count()).collect().item()",
    "values": "op.values(files, method='mc', gamma=0.99).steps",
}
_SCRIPT = """
import json, sys, time, polars as pl, scipy.sparse, offpolicy as op
policy, *files = sys.argv[1:]
op.evaluate, op.check, op.annotate, op.values
began = time.perf_counter()
steps = {call}
seconds = time.perf_counter() - began
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([steps, seconds, int(peak.split()[1]) * 1024]))
"""


def write_file(folder: Path, layout: str, rows: int, number: int) -> Path:
    """One file of a log, unless it is there. Only ordered logs of all sizes share their files."""
    path = folder / (layout if layout == "ordered" else f"{layout}-{rows}") / f"{number}.parquet"
    if path.exists():
        return path
    shape = Shape(rows)
    position = np.arange(number * FILE_ROWS, min((number + 1) * FILE_ROWS, rows))
    frame = shape.steps(getattr(shape, layout)(position), number)
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.write_parquet(path.with_suffix(".tmp"))
    return path.with_suffix(".tmp").rename(path)


def measure(folder: Path, layout: str, rows: int, call: str) -> tuple[float, float]:
    """Seconds and peak bytes in a new process; for small logs, the best time of three."""
    files = [write_file(folder, layout, rows, number) for number in range(rows // FILE_ROWS)]
    Shape(rows).policy().write_parquet(policy := folder / "policy.parquet")
    command = [sys.executable, "-c", _SCRIPT.format(call=CALLS[call]), policy, *files]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(3 if len(files) < 2 else 1)]
    steps, seconds, peaks = zip(*runs, strict=True)
    assert set(steps) == {rows}
    return min(seconds), max(peaks)


def curve(folder: Path, most: int) -> Iterator[tuple[object, ...]]:
    sizes = [rows for rows in (10**7, 10**8, 10**9, 10**10) if rows <= most]
    cases = [("ordered", rows, call) for call in list(CALLS)[:2] for rows in sizes]
    rows = min(sizes[-1], MOST_UNORDERED)
    for call in ("evaluate", "check", "annotate", "values"):
        cases += [(layout, rows, call) for layout in ("interleaved", "shuffled")]
    for layout, rows, call in cases:
        seconds, peak = measure(folder, layout, rows, call)
        yield call, layout, f"{rows:,}", seconds, rows / seconds / 1e6, peak / 1e9


def main(most: str = "1000000000", folder: str | None = None) -> None:
    header = ["Call", "Rows are", "Steps", "Seconds", "Million steps a second", "Peak GB"]
    with tempfile.TemporaryDirectory() as temporary:
        print_table(header, curve(Path(folder or temporary), int(most)))


if __name__ == "__main__":
    main(*sys.argv[1:])
