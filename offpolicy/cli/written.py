"""Writing the logs that a command made, and saying so."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from offpolicy.errors import counted
from offpolicy.files.writing import require_table_name, write_table
from offpolicy.result import Result


@dataclass(frozen=True, repr=False)
class Written(Result):
    files: pl.DataFrame
    gamma: float | None

    def summary(self) -> str:
        wrote = " and ".join(
            f"{counted(rows, 'row')} to {file}" for file, rows in self.files.rows()
        )
        return f"Wrote {wrote}" + ("." if self.gamma is None else f", with gamma = {self.gamma:g}.")

    def shown(self) -> dict[str, pl.DataFrame]:
        return {}


def write_logs(logs: Mapping[str, pl.LazyFrame], gamma: float | None = None) -> Written:
    for out in logs:
        require_table_name(out)
    counts = [_write_counting(rows, out) for out, rows in logs.items()]
    return Written(pl.DataFrame({"file": list(logs), "rows": counts}), gamma)


def _write_counting(rows: pl.LazyFrame, out: str) -> int:
    heights = []

    def count(chunk: pl.DataFrame) -> pl.DataFrame:
        heights.append(chunk.height)
        return chunk

    write_table(rows.map_batches(count, streamable=True), out)
    return sum(heights)
