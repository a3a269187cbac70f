"""How often a gate that looks every night ever passes a policy that is no better."""

from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.study.measure import generator
from benchmarks.study.scores import MOST_WRONG, Rate
from benchmarks.study.trials import Rewards, World, clicks, normal
from benchmarks.study.versions import offers

NIGHTS = 90
WIDEST = 1.75
_LOGGER, _TARGET = np.array([[0.45, 0.35, 0.2]]), np.array([[0.2, 0.3, 0.5]])
_FIRST_DAY = date(2025, 1, 1)
# No interval is narrower than the textbook's, which needs 1.96.
_PROMISING = 1.9
_WIDTH_NIGHTS = (0, 1, 3, 9, 27, 59, NIGHTS - 1)
_JOB_NIGHTS = (0, 1, 9)
_JOB = """
logs = "logs"
out = "out"
bandit = true
[targets]
new = "target"
[[gates]]
lift_above = 0
"""


@dataclass(frozen=True)
class Series:
    """A log that gains `episodes` a day. A `window`, in days, is full on the first night."""

    name: str
    episodes: int
    rewards: Rewards
    window: int | None = None

    def days(self, night: int) -> range:
        return range(night, night + self.window) if self.window else range(night + 1)

    def draw(self, rng: np.random.Generator) -> pl.DataFrame:
        rows = self.days(NIGHTS - 1).stop * self.episodes
        log = World(_LOGGER, np.full((1, 3), 0.12), self.rewards).log(rng, rows, _TARGET)
        return log.select("reward", "propensity", "target")

    def rows(self, log: pl.DataFrame, days: range) -> pl.DataFrame:
        return log[days.start * self.episodes : days.stop * self.episodes]

    def bounds(self, log: pl.DataFrame, night: int, sequential: bool = True) -> np.ndarray:
        """The lift's bounds as a job gives them, which plans for four times its first night."""
        planned = 4 * len(self.days(0)) * self.episodes
        options = {"sequential": planned} if sequential and offers("sequential") else {}
        logs = op.scan_logs(self.rows(log, self.days(night)), bandit=True)
        return _bounds(op.evaluate(logs, {"new": pl.col("target")}, **options))

    def scores(self, log: pl.DataFrame) -> np.ndarray:
        """Each night's textbook z of the lift: cov(w, r) over its standard error."""
        w, r = (log["target"] / log["propensity"]).to_numpy(), log["reward"].to_numpy()
        terms = np.stack([w, r, w * r, r * r, (w - 1) ** 2])
        daily = terms.reshape(len(terms), -1, self.episodes).sum(axis=2)
        running = np.pad(daily.cumsum(axis=1), ((0, 0), (1, 0)))
        starts, stops = np.array([(d.start, d.stop) for d in map(self.days, range(NIGHTS))]).T
        n = (stops - starts) * self.episodes
        w, r, wr, rr, spread = (running[:, stops] - running[:, starts]) / n
        return (wr / w - r) / np.sqrt(spread * (rr - r * r) / n)


@dataclass(frozen=True)
class Gate:
    """Of many series: how many ever pass, and the largest width over the fixed-sample one."""

    passes: Rate
    widening: float
    job_agrees: bool


def measure_series(series: Series, seed: int, count: int) -> Gate:
    rng, passes = generator(series.name, series.episodes, seed), 0
    for _ in range(count):
        log = series.draw(rng)
        z = series.scores(log)
        promising = (int(night) for night in np.argsort(-z) if z[night] > _PROMISING)
        passes += any(series.bounds(log, night)[0] > 0 for night in promising)
    logs = [series.draw(rng) for _ in range(3)]
    widening = max(
        np.ptp(series.bounds(log, night)) / np.ptp(series.bounds(log, night, sequential=False))
        for log in logs
        for night in _WIDTH_NIGHTS
    )
    return Gate(Rate(passes, count, MOST_WRONG), float(widening), job_agrees(series, logs[0]))


def job_agrees(series: Series, log: pl.DataFrame) -> bool:
    """Whether a real job, run on several nights, gives the bounds that stand in for it above."""
    with TemporaryDirectory() as name:
        folder, written, agreed = Path(name), 0, []
        (folder / "logs").mkdir()
        for night in _JOB_NIGHTS:
            stop = series.days(night).stop
            for day in range(written, stop):
                rows = series.rows(log, range(day, day + 1))
                dated = rows.with_columns(day=pl.lit(_FIRST_DAY + timedelta(day)))
                dated.write_parquet(folder / "logs" / f"{day:03}.parquet")
            written, before = stop, _FIRST_DAY + timedelta(stop)
            window = f'[window]\ncolumn = "day"\ndays = {series.window}\nbefore = {before}'
            (folder / "job.toml").write_text(_JOB + (window if series.window else ""))
            run, expected = op.run(folder / "job.toml"), series.bounds(log, night)
            agreed += [np.allclose(_bounds(run), expected), run.passed == (expected[0] > 0)]
    return all(agreed)


def _bounds(result: op.Evaluation) -> np.ndarray:
    return np.array(result.comparisons.select("lower", "upper").row(0), dtype=float)


SERIES = [
    Series("Nightly gate, growing, clicks", 600, clicks),
    Series("Nightly gate, growing, normal rewards", 400, normal(1.0)),
    Series("Nightly gate, 28-day window, clicks", 400, clicks, window=28),
    Series("Nightly gate, 28-day window, normal rewards", 250, normal(1.0), window=28),
]
