import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

import offpolicy as op
from tests.samples import example

FIRST_DAY = datetime(2025, 1, 1)


def timed_log(seed=0, episodes=240):
    """An episode starts every hour, and takes a step every five; rows are in order of time."""
    log, policy, _ = example(seed, episodes)
    hours = pl.col("episode") + 5 * pl.col("step")
    log = log.with_columns(at=FIRST_DAY + pl.duration(hours=hours), shop=pl.col("episode") % 2)
    return log.sort("at", "episode"), policy


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value)


@dataclass
class Site:
    """A folder with daily logs, a policy and a job file."""

    folder: Path
    log: pl.DataFrame
    policy: pl.DataFrame

    @classmethod
    def at(cls, folder):
        site = cls(folder, *timed_log())
        site.logs.mkdir()
        site.write(site.log)
        site.policy.write_csv(folder / "policy.csv")
        return site

    @property
    def logs(self):
        return self.folder / "logs"

    @property
    def out(self):
        return self.folder / "out"

    def write(self, log):
        for (day,), rows in log.group_by(pl.col("at").dt.date()):
            rows.write_parquet(self.logs / f"{day}.parquet")

    def job(self, **options):
        keys = {"logs": "logs", "out": "out", "batch_rows": 100, "policies": {"new": "policy.csv"}}
        # One look, so that a run can be compared with `fresh`. None leaves a key out.
        keys |= {"sequential": False} | options
        lines = (f"{key} = {toml(value)}" for key, value in keys.items() if value is not None)
        (self.folder / "job.toml").write_text("\n".join(lines))
        return self.folder / "job.toml"

    def run(self, **options):
        return op.run(self.job(**options))

    def fresh(self, log=None, **options):
        return op.evaluate(self.log if log is None else log, {"new": self.policy}, **options)


@pytest.fixture
def site(tmp_path):
    return Site.at(tmp_path)


@pytest.fixture(autouse=True)
def no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def runs_in(history):
    return history["run"].unique(maintain_order=True).to_list()
