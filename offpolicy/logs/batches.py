"""The one path by which every command reads a log: checked batches of whole episodes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import cached_property, partial, reduce
from itertools import chain, islice, pairwise
from typing import Any, Self, TypeVar

from offpolicy.cache.entries import Cache, digest
from offpolicy.cache.memo import Memo, Reuse, cached_map
from offpolicy.files.formats import is_disk_full, no_room
from offpolicy.logs.batch import Batch
from offpolicy.logs.columns import Column
from offpolicy.logs.log import Logs, none_selected
from offpolicy.logs.rules.findings import Findings
from offpolicy.logs.scratch import Scratch
from offpolicy.logs.shuffle.tasks import Task, Tasks
from offpolicy.logs.sources.reader import Reader, require_unchanged
from offpolicy.logs.worker import Visit, Visited, combined, packed, unpacked, visit_all
from offpolicy.parallel import in_groups, ordered_map
from offpolicy.progress import tracked

Outcome = TypeVar("Outcome")
Prepared = TypeVar("Prepared")

_TASKS_PER_BLOCK = 12


class Batches:
    """A log's batches, to be mapped over as often as needed inside a `with` block.

    They hold `columns` and the log's own structure. A log whose episodes lie together is
    visited in file order. Temporary files are removed when the block ends. The block fails if,
    at its start or its end, a file is not as it was when the log was scanned.
    """

    def __init__(
        self, logs: Logs, columns: Sequence[Column], executor: Executor | None = None
    ) -> None:
        self.logs = logs
        selectors = [*logs.filters, *filter(None, [logs.window])]
        for_selection = [column for keep in selectors for column in keep.columns]
        for_selection += logs.condition()
        self.columns = list(
            {c.name: c for c in (*logs.structure(), *for_selection, *columns)}.values()
        )
        self.executor = executor
        self.scratch = Scratch(logs.scratch)
        self._reused: set[int] = set()
        self._checked = False

    def __enter__(self) -> Self:
        require_unchanged(self.logs.parts)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.scratch.close()
        if error and is_disk_full(error):
            raise no_room(self.scratch.parent) from None
        # A change is the likely cause of any other error, too.
        if error is None or isinstance(error, Exception):
            require_unchanged(self.logs.parts)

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
        return self._sound(self._visits(self.tasks, work, activity, reuse))

    def reduce(
        self,
        work: Callable[[Batch], Outcome],
        merge: Callable[[Outcome, Outcome], Outcome],
        activity: str,
        reuse: Reuse[Outcome],
    ) -> tuple[Outcome, int]:
        """The merge of all that `map` gives, and how many of the batches a cache has spared.

        A cache also keeps the merges of runs of batches, so that few outcomes need be loaded.
        """
        if (cache := self.logs.cache) is None:
            return self._reduce_afresh(work, merge, activity), 0
        self._reused, key_of = set(), self._keys(cache, reuse)
        blocks = _blocks(self.tasks, key_of)
        keys = [cache.key([(key_of(t), t.origin - b[0].origin) for t in b]) for b in blocks]

        def merged(wanted: Sequence[list[Task]]) -> Iterator[Visited[Outcome]]:
            visits = self._visits(list(chain(*wanted)), work, activity, reuse)
            return (combined(islice(visits, len(block)), merge) for block in wanted)

        memo: Memo[list[Task], Visited[Outcome], Any] = Memo(
            cache,
            keys,
            packed=lambda block, visited: packed(block[0], visited),
            unpacked=lambda block, stored: self._recalled(block, stored, reuse),
        )
        visits = cached_map(lambda visited: visited, blocks, merged, None, memo)
        outcomes: Iterator[Outcome] = self._sound(visits)
        return reduce(merge, outcomes), len(self._reused)

    def reduce_prepared(
        self,
        whole: Callable[[Batch], Outcome],
        prepare: Callable[[Batch], Prepared],
        work: Callable[[Prepared], Outcome],
        merge: Callable[[Outcome, Outcome], Outcome],
        activity: str,
        reuse: Reuse[Prepared],
    ) -> Outcome:
        """The merge of every `whole(batch)`, or `work(prepare(batch))`, whose `prepare` is cached.

        What it gives is as large as a batch, so it is not cached if it would have to travel.
        """
        if self.logs.cache is None or self.executor is not None:
            return self._reduce_afresh(whole, merge, activity)
        visits = self._visits(self.tasks, prepare, activity, reuse, then=work)
        outcomes: Iterator[Outcome] = self._sound(visits)
        return reduce(merge, outcomes)

    def visit(
        self, work: Callable[[Batch], Outcome], activity: str, *, despite_faults: bool = False
    ) -> Iterator[Visited[Outcome]]:
        """Each task's findings, and the outcome of its batch if it has one."""
        return self._visits(self.tasks, work, activity, None, despite_faults=despite_faults)

    def _reduce_afresh(
        self,
        work: Callable[[Batch], Outcome],
        merge: Callable[[Outcome, Outcome], Outcome],
        activity: str,
    ) -> Outcome:
        if self.executor is None:
            return reduce(merge, self.map(work, activity))
        # Workers merge what they can, since this process would soon be the slowest.
        groups = list(in_groups(self.tasks.gatherers(self.tasks), len(self.tasks)))
        visits = ordered_map(partial(visit_all, self._visit(work), merge), groups, self.executor)
        outcomes: Iterator[Outcome] = self._sound(tracked(visits, activity, len(groups)))
        return reduce(merge, outcomes)

    def _visit(self, work: Callable[[Batch], Any], despite_faults: bool = False) -> Visit[Any]:
        logs, check = self.logs, not self._checked
        selection = logs.window, logs.filters
        return Visit(work, self.columns, *selection, logs.density, check, despite_faults)

    def _visits(
        self,
        tasks: Sequence[Task],
        work: Callable[[Batch], Any],
        activity: str,
        reuse: Reuse[Any] | None,
        then: Callable[[Any], Any] = lambda outcome: outcome,
        despite_faults: bool = False,
    ) -> Iterator[Visited[Any]]:
        logs = self.logs
        memo: Memo[Task, Visited[Any], Any] | None = None
        if logs.cache and reuse:
            memo = Memo(
                logs.cache,
                list(map(self._keys(logs.cache, reuse), tasks)),
                self.tasks.require_unchanged,
                packed,
                lambda task, stored: self._recalled([task], stored, reuse),
            )
        visits = cached_map(
            self._visit(work, despite_faults),
            tasks,
            self.tasks.gatherers,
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
            raise none_selected(self.logs, why)
        self._checked = True

    def _keys(self, cache: Cache, reuse: Reuse[Outcome]) -> Callable[[Task], str]:
        logs = self.logs
        # A filter picks a bandit's rows by their numbers.
        by_position = reuse.by_position or (logs.bandit and bool(logs.filters))
        shared = digest(reuse.facts, logs.filters, logs.density, self._checked)
        return lambda task: cache.key(shared, task.facts, by_position and task.origin)

    def _recalled(self, tasks: list[Task], stored: Any, reuse: Reuse[Outcome]) -> Visited[Outcome]:
        self._reused.update(task.number for task in tasks)
        return unpacked(tasks[0], stored, reuse)


def _blocks(tasks: Sequence[Task], key_of: Callable[[Task], str]) -> list[list[Task]]:
    """Runs of tasks, ended by the tasks' own keys, so that a change disturbs no other run."""
    ends = [end for end, t in enumerate(tasks, 1) if int(key_of(t), 16) % _TASKS_PER_BLOCK == 0]
    edges = sorted({0, *ends, len(tasks)})
    return [list(tasks[start:stop]) for start, stop in pairwise(edges)]
