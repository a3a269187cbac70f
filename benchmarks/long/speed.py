"""What `assume="markov"` adds to the time of a default `evaluate`, in this process."""

import tempfile
import time
from functools import partial
from pathlib import Path

import offpolicy as op
from benchmarks.logs import Shape
from benchmarks.long.problems import machine, maze, subscribers
from benchmarks.timing import print_table


def logs():
    for name, world, episodes, steps, window in [
        ("Machine", machine(), 1000, 80, None),
        ("Machine", machine(), 125_000, 80, None),
        ("Maze", maze(), 100_000, 80, None),
        ("Subscribers, a lifetime", subscribers(), 300_000, 100, 24),
    ]:
        yield name, world.log(episodes, 0, steps, window), world.table(world.target)
    for rows in (2_000_000, 10_000_000):
        yield (
            "1,000 states that all lead to each other",
            next(Shape(rows).frames()),
            Shape(rows).policy(),
        )


def times(*contenders, rounds=3):
    """Each one's least seconds on the clock and of the processor. They take turns."""
    found = [[] for _ in contenders]
    for _ in range(rounds):
        for own, work in zip(found, contenders, strict=True):
            began = time.perf_counter(), time.process_time()
            work()
            own.append((time.perf_counter() - began[0], time.process_time() - began[1]))
    return [tuple(map(min, zip(*own, strict=True))) for own in found]


def rows(path: Path):
    for name, log, policy in logs():
        log.write_parquet(path)
        run = partial(op.evaluate, path, policy)
        plain, markov = times(run, partial(run, assume="markov"))
        added = (f"{own / base - 1:.0%}" for own, base in zip(markov, plain, strict=True))
        yield name, f"{log.height:,}", plain[0], markov[0], *added


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        header = "Log", "Steps", "Default, s", "Markov, s", "Added", "Added processor time"
        print_table(header, rows(Path(folder, "log.parquet")))
