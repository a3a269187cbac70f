"""Features beside DoubleML, slates beside vw-estimators, and what size and metrics cost.

python -m benchmarks.features [PART ...]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.logs import Shape
from benchmarks.questions.bandits import POOLS
from benchmarks.questions.slates import Lists
from benchmarks.study.trials import Trial
from benchmarks.timing import print_table, race

Rows = Iterator[list[object]]

_SCRIPT = """
import json, sys, time, numpy as np, offpolicy as op
from scipy.special import softmax
slopes = np.random.default_rng(0).normal(0, 0.3, (12, 100))
policy = lambda rows: softmax(rows.to_numpy() @ slopes, axis=1)
logs = op.scan_logs(sys.argv[1:], bandit=True, features=[f"x{k}" for k in range(12)])
began = time.perf_counter()
assert op.evaluate(logs, policy).headlines["estimator"][1] == "wdr"
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([time.perf_counter() - began, time.process_time(), int(peak.split()[1]) / 2**20]))
"""


def by_doubleml(trial: Trial) -> tuple[float, float]:
    """The value and its error, from each action's potential outcome with the known propensities."""
    from doubleml import DoubleMLAPO, DoubleMLData
    from lightgbm import LGBMClassifier, LGBMRegressor

    frame, scores = trial.frame, 0.0
    features, chances = frame[trial.scan["features"]].to_numpy(), frame["chances"].to_numpy()
    data = DoubleMLData.from_arrays(
        features, frame["reward"].to_numpy(), frame["action"].to_numpy()
    )
    for action, own in enumerate(chances.T):
        model = DoubleMLAPO(
            data, LGBMRegressor(verbose=-1), LGBMClassifier(verbose=-1), action, weights=own
        )
        given = {"d": {"ml_m": frame["propensity"].to_numpy()[:, None]}}
        scores += model.fit(external_predictions=given).psi_elements["psi_b"].ravel()
    return scores.mean(), scores.std() / np.sqrt(len(scores))


def doubleml() -> Rows:
    yield [
        "20,000 rows",
        "offpolicy, s",
        "DoubleML, s",
        "Ratio",
        "Our standard error",
        "Its standard error",
    ]
    rng = np.random.default_rng(1)
    for name in ("watch", "revenue"):
        POOLS[name]().trial(rng, 1_000).evaluate()
        seconds, errors = np.zeros(2), []
        for trial in (POOLS[name]().trial(rng, 20_000) for _ in range(3)):
            began, ours = time.perf_counter(), trial.evaluate().headlines.row(1, named=True)
            middle, (value, error) = time.perf_counter(), by_doubleml(trial)
            seconds += middle - began, time.perf_counter() - middle
            assert abs(value - ours["value"]) < 4 * error
            errors.append([ours["std_error"], error])
        yield [name, *(seconds / 3), seconds[1] / seconds[0], *np.mean(errors, axis=0)]


def size() -> Rows:
    yield ["Rows, 100 actions, a function as the policy", "Seconds", "CPU-seconds", "Peak GB"]
    pool, rng = POOLS["clicks100"](), np.random.default_rng(2)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{k}.parquet") for k in range(10)]
        for file in files:
            parts = (pool.log(rng, 100_000).drop("chances", "target", "_who") for _ in range(10))
            jitter = pl.col("x11") + pl.Series(rng.normal(0, 1e-3, 10**6)).cast(pl.Float32)
            pl.concat(parts).with_columns(jitter).write_parquet(file)
        for count in (1, 10):
            command = [sys.executable, "-c", _SCRIPT, *files[:count]]
            yield [f"{count * 10**6:,}", *json.loads(subprocess.check_output(command))]


def slates() -> Rows:
    from estimators.slates import gaussian, pseudo_inverse

    yield ["500,000 lists of 10 slots, from Parquet", "Seconds", "Ratio", "Estimate"]
    trial, found = (
        Lists(10, "independent", 1.0).trial(np.random.default_rng(3), 500_000, "additive"),
        {},
    )

    def theirs() -> None:
        lists = pl.read_parquet(path).group_by("episode", maintain_order=True)
        estimate, interval = pseudo_inverse.Estimator(), gaussian.Interval()
        for _, *event in lists.agg("propensity", pl.sum("reward"), "target").iter_rows():
            estimate.add_example(*event)
            interval.add_example(*event)
        found["vw-estimators"], _ = estimate.get(), interval.get()

    def ours() -> None:
        result = op.evaluate(path, pl.col("target"), slate="additive")
        found["offpolicy"] = result.estimates.filter(estimator="pi")["value"].item()

    with tempfile.TemporaryDirectory() as folder:
        trial.frame.drop("chances", "kind").write_parquet(path := Path(folder, "lists.parquet"))
        seconds = race({"vw-estimators": theirs, "offpolicy": ours}, rounds=3)
    for name, own in seconds.items():
        yield [name, own, seconds["vw-estimators"] / own, f"{found[name]:.12f}"]


def metrics() -> Rows:
    yield ["5,000,000 rows", "One metric, s", "Five, s", "Ratio"]
    shape, names = Shape(5_000_000), [f"m{k}" for k in range(5)]
    frame = shape.steps(shape.ordered(np.arange(5_000_000)), 0)
    frame = frame.with_columns(
        pl.col("reward").shuffle(k).alias(name) for k, name in enumerate(names)
    )
    with tempfile.TemporaryDirectory() as folder:
        frame.write_parquet(path := Path(folder, "log.parquet"))
        for label, logs in {"Bandit": op.scan_logs(path, bandit=True), "20 steps": path}.items():
            runs = {
                k: lambda k=k, logs=logs: op.evaluate(logs, shape.policy(), metrics=names[:k])
                for k in (1, 5)
            }
            one, five = race(runs, rounds=3).values()
            yield [label, one, five, five / one]


def main(*parts: str) -> None:
    for part in (doubleml, size, slates, metrics):
        if part.__name__ in parts or not parts:
            rows = part()
            print_table(next(rows), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
