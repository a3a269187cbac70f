"""Writing the logs that a command made, and saying so."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass

import polars as pl

from offpolicy.commands.log_rows import LogRows
from offpolicy.errors import counted
from offpolicy.files.writing import write_together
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


def write_logs(logs: Mapping[str, LogRows], gamma: float | None = None) -> Written:
    """Replace all the files, or none."""
    with ExitStack() as stack:
        counts = write_together(
            {out: stack.enter_context(closing(rows.batches())) for out, rows in logs.items()}
        )
    return Written(pl.DataFrame({"file": list(logs), "rows": counts}), gamma)
