"""Logs of the many shapes that users bring, all with the same number of rows."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.logs import Shape
from offpolicy.roles import LOG_ROLES

GAMMA = 0.99
_TINY_FILES = 5_000


@dataclass(frozen=True)
class Case:
    """A log on disk and a question about it, in the words of each interface.

    Attributes:
        kind: The flag that takes the `policies`, which are files or else columns.
        roles: What `scan_logs` gets, and `options` what `evaluate` gets.
    """

    log: Path
    kind: str
    policies: list[Any]
    roles: dict[str, Any]
    options: dict[str, Any]

    @property
    def logs(self) -> op.Logs:
        return op.scan_logs(self.log, **self.roles)

    def evaluate(self) -> op.Evaluation:
        made = {"policy": Path, "target": pl.col}.get(self.kind) or getattr(op.policies, self.kind)
        policies = {f"p{number}": made(each) for number, each in enumerate(self.policies)}
        options = dict(self.options)
        if "metrics" in options:
            options["metrics"] = {n: op.Metric(**own) for n, own in options["metrics"].items()}
        return op.evaluate(self.logs, policies, **options)

    def flags(self) -> Iterator[object]:
        for number, each in enumerate(self.policies):
            yield from (f"--{self.kind}", f"p{number}{':' if self.kind == 'scores' else '='}{each}")
        for key, value in (self.roles | self.options).items():
            flag = "--" + {"features": "feature", "metrics": "metric"}.get(key, key)
            if key == "metrics":
                value = [_metric_flag(name, **own) for name, own in value.items()]
            for each in value if isinstance(value, list) else [value]:
                yield from [flag.replace("_", "-"), *[each] * (each is not True)]

    def job(self) -> Path:
        section = {"policy": "policies", "target": "targets"}.get(self.kind, self.kind)
        keys = {"logs": self.log, "out": "results", "cache": False}
        keys |= {f"{section}.p{number}": each for number, each in enumerate(self.policies)}
        keys |= {f"columns.{k}" if k in LOG_ROLES else k: v for k, v in self.roles.items()}
        keys |= {key: value for key, value in self.options.items() if key != "metrics"}
        for name, own in self.options.get("metrics", {}).items():
            keys |= {f"metrics.{name}.{key}": value for key, value in own.items()}
        lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in keys.items())
        (path := self.log.with_name("job.toml")).write_text("".join(lines))
        return path


def _metric_flag(name: str, column: str, **options: object) -> str:
    return ",".join([f"{name}={column}", *(f"{key}={value}" for key, value in options.items())])


@dataclass(frozen=True)
class Variety:
    """How a log differs from the plain one. `keys` rewrites the log and its policies alike.

    Attributes:
        column: The kind of policy and its column, if it is no table.
        scan: Polars' own reading of the files, where that is a cost of its own.
    """

    shape: dict[str, int] = field(default_factory=dict)
    rows: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
    keys: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
    write: Callable[[pl.DataFrame, Path], None] = lambda rows, folder: rows.write_parquet(
        folder / "log.parquet"
    )
    policies: int = 1
    column: tuple[str, str] | None = None
    roles: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    scan: Callable[[Path], object] | None = None

    def make(self, rows: int, folder: Path) -> Case:
        shape, log = Shape(rows, **self.shape), folder / "log"
        log.mkdir(parents=True)
        self.write(self.rows(self.keys(shape.frame())), log)
        policies = [folder / f"policy-{number}.parquet" for number in range(self.policies)]
        for number, path in enumerate(policies):
            self.keys(shape.policy(number)).write_parquet(path)
        kind, given = (self.column[0], [self.column[1]]) if self.column else ("policy", policies)
        discount = (
            {} if "objective" in self.options or "slate" in self.options else {"gamma": GAMMA}
        )
        return Case(log, kind, given, self.roles, discount | self.options)


def _text_ids(rows: pl.DataFrame) -> pl.DataFrame:
    scrambled = (pl.col("episode") * 2_654_435_761 % 2**32).cast(pl.String).str.zfill(10)
    return rows.with_columns(episode="session-2025-" + scrambled)


def _text_keys(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        state=pl.format("page-{}", "state"), action=pl.format("item-{}", "action")
    )


def _two_columns(name: str, radix: int) -> Callable[[pl.DataFrame], pl.DataFrame]:
    parts = {f"{name}_a": pl.col(name) // radix, f"{name}_b": pl.col(name) % radix}
    return lambda rows: rows.with_columns(**parts).drop(name)


def _unequal(rows: pl.DataFrame) -> pl.DataFrame:
    starts = np.random.default_rng(0).random(rows.height) < 1 / 20
    numbered = rows.with_columns(episode=starts.cumsum())
    return numbered.with_columns(step=pl.int_range(pl.len()).over("episode"))


def _write_tiny_files(rows: pl.DataFrame, folder: Path) -> None:
    for number, part in enumerate(rows.iter_slices(-(-rows.height // _TINY_FILES))):
        part.write_parquet(folder / f"part-{number}.parquet")


def _write_wide(rows: pl.DataFrame, folder: Path) -> None:
    unused = {f"feature_{n}": (pl.col("state") % 7).cast(pl.Int8) for n in range(300)}
    rows.lazy().with_columns(**unused).sink_parquet(folder / "log.parquet")


VARIETIES = {
    "Plain": Variety(),
    "Unequal lengths": Variety(rows=_unequal),
    "Text keys": Variety(rows=_text_ids, keys=_text_keys),
    "Composite keys": Variety(
        rows=_two_columns("episode", 1000),
        keys=_two_columns("state", 30),
        roles={"episode": ["episode_a", "episode_b"], "state": ["state_a", "state_b"]},
    ),
    "Interleaved": Variety(rows=lambda rows: rows.sort(pl.col("episode") + 100 * pl.col("step"))),
    "Shuffled": Variety(rows=lambda rows: rows.sample(fraction=1.0, shuffle=True, seed=0)),
    "Bandit": Variety({"length": 1}, roles={"bandit": True}),
    "One-step episodes": Variety({"length": 1}),
    "50,000-step episodes": Variety({"length": 50_000}),
    "1M states": Variety({"states": 1_000_000}),
    "10,000 actions": Variety({"states": 100, "actions": 10_000}),
    "20 policies": Variety(policies=20),
    "500 segments": Variety(
        rows=lambda rows: rows.with_columns(shop=pl.col("episode") % 500), options={"by": "shop"}
    ),
    "Clusters of 5 episodes": Variety(
        rows=lambda rows: rows.with_columns(user=pl.col("episode") // 5),
        options={"cluster": "user"},
    ),
    "300 unused columns": Variety(write=_write_wide),
    "5,000 tiny files": Variety(write=_write_tiny_files, scan=pl.read_parquet),
    "CSV": Variety(
        write=lambda rows, folder: rows.write_csv(folder / "log.csv"),
        scan=lambda folder: pl.read_csv(folder / "log.csv"),
    ),
}
