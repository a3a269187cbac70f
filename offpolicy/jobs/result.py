"""The result of `run`."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from offpolicy.errors import counted, listed
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.report.outcomes import passed_though_worse


@dataclass(frozen=True, repr=False)
class Run(Evaluation):
    """An evaluation that a job has published.

    Attributes:
        gates: Each gate's outcome for each policy and segment.
        history: The headlines of every run so far, after the columns `run` and `finished`,
            and before `planned_episodes` and the dates below.
        run: Its name, which is that of its folder under `runs`.
        out: The job's output folder.
        passed: Whether it passed every gate.
        as_of: The date of the run, or that of a backfill. It and the next four are ISO 8601 text.
        oldest_row: The earliest time among the rows that counted; None if they have no dates.
        newest_row: The latest.
        since: The start of the window; None if it has none.
        before: Its end, which is not included.
        table_version: The version of the Delta or Iceberg table that was read, if it was one.
        is_latest: False for a backfill that did not replace the latest results.
        running: How many of the episodes are still running; None without a window.
        batches: In how many batches the episodes were summarised.
        reused: How many of those summaries came from the cache.
    """

    gates: pl.DataFrame
    history: pl.DataFrame
    run: str
    out: str
    passed: bool
    as_of: str
    oldest_row: str | None
    newest_row: str | None
    since: str | None
    before: str | None
    table_version: int | None
    is_latest: bool
    running: int | None
    batches: int
    reused: int

    def of_metric(self, name: str) -> Self:
        own = super().of_metric(name)
        return replace(own, history=own.history.filter(metric=name))

    def summary(self) -> str:
        words = f"Published in {self.out}, with {self.reused:,} of {self.batches:,} batches reused."
        if not self.is_latest:
            words += f" It is in the history as of {self.as_of}; a later date stays the latest."
        if self.gates.height:
            checks = counted(self.gates.height, "check")
            failed = self.gates.height - int(self.gates["passed"].sum())
            words += f" The gates {f'FAILED in {failed:,} of' if failed else 'passed'} {checks}."
        if worse := passed_though_worse(self.gates, self.decisions):
            words += (
                f" They let a worse policy pass: {listed(worse)}. To stop it, give lift_above = 0."
            )
        return f"{super().summary()}\n\n{words}"

    def shown(self) -> dict[str, pl.DataFrame]:
        gates = self.gates.sort("passed", maintain_order=True)
        return super().shown() | ({"gates": gates} if gates.height else {})
