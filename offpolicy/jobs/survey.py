"""What a job's window holds, from the log's episode and date columns alone."""

from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from offpolicy.arrays import Ints
from offpolicy.cache.memo import Memo, cached_map
from offpolicy.files.names import find_column
from offpolicy.logs import Batches, Column, Logs
from offpolicy.logs.batch import arrange
from offpolicy.logs.columns import ROW, names_in
from offpolicy.logs.log import none_selected
from offpolicy.logs.shuffle.exchange import Gatherer
from offpolicy.logs.shuffle.tasks import Task
from offpolicy.logs.sources.parts import Part
from offpolicy.logs.window import LATEST, Span, Window
from offpolicy.progress import tracked
from offpolicy.roles import CLOCK, WHERE

DAY = 86_400_000_000
_ANY_ORDER = {"step": [pl.lit(0)]}

_Counted: TypeAlias = tuple[Ints, Ints, int, Ints, Ints]
"""Days, their rows, the rows left out, a selected row of each file, from the task's origin, and
the earliest and the latest time of the selected rows."""


@dataclass(frozen=True)
class Survey:
    """The rows whose own time lies in a window, whenever their episodes started.

    Attributes:
        rows_by_day: How many there are on each day that has any, in days since 1970.
        left_out: How many belong to episodes that started before the window.
        files: The files that hold any row of a selected episode.
        span: The times of those episodes' rows; None if none of them has a time.
    """

    rows_by_day: Counter[int]
    left_out: int
    files: set[str]
    span: Span | None


def surveyed(logs: Logs, window: Window, executor: Executor | None) -> Survey:
    """Reads only batches whose times reach into the window, and with a cache those at its ends."""
    keys = _keys(logs, window)
    bare = replace(
        logs,
        parts=[_with_only(keys, part) for part in logs.parts],
        roles={role: logs.roles[role] for role in logs.roles.keys() & {"episode"}} | _ANY_ORDER,
        window=Window(window.column, unit=window.unit),
        filters=(),
        # Rows need not be gathered by episode if each tells for itself whether it counts.
        bandit=logs.bandit or window.selects_rows,
        episodes_from_flags=False,
    )
    ends: list[int] = []
    rows_by_day, left_out, files = Counter[int](), 0, set[str]()
    with Batches(bare, [], executor) as batches:
        tasks = [task for task in batches.tasks if window.overlaps(task.span)]
        reader = batches.reader
        memo: Memo[Task, _Counted, _Counted] | None = None
        if cache := logs.cache:
            names = [cache.key("survey", t.facts, window.as_felt_by(t.span)) for t in tasks]
            memo = Memo(cache, names, batches.tasks.require_unchanged)
        counts = cached_map(
            partial(_counted, columns=batches.columns, window=window, starts=reader.file_starts),
            tasks,
            lambda wanted: zip(batches.tasks.gatherers(wanted), wanted, strict=True),
            executor,
            memo,
        )
        counts = tracked(counts, "Surveying the window", len(tasks))
        for task, (days, rows, left, selected, span) in zip(tasks, counts, strict=True):
            rows_by_day.update(dict(zip(days.tolist(), rows.tolist(), strict=True)))
            left_out += left
            ends += span.tolist()
            files.update(reader.file_of(task.origin + row)[0] for row in selected.tolist())
    if not files:
        why = "has a row within the window" if window.cuts else "starts within the window"
        raise none_selected(logs, why)
    return Survey(rows_by_day, left_out, files, (min(ends), max(ends)) if ends else None)


def within(logs: Logs, window: Window, files: Collection[str]) -> Logs:
    """The log under the window, in which all but these files give only episodes and dates."""
    keys = _keys(logs, window)
    parts = [part if part.label in files else _with_only(keys, part) for part in logs.parts]
    outside = frozenset(logs.files).difference(files)
    return replace(logs, parts=parts, window=replace(window, outside=outside))


def _keys(logs: Logs, window: Window) -> list[str]:
    return [*logs.selecting_names(), *names_in(window.column.source)]


def _with_only(names: Sequence[str], part: Part) -> Part:
    own = {find_column(name, part.columns) for name in names}
    # Text is counted by reading it, which takes a column.
    stored = [name for name in part.schema if name in own] or list(part.schema)[:1]
    return replace(
        part,
        schema={name: part.schema[name] for name in stored},
        partitions={name: value for name, value in part.partitions.items() if name in own},
    )


def _counted(
    given: tuple[Gatherer, Task], columns: Sequence[Column], window: Window, starts: Sequence[int]
) -> _Counted:
    gatherer, task = given
    rows = window.visible(gatherer.read())
    if WHERE in rows.columns:
        rows = rows.filter(rows[WHERE].cast(pl.Boolean))
    if rows.is_empty():
        nothing = np.empty(0, np.int64)
        return nothing, nothing, 0, nothing, nothing
    times = rows[CLOCK].fill_null(LATEST).to_numpy()
    is_inside = window.holds(times)
    days, counts = np.unique(times[is_inside] // DAY, return_counts=True)
    left_out = 0
    if not (window.selects_rows or window.decides(task.span, task.span)):
        batch = arrange(rows, columns)
        rows = batch.only(window(batch)).frame
        left_out = int(is_inside.sum() - window.holds(rows[CLOCK].drop_nulls().to_numpy()).sum())
    numbers = rows[ROW].sort().to_numpy()
    firsts = np.unique(numbers.searchsorted(starts))
    span = np.array([end for end in (rows[CLOCK].min(), rows[CLOCK].max()) if end is not None], int)
    return days, counts, left_out, numbers[firsts[firsts < len(numbers)]] - task.origin, span
