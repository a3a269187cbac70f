"""A worker's processing of one task, called a visit, and the form in which it is cached."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeAlias, TypeVar

from offpolicy.cache.memo import Reuse
from offpolicy.logs.batch import Batch, arrange
from offpolicy.logs.columns import Column
from offpolicy.logs.log import EpisodeFilter
from offpolicy.logs.rules.findings import BrokenRulesError, Findings, Violation
from offpolicy.logs.rules.format import LATE_START, inspect, matching
from offpolicy.logs.shuffle.exchange import Gatherer
from offpolicy.logs.shuffle.tasks import Task
from offpolicy.logs.window import Window
from offpolicy.roles import WHERE

Outcome = TypeVar("Outcome")
Visited: TypeAlias = tuple[Findings, list[Outcome]]


@dataclass(frozen=True)
class Visit(Generic[Outcome]):
    """A worker's part: read, arrange and check a task's rows, and work on them if sound.

    Episodes outside the window are not checked: their first rows may have been deleted by now.
    Nor are those that `where` drops.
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
        if (visible := self.window.visible(rows) if self.window else rows).is_empty():
            return Findings(), []
        batch = arrange(visible, self.columns)
        if self.window:
            batch = self.window.with_cuts_flagged(batch, rows)
            if not len(batch := batch.only(self.window(batch))):
                return Findings(), []
        batch, cut = matching(batch) if batch.has(WHERE) else (batch, [])
        is_checked = self.check and len(batch)
        findings = inspect(batch, self.density, self.window) if is_checked else Findings()
        findings.add(cut)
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


def combined(
    visits: Iterable[Visited[Outcome]], merge: Callable[[Outcome, Outcome], Outcome]
) -> Visited[Outcome]:
    """Several visits as one, whose outcomes are merged."""
    total, merged = Findings(), list[Outcome]()
    for findings, outcomes in visits:
        total.merge(findings)
        for outcome in outcomes:
            merged = [merge(merged[0], outcome) if merged else outcome]
    return total, merged


def visit_all(
    visit: Visit[Outcome], merge: Callable[[Outcome, Outcome], Outcome], tasks: Iterable[Gatherer]
) -> Visited[Outcome]:
    return combined(map(visit, tasks), merge)


def packed(task: Task, visited: Visited[Outcome]) -> object:
    """A visit as plain data, or None if it broke a rule."""
    findings, outcomes = visited
    if findings.broken:
        return None
    first_step = None
    if findings.first_step:
        step, starts = findings.first_step
        first_step = step, (starts.column, starts.rows, int(starts.row), starts.example)
    return task.origin, first_step, outcomes


def unpacked(task: Task, stored: Any, reuse: Reuse[Outcome]) -> Visited[Outcome]:
    """The visit again, with the row numbers that its task has now."""
    origin, first_step, outcomes = stored
    findings, shift = Findings(), task.origin - origin
    if first_step:
        starts = Violation(LATE_START, *first_step[1])
        findings.first_step = first_step[0], replace(starts, row=starts.row + shift)
    return findings, [reuse.moved(outcome, shift) for outcome in outcomes] if shift else outcomes
