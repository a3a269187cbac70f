"""Reading text logs, checking policy tables and converting other tools' logs.

Text logs are timed beside Polars with types from the whole file, which is what reads a late type
rightly. Converters are timed beside a Python loop that only parses each line.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.timing import print_table, race
from offpolicy.files.text import TextTable

Case = tuple[str, Callable[[], object], Callable[[], object]]


def text_logs(folder: Path, rows: int) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    log = pl.DataFrame(
        {
            "episode": np.arange(rows) // 20,
            "step": np.arange(rows) % 20,
            "state": rng.integers(0, 1000, rows),
            "action": rng.choice(["left", "right"], rows),
            "reward": rng.normal(size=rows).round(4),
            "propensity": rng.random(rows),
        }
    )

    def read(path: Path) -> pl.DataFrame:
        table = TextTable(str(path), log.columns)
        return table.scan(log.columns, ["episode", "state", "action"]).collect()

    log.write_csv(folder / "log.csv")
    log.write_ndjson(folder / "log.jsonl")
    for path, peer in ((folder / "log.csv", pl.read_csv), (folder / "log.jsonl", pl.read_ndjson)):
        theirs = partial(peer, path, infer_schema_length=None)
        yield f"{path.name}, {rows:,} rows", partial(read, path), theirs


def policy_tables(rows: int) -> Iterator[Case]:
    pairs = np.arange(rows)
    table = pl.DataFrame({"state": pairs // 4, "action": pairs % 4, "probability": 0.25})

    def check() -> object:
        sums = table.group_by("state").agg(pl.col("probability").sum())
        return sums, table.select("state", "action").is_duplicated().any()

    yield f"policy table, {rows:,} rows", partial(op.Policy, table), check


def converters(folder: Path, events: int) -> Iterator[Case]:
    steps = 200
    batch = {
        "eps_id": [1] * steps,
        "obs": np.random.default_rng(0).normal(size=(steps, 4)).tolist(),
        "actions": [1] * steps,
        "action_prob": [0.5] * steps,
        "rewards": [1.0] * steps,
        "dones": [False] * (steps - 1) + [True],
    }
    step = {name: values[-1] for name, values in batch.items()}
    event = {
        "_label_cost": -1.0,
        "_label_probability": 0.25,
        "_label_Action": 2,
        "a": [2, 1, 3, 4],
        "c": {"user": {"hour": 9}, "_multi": [{"item": {"id": f"item {n}"}} for n in range(4)]},
        "p": [0.25] * 4,
    }

    def vw_line(line: str) -> object:
        label, _, features = line.partition("|")
        action, cost, probability = label.split(":")
        return int(action), float(cost), float(probability), features.strip()

    def loop(path: Path, parse: Callable[[str], object]) -> None:
        with path.open() as lines:
            for line in lines:
                parse(line)

    for kind, line, count, parse in (
        ("rllib", json.dumps(batch), events // steps, json.loads),
        ("rllib steps", json.dumps(step), events, json.loads),
        ("dsjson", json.dumps(event), events, json.loads),
        ("vw", "2:-1:0.25 | user=tom hour=9", events, vw_line),
    ):
        path = folder / kind
        path.write_text(f"{line}\n" * count)
        ours = partial(op.convert, path, kind.split()[0], folder / "out.parquet")
        yield f"convert {kind}, {events:,} events", ours, partial(loop, path, parse)


def measured(folder: Path) -> Iterator[tuple[str, float, float, float]]:
    for cases in (
        text_logs(folder, 500_000),
        policy_tables(4_000_000),
        converters(folder, 200_000),
    ):
        for name, ours, peer in cases:
            best = race({"ours": ours, "peer": peer}, rounds=2)
            yield name, best["ours"], best["peer"], best["peer"] / best["ours"]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        print_table(["Task", "offpolicy, s", "Peer, s", "Ratio"], measured(Path(scratch)))
