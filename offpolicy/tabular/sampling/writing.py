"""Streaming a simulated log to a file, and the summary of what was written."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.arrays import run_starts
from offpolicy.errors import ModelError, counted
from offpolicy.files.tables import FilePath
from offpolicy.files.writing import write_together
from offpolicy.progress import tracked
from offpolicy.result import Result
from offpolicy.tabular.models.model import terminal_note


@dataclass(frozen=True, repr=False)
class Simulation(Result):
    """A log that was written to `out`.

    Attributes:
        totals: One row: `episodes`, `steps`, `truncated` episodes, `mean_return`, `std_error`.
        terminal_states: The model's labelled states that have no actions.
    """

    totals: pl.DataFrame
    terminal_states: pl.DataFrame
    out: str
    gamma: float
    seed: int

    def summary(self) -> str:
        episodes, steps, truncated, *_ = self.totals.row(0)
        cut = f" {truncated:,} were cut off before they ended." if truncated else ""
        written = (
            f"Wrote {counted(episodes, 'episode')} and {counted(steps, 'step')} to {self.out}, "
            f"with seed {self.seed} and gamma = {self.gamma:g}.{cut}"
        )
        return "\n".join([written, *terminal_note(self.terminal_states)])


def write_log(
    batches: Iterator[pl.DataFrame],
    out: FilePath,
    episodes: int,
    gamma: float,
    seed: int,
    terminal_states: pl.DataFrame,
) -> Simulation:
    """Write the batches as they come, so that memory does not grow with the log."""
    tallies: list[tuple[int, int, int, float, float]] = []

    def tallied() -> Iterator[pl.DataFrame]:
        percent, shown = tracked(range(100), "Simulating", 100), 0
        for batch in batches:
            tallies.append(_tally(batch, gamma))
            while shown < 100 * (batch["episode"][-1] + 1) // episodes:
                shown = next(percent) + 1
            yield batch

    write_together({out: _of_one_schema(tallied())})
    counts, steps, truncated, means, squares = map(np.array, zip(*tallies, strict=True))
    mean = counts @ means / episodes
    spread = squares.sum() + counts @ (means - mean) ** 2
    totals = {
        "episodes": episodes,
        "steps": steps.sum(),
        "truncated": truncated.sum(),
        "mean_return": mean,
        "std_error": math.sqrt(spread / (episodes - 1) / episodes) if episodes > 1 else None,
    }
    frame = pl.DataFrame(totals, schema_overrides={"std_error": pl.Float64})
    return Simulation(frame, terminal_states, os.fspath(out), gamma, seed)


def _of_one_schema(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    schema = None
    for batch in batches:
        schema = schema or batch.schema
        for name, dtype in schema.items():
            if batch[name].dtype != dtype:
                raise ModelError(
                    f"Column {name!r} held {dtype} values at first, and then {batch[name].dtype}. "
                    "Have the simulator return one type."
                )
        yield batch


def _tally(batch: pl.DataFrame, gamma: float) -> tuple[int, int, int, float, float]:
    """Episodes, steps, truncations, and the returns' mean and sum of squared deviations."""
    reward, step = batch["reward"].to_numpy(), batch["step"].to_numpy()
    if gamma < 1:
        reward = reward * (gamma ** np.arange(step.max() + 1))[step]
    returns = np.add.reduceat(reward, run_starts(batch["episode"].to_numpy()))
    cut = int(batch["truncated"].sum())
    return len(returns), batch.height, cut, returns.mean(), returns.var() * len(returns)
