"""Seeded logs and policies of any size, written without holding them in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

_ROWS_PER_FILE = 10_000_000


@dataclass(frozen=True)
class Shape:
    """Episodes of equal length, with random states and rewards that depend on the pair."""

    rows: int
    length: int = 20
    states: int = 1_000
    actions: int = 4
    seed: int = 0

    @cached_property
    def logger(self) -> np.ndarray:
        return np.random.default_rng(self.seed).dirichlet(np.full(self.actions, 20.0), self.states)

    def policy(self, number: int = 0) -> pl.DataFrame:
        """A table that is a mild change of the logger's."""
        rng = np.random.default_rng([self.seed, 1, number])
        mixed = 0.9 * self.logger + 0.1 * rng.dirichlet(np.ones(self.actions), self.states)
        state, action = np.indices(mixed.shape).reshape(2, -1)
        return pl.DataFrame({"state": state, "action": action, "probability": mixed.ravel()})

    def frames(self, size: int = _ROWS_PER_FILE) -> Iterator[pl.DataFrame]:
        """The log's rows in order, `size` at a time."""
        for start in range(0, self.rows, size):
            yield self.steps(np.arange(start, min(start + size, self.rows)), start)

    def steps(self, row: np.ndarray, draw: int) -> pl.DataFrame:
        """Random steps for these rows of the ordered log; `draw` seeds them."""
        # Each state's cumulative probabilities are offset by its number, so one search draws all.
        thresholds = (self.logger.cumsum(axis=1) + np.arange(self.states)[:, None]).ravel()
        rng = np.random.default_rng([self.seed, 2, draw])
        pair = thresholds.searchsorted(rng.uniform(0, self.states - 1e-6, len(row)))
        state, action = np.divmod(pair, self.actions)
        return pl.DataFrame(
            {
                "episode": row // self.length,
                "step": row % self.length,
                "state": state,
                "action": action,
                "reward": (pair * 7919 % 100) / 100 + rng.normal(0, 0.5, len(row)),
                "propensity": self.logger.ravel()[pair],
            }
        )

    def ordered(self, position: np.ndarray) -> np.ndarray:
        """The row of the ordered log that is stored at each position."""
        return position

    def interleaved(self, position: np.ndarray, pause: int = 100) -> np.ndarray:
        """The same when episodes overlap: `pause` others start between two steps of one."""
        started, step = np.divmod(position, self.length)
        episodes = self.rows // self.length
        # The last episodes would run past the end, and lend their late steps to the first.
        return (started - step * pause) % episodes * self.length + step

    def shuffled(self, position: np.ndarray) -> np.ndarray:
        """The same in random order, by a Feistel network on two digits of the position."""
        base = math.gcd(self.rows, 10_000)
        high, low = np.divmod(position, base)
        for turn in range(4):
            rng = np.random.default_rng([self.seed, 3, turn])
            low = (low + rng.integers(base, size=self.rows // base)[high]) % base
            high = (high + rng.integers(self.rows // base, size=base)[low]) % (self.rows // base)
        return high * base + low

    def frame(self) -> pl.DataFrame:
        return pl.concat(self.frames())

    def write(self, folder: Path, size: int = _ROWS_PER_FILE) -> Path:
        """Write the log as Parquet files of `size` rows into a new folder."""
        folder.mkdir(parents=True)
        for number, frame in enumerate(self.frames(size)):
            frame.write_parquet(folder / f"part-{number}.parquet")
        return folder
