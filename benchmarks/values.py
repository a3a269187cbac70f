"""Value tables from Parquet, beside what an analyst would write.

    python -m benchmarks.values [mc | online | memory] [STATES ...]

The loops are timed on the first million steps and scaled up, which flatters them with many states.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.timing import print_table, race

STEPS, LOOP_STEPS, GAMMA, ALPHA, LAMBDA, N = 10_000_000, 1_000_000, 0.95, 0.05, 0.8, 4


def write_log(path: Path, states: int, steps: int = STEPS, seed: int = 0) -> None:
    """Episodes of 20 steps on average, through random states."""
    rng, rows = np.random.default_rng(seed), np.arange(steps)
    begins = np.append(True, rng.random(steps - 1) < 1 / 20)
    columns = {
        "episode": begins.cumsum() + seed * steps,
        "step": rows - np.maximum.accumulate(rows * begins),
        "state": rng.integers(states, size=steps),
        "reward": rng.normal(size=steps).round(2),
    }
    pl.DataFrame(columns).write_parquet(path)


def query(path: Path, visit: str) -> pl.DataFrame:
    returns = pl.col("reward").reverse().ewm_sum(alpha=1 - GAMMA).reverse().over("episode")
    rows = pl.scan_parquet(path).sort("episode", "step").with_columns(value=returns)
    if visit == "first":
        rows = rows.filter(pl.struct("episode", "state").is_first_distinct())
    return rows.group_by("state").agg(pl.col("value").mean(), visits=pl.len()).collect()


def episodes(path: Path) -> Iterator[list[tuple[int, float]]]:
    steps, current = [], None
    for episode, _, state, reward in pl.read_parquet(path, n_rows=LOOP_STEPS).iter_rows():
        if episode != current and steps:
            yield steps
            steps = []
        current = episode
        steps.append((state, reward))
    yield steps


def mc_loop(path: Path) -> None:
    values = defaultdict(float)
    for steps in episodes(path):
        total, returns = 0.0, {}
        for state, reward in reversed(steps):
            total = returns[state] = reward + GAMMA * total
        for state, total in returns.items():
            values[state] += ALPHA * (total - values[state])


def td_loop(path: Path) -> None:
    values = defaultdict(float)
    for steps in episodes(path):
        for t, (state, reward) in enumerate(steps, start=1):
            after = values[steps[t][0]] if t < len(steps) else 0.0
            values[state] += ALPHA * (reward + GAMMA * after - values[state])


def n_step_loop(path: Path) -> None:
    values = defaultdict(float)
    for steps in episodes(path):
        for t, (state, _) in enumerate(steps):
            total = values[steps[t + N][0]] if t + N < len(steps) else 0.0
            for _, reward in reversed(steps[t : t + N]):
                total = reward + GAMMA * total
            values[state] += ALPHA * (total - values[state])


def lambda_loop(path: Path) -> None:
    values = defaultdict(float)
    for steps in episodes(path):
        traces = defaultdict(float)
        for t, (state, reward) in enumerate(steps, start=1):
            after = values[steps[t][0]] if t < len(steps) else 0.0
            change = ALPHA * (reward + GAMMA * after - values[state])
            traces[state] += 1
            for seen, trace in traces.items():
                values[seen] += change * trace
                traces[seen] = trace * GAMMA * LAMBDA


def monte_carlo_rows(path: Path, states: int) -> Iterator[tuple[object, ...]]:
    for visit in ("first", "every"):
        ours = partial(op.values, path, gamma=GAMMA, visit=visit)
        theirs = partial(query, path, visit)
        assert np.allclose(ours().values["value"], theirs().sort("state")["value"])
        mine, other = race({"ours": ours, "query": theirs}, rounds=2).values()
        yield f"{states:,}", f"{visit}-visit mc", mine, other, other / mine


def online_rows(path: Path, states: int) -> Iterator[tuple[object, ...]]:
    loops = {"mc-incremental": mc_loop, "td": td_loop, "n-step": n_step_loop}
    for method, loop in (loops | {"td-lambda": lambda_loop}).items():
        ours = partial(op.values, path, method=method, gamma=GAMMA, alpha=ALPHA)
        mine = race({"ours": ours}, rounds=3)["ours"]
        other = race({"loop": partial(loop, path)}, rounds=1)["loop"] * STEPS / LOOP_STEPS
        yield f"{states:,}", method, mine, other, other / mine


def memory_rows(path: Path, states: int) -> Iterator[tuple[object, ...]]:
    """The command's peak memory on one file, and on four."""
    files = [path, *(path.with_name(f"{seed}.parquet") for seed in (1, 2, 3))]
    for seed, file in enumerate(files[1:], start=1):
        write_log(file, states, seed=seed)
    measured = (
        "import sys; from offpolicy.cli.app import run; assert not run(sys.argv[1:]); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    for method in ("mc", "td"):
        line = [sys.executable, "-c", measured, "values", "--method", method]
        outputs = (subprocess.check_output([*line, *some]) for some in (files[:1], files))
        yield f"{states:,}", method, *(int(text.split()[-1]) // 1024 for text in outputs)


def main(arguments: list[str]) -> None:
    timed = ["states", "method", "seconds", "baseline", "ratio"]
    parts = {
        "mc": (timed, monte_carlo_rows),
        "online": (timed, online_rows),
        "memory": (["states", "method", "MB at 10M steps", "MB at 40M steps"], memory_rows),
    }
    for states in [int(word) for word in arguments if word.isdigit()] or [200, 1_000_000]:
        with tempfile.TemporaryDirectory() as folder:
            write_log(path := Path(folder, "log.parquet"), states)
            for name in [word for word in arguments if word in parts] or parts:
                header, rows = parts[name]
                print_table(header, rows(path, states))


if __name__ == "__main__":
    main(sys.argv[1:])
