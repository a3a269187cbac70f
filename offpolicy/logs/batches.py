"""The one path by which every command reads a log: checked batches of whole episodes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Self, TypeVar

from offpolicy.errors import LogError
from offpolicy.logs.batch import Batch, arrange
from offpolicy.logs.columns import Column
from offpolicy.logs.findings import BrokenRulesError, Findings
from offpolicy.logs.reader import Reader
from offpolicy.logs.rules import inspect
from offpolicy.logs.scan import EpisodeFilter, Logs
from offpolicy.logs.scratch import Scratch
from offpolicy.logs.tasks import Task, cut_into_tasks
from offpolicy.parallel import ordered_map
from offpolicy.progress import tracked

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Visit(Generic[Outcome]):
    """A worker's part: read, arrange and check a task's rows, and work on them if sound."""

    work: Callable[[Batch], Outcome]
    columns: Sequence[Column]
    filters: Sequence[EpisodeFilter]
    density: bool
    check: bool
    despite_faults: bool

    def __call__(self, task: Task) -> tuple[Findings, list[Outcome]]:
        rows = task.read()
        if rows.is_empty():
            return Findings(), []
        batch = arrange(rows, self.columns)
        findings = inspect(batch, self.density) if self.check else Findings()
        if findings.broken and not self.despite_faults:
            return findings, []
        for keep in self.filters:
            if len(batch):
                batch = batch.only(keep(batch))
        try:
            return findings, [self.work(batch)] if len(batch) else []
        except BrokenRulesError as error:
            findings.add(error.violations)
            return findings, []


class Batches:
    """A log's batches, to be mapped over as often as needed inside a `with` block.

    They hold `columns` and the log's own structure. A log whose episodes lie together is
    visited in file order. Temporary files are removed when the block ends.
    """

    def __init__(
        self, logs: Logs, columns: Sequence[Column], executor: Executor | None = None
    ) -> None:
        self.logs = logs
        for_filters = (column for keep in logs.filters for column in keep.columns)
        self.columns = list(
            {c.name: c for c in (*logs.structure(), *for_filters, *columns)}.values()
        )
        self.executor = executor
        self.scratch = Scratch(logs.scratch)
        self._checked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.scratch.close()

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.logs, self.columns, self.scratch)

    @cached_property
    def tasks(self) -> list[Task]:
        episode = [column.name for column in self.columns if column.role == "episode"]
        return cut_into_tasks(
            self.reader, episode, self.logs.batch_rows, self.scratch, self.executor
        )

    def map(self, work: Callable[[Batch], Outcome], activity: str) -> Iterator[Outcome]:
        """`work(batch)` for every batch, in parallel and in a fixed order.

        A broken rule is raised at the end, once its rows have been counted in all batches.
        """
        total, worked = Findings(), 0
        for findings, outcomes in self.visit(work, activity):
            total.merge(findings)
            worked += len(outcomes)
            if not total.broken:
                yield from outcomes
        for violation in total.in_order():
            raise violation.rule.error(violation.message(self.reader.file_of))
        if not worked:
            raise LogError(f"{self.logs.label}: none of its episodes is selected. Select more.")
        self._checked = True

    def visit(
        self, work: Callable[[Batch], Outcome], activity: str, *, despite_faults: bool = False
    ) -> Iterator[tuple[Findings, list[Outcome]]]:
        """Each task's findings, and the outcome of its batch if it has one."""
        logs, check = self.logs, not self._checked
        visit = Visit(work, self.columns, logs.filters, logs.density, check, despite_faults)
        return tracked(ordered_map(visit, self.tasks, self.executor), activity, len(self.tasks))
