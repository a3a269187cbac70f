"""The one path by which every command reads a log: checked batches of whole episodes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, Self, TypeAlias, TypeVar

from offpolicy.errors import LogError
from offpolicy.files.formats import is_disk_full, no_room
from offpolicy.logs.batch import Batch, arrange
from offpolicy.logs.columns import Column
from offpolicy.logs.exchange import Gatherer
from offpolicy.logs.findings import BrokenRulesError, Findings, Violation
from offpolicy.logs.reader import Reader
from offpolicy.logs.reuse import Memo, Reuse, cached_map
from offpolicy.logs.rules import LATE_START, inspect
from offpolicy.logs.scan import EpisodeFilter, Logs
from offpolicy.logs.scratch import Scratch
from offpolicy.logs.tasks import Task, Tasks
from offpolicy.logs.window import Window
from offpolicy.progress import tracked

Outcome = TypeVar("Outcome")
Prepared = TypeVar("Prepared")
Visited: TypeAlias = tuple[Findings, list[Outcome]]


@dataclass(frozen=True)
class Visit(Generic[Outcome]):
    """A worker's part: read, arrange and check a task's rows, and work on them if sound.

    Episodes outside the window are not checked: their first rows may have been deleted by now.
    """

    work: Callable[[Batch], Outcome]
    columns: Sequence[Column]
    window: Window | None
    filters: Sequence[EpisodeFilter]
    density: bool
    check: bool
    despite_faults: bool

    def __call__(self, task: Gatherer) -> Visited[Outcome]:
        rows = task.read()
        if rows.is_empty():
            return Findings(), []
        batch = arrange(rows, self.columns)
        if self.window and not len(batch := batch.only(self.window(batch))):
            return Findings(), []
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
        selectors = [*logs.filters, *filter(None, [logs.window])]
        for_selection = (column for keep in selectors for column in keep.columns)
        self.columns = list(
            {c.name: c for c in (*logs.structure(), *for_selection, *columns)}.values()
        )
        self.executor = executor
        self.scratch = Scratch(logs.scratch)
        self.reused: set[int] = set()
        """The numbers of the tasks whose outcomes the latest pass found in the cache."""
        self._checked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.scratch.close()
        if error and is_disk_full(error):
            raise no_room(self.scratch.parent) from None

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.logs, self.columns, self.scratch, self.executor)

    @cached_property
    def tasks(self) -> Tasks:
        return Tasks(self.logs, self.reader, self.scratch, self.executor)

    def map(
        self, work: Callable[[Batch], Outcome], activity: str, reuse: Reuse[Outcome] | None = None
    ) -> Iterator[Outcome]:
        """`work(batch)` for every batch, in parallel and in a fixed order.

        A broken rule is raised at the end, once its rows have been counted in all batches. With
        `reuse`, outcomes are kept in the log's cache, if it has one.
        """
        return self._sound(self._visits(work, activity, reuse))

    def map_prepared(
        self,
        prepare: Callable[[Batch], Prepared],
        work: Callable[[Prepared], Outcome],
        activity: str,
        reuse: Reuse[Prepared],
    ) -> Iterator[Outcome]:
        """`work(prepare(batch))` for every batch, where only `prepare` gives the same each time.

        What it gives is as large as a batch, so it is not cached if it would have to travel.
        """
        if self.logs.cache is None or self.executor is not None:
            return self.map(partial(_composed, prepare, work), activity)
        return self._sound(self._visits(prepare, activity, reuse, then=work))

    def visit(
        self, work: Callable[[Batch], Outcome], activity: str, *, despite_faults: bool = False
    ) -> Iterator[Visited[Outcome]]:
        """Each task's findings, and the outcome of its batch if it has one."""
        return self._visits(work, activity, None, despite_faults=despite_faults)

    def _visits(
        self,
        work: Callable[[Batch], Any],
        activity: str,
        reuse: Reuse[Any] | None,
        then: Callable[[Any], Any] = lambda outcome: outcome,
        despite_faults: bool = False,
    ) -> Iterator[Visited[Any]]:
        logs, tasks = self.logs, self.tasks
        memo = self._memo(reuse) if reuse else None
        check = not self._checked
        visit = Visit(
            work, self.columns, logs.window, logs.filters, logs.density, check, despite_faults
        )
        self.reused = set()
        visits = cached_map(
            visit,
            tasks,
            tasks.gatherers,
            self.executor,
            memo,
            lambda visited: (visited[0], [then(outcome) for outcome in visited[1]]),
        )
        return tracked(visits, activity, len(tasks))

    def _sound(self, visits: Iterator[Visited[Outcome]]) -> Iterator[Outcome]:
        total, worked = Findings(), 0
        for findings, outcomes in visits:
            total.merge(findings)
            worked += len(outcomes)
            if not total.broken:
                yield from outcomes
        for violation in total.in_order():
            raise violation.rule.error(violation.message(self.reader.file_of))
        if not worked:
            why = "starts within the window" if self.logs.window else "is selected"
            raise LogError(f"{self.logs.label}: none of its episodes {why}. Select more.")
        self._checked = True

    def _memo(self, reuse: Reuse[Outcome]) -> Memo[Task, Visited[Outcome], Any] | None:
        logs, cache = self.logs, self.logs.cache
        if cache is None:
            return None
        # A filter picks a bandit's rows by their numbers.
        by_position = reuse.by_position or (logs.bandit and bool(logs.filters))
        shared = cache.key(reuse.facts, logs.filters, logs.density, self._checked)
        keys = [cache.key(shared, t.facts, by_position and t.origin) for t in self.tasks]

        def unpacked(task: Task, stored: Any) -> Visited[Outcome]:
            self.reused.add(task.number)
            return _unpacked(task, stored, reuse)

        return Memo(cache, keys, self.tasks.require_unchanged, _packed, unpacked)


def _packed(task: Task, visited: Visited[Outcome]) -> object:
    findings, outcomes = visited
    if findings.broken:
        return None
    first_step = None
    if findings.first_step:
        step, starts = findings.first_step
        first_step = step, (starts.column, starts.rows, int(starts.row), starts.example)
    return task.origin, first_step, outcomes


def _unpacked(task: Task, stored: Any, reuse: Reuse[Outcome]) -> Visited[Outcome]:
    origin, first_step, outcomes = stored
    findings, shift = Findings(), task.origin - origin
    if first_step:
        starts = Violation(LATE_START, *first_step[1])
        findings.first_step = first_step[0], replace(starts, row=starts.row + shift)
    return findings, [reuse.moved(outcome, shift) for outcome in outcomes] if shift else outcomes


def _composed(
    prepare: Callable[[Batch], Prepared], work: Callable[[Prepared], Outcome], batch: Batch
) -> Outcome:
    return work(prepare(batch))
