"""`run`: evaluate as a job file says, judge the gates, and publish."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from offpolicy.cache.entries import Cache
from offpolicy.errors import LogError, counted
from offpolicy.evaluation.options import KEYWORDS, Options, TimesTheLog
from offpolicy.evaluation.passes import Assessment, assess
from offpolicy.files.formats import needing_room
from offpolicy.files.tables import FilePath
from offpolicy.jobs import records
from offpolicy.jobs.coverage import Coverage
from offpolicy.jobs.folder_store import FolderStore, emptied
from offpolicy.jobs.forms import logger_of, target_of
from offpolicy.jobs.gates import gate_outcomes
from offpolicy.jobs.history import earlier_history, extended, kept_plan
from offpolicy.jobs.loading import load_job
from offpolicy.jobs.result import Run
from offpolicy.jobs.spec import Job
from offpolicy.jobs.store import RUN_NAME, Store
from offpolicy.jobs.survey import surveyed, within
from offpolicy.logs import Logs
from offpolicy.logs.rules.format import LATE_START
from offpolicy.logs.scan import BATCH_ROWS
from offpolicy.logs.window import EARLIEST, LATEST, Window
from offpolicy.parallel import connected
from offpolicy.policy.weighting import TargetSource
from offpolicy.policy.written import KINDS, written_logs
from offpolicy.roles import CLOCK

# Intervals that are tightest at 4 times the first run stay narrow both on it and long after.
_FIRST_PLAN = TimesTheLog(4)
_AFTER_DELETION = (
    "If old files were deleted, give the job a [window] that starts well after the oldest file."
)


def run(job: FilePath, *, executor: Executor | None = None) -> Run:
    """Run a job file, and publish the results in its `out` folder as one set.

    The results are published even if a gate fails; `passed` tells whether one did.

    Args:
        job: The TOML file. Its paths are relative to it.
        executor: Where to work on the batches, in place of the file's `scheduler`.
    """
    started, spec = datetime.now(UTC), load_job(job)
    store: Store = FolderStore(Path(spec.out))
    store.require_apart([*spec.logs, *spec.policies.values(), *spec.behavior_files])
    logs, tables = _scanned(spec), records.table_stamps(spec)
    bounds = spec.window.bounds(started) if spec.window else (None, None)
    window, name = _window(spec, logs, *bounds), started.strftime(RUN_NAME)
    with store.locked():
        history, history_notes = earlier_history(store, spec.out)
        options = _options(spec, kept_plan(history))
        with (
            _cache(store, spec.cache) as cache,
            store.private("scratch", spec.scratch) as scratch,
            emptied(scratch),
            connected(None if executor else spec.scheduler) as cluster,
        ):
            logs, executor = replace(logs, cache=cache, scratch=scratch), executor or cluster
            if window:
                found, coverage = _windowed(spec, options, logs, window, started, executor)
            else:
                found, coverage = _assessed(spec, options, logs, executor), None
            records.require_same_tables(spec, tables)
        since, before = (moment.isoformat() if moment else None for moment in bounds)
        notes = (*history_notes, *_notes(found, since, before, coverage))
        result = replace(found.evaluation, notes=found.evaluation.notes + notes)
        gates = gate_outcomes(spec, result, coverage)
        published = Run(
            **{field.name: getattr(result, field.name) for field in fields(result)},
            gates=gates,
            history=extended(history, result, name),
            run=name,
            out=spec.out,
            passed=gates["passed"].all(),
            since=since,
            before=before,
            running=found.running,
            batches=found.batches,
            reused=found.reused,
        )
        # The set that was the latest until now stays, since a reader may have resolved it.
        spared = name, store.latest()
        store.publish(name, records.files_of(published, spec, logs, tables, started))
        store.prune(sorted(store.runs(), key=lambda run: run in spared)[: -spec.keep])
    return published


def _scanned(spec: Job) -> Logs:
    return written_logs(
        spec.logs,
        logger_of(spec.behavior) if isinstance(spec.behavior, dict) else spec.behavior,
        **spec.columns.model_dump(),
        bandit=spec.bandit,
        density=spec.density,
        estimated=spec.estimated,
        batch_rows=spec.batch_rows or BATCH_ROWS,
    )


def _options(spec: Job, plan: int | None) -> Options:
    keywords = {name: getattr(spec, name) for name in KEYWORDS}
    if spec.sequential is True:
        keywords["sequential"] = plan or _FIRST_PLAN
    return Options.of(spec.policy_names, **keywords)


def _window(
    spec: Job, logs: Logs, since: datetime | None, before: datetime | None
) -> Window | None:
    if spec.window is None:
        return None
    (column,) = logs.assign(CLOCK, [spec.window.column or spec.columns.time or "time"])
    bounds = _microseconds(since, EARLIEST), _microseconds(before, LATEST)
    return Window(column, *bounds, spec.window.unit)


def _windowed(
    spec: Job,
    options: Options,
    logs: Logs,
    window: Window,
    now: datetime,
    executor: Executor | None,
) -> tuple[Assessment, Coverage]:
    survey = surveyed(logs, window, executor)
    # The rules come first, since a log without sound dates covers nothing.
    found = _assessed(spec, options, within(logs, window, survey.files), executor)
    is_asked = bool(spec.window and spec.window.select)
    return found, Coverage.of(survey, window, _microseconds(now, LATEST), is_asked)


def _assessed(spec: Job, options: Options, logs: Logs, executor: Executor | None) -> Assessment:
    targets: dict[str, TargetSource] = {**spec.policies}
    targets |= {name: logs.column_named(column, "target") for name, column in spec.targets.items()}
    for kind in KINDS:
        targets |= {n: target_of(kind, entry).on(logs) for n, entry in getattr(spec, kind).items()}
    try:
        return assess(logs, targets, options, executor)
    except LogError as error:
        if LATE_START.problem in str(error):
            raise LogError(f"{error} {_AFTER_DELETION}") from None
        raise


@contextmanager
def _cache(store: Store, wanted: bool | str) -> Iterator[Cache | None]:
    """The job's cache, which a run that succeeds leaves with only the entries that it used."""
    if not wanted:
        yield None
        return
    with store.private("cache", None if wanted is True else wanted) as folder:
        with needing_room(folder):
            cache = Cache(folder)
        yield cache
        cache.prune()


def _microseconds(moment: datetime | None, otherwise: int) -> int:
    if moment is None:
        return otherwise
    return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def _notes(
    found: Assessment, since: str | None, before: str | None, coverage: Coverage | None
) -> tuple[str, ...]:
    limits = [f"{word} {when}" for word, when in (("since", since), ("before", before)) if when]
    notes = [f"These are the episodes that started {' and '.join(limits)}."] if limits else []
    notes += coverage.notes() if coverage else []
    if found.running:
        notes.append(
            f"{counted(found.running, 'episode')} ({found.running / found.evaluation.episodes:.2%})"
            " may still be running, with only the rewards so far counted. To wait for them, end "
            "the window earlier."
        )
    return tuple(notes)
