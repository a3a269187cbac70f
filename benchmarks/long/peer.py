"""The fitted Q on features beside d3rlpy's fitted Q evaluation, on the same log.

    python -m benchmarks.long.peer PYTHON [--problems Pole Heating Tutor] [--steps 10000]

PYTHON is that of an environment with d3rlpy. Both sides get the log in memory, and the time of
imports is left out. The policy is deterministic, since d3rlpy's evaluation takes no other.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.long import continuous
from benchmarks.timing import print_table

# So little is left after the last step that it does not matter who goes on past it.
GAMMA, STEPS, EPISODES = 0.95, 150, 500


def rows(python, name, steps):
    world = getattr(continuous, name)()
    object.__setattr__(world, "steps", STEPS)
    truth = world.value(
        lambda x: np.eye(world.actions)[world.target(x).argmax(axis=1)], 50_000, GAMMA
    )
    log = world.frame(EPISODES, 0).with_columns(best=pl.col("chances").arr.arg_max())
    for _ in range(2):
        began = time.perf_counter(), time.process_time()
        result = op.evaluate(
            op.scan_logs(log, features="x"), op.policies.chosen("best"), gamma=GAMMA
        )
        ours = time.perf_counter() - began[0], time.process_time() - began[1]
    value = result.estimates.filter(estimator="model")["value"].item()
    label = f"{name}, {log.height:,} steps, value {truth:.4g}"
    yield label, "offpolicy, three folds and all estimates", abs(value - truth), *ours, ""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "log.npz"), **{c.name: c.to_numpy() for c in log})
        side = Path(__file__).with_name("peer_side.py")
        subprocess.run(
            [python, "-P", side, path, str(GAMMA), str(steps)],
            check=True,
            cwd=folder,
            stdout=subprocess.DEVNULL,
        )
        for updates, value, *theirs in json.loads(Path(folder, "found.json").read_text()):
            yield (
                "",
                f"d3rlpy, {updates:,} updates",
                abs(value - truth),
                *theirs,
                theirs[1] / ours[1],
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--problems", nargs="+", default=["Heating"])
    parser.add_argument("--steps", type=int, default=10_000)
    given = parser.parse_args()
    header = "Log", "Fit", "Error", "Seconds", "Processor seconds", "Times ours"
    print_table(
        header, (row for name in given.problems for row in rows(given.python, name, given.steps))
    )
