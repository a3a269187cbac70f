"""`run`: evaluate as a job file says, judge the gates, and publish."""

from concurrent.futures import Executor
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from offpolicy.cache.entries import Cache, digest
from offpolicy.errors import FileError, LogError, counted
from offpolicy.evaluation.options import Options, named_estimators, predictions_by_policy
from offpolicy.evaluation.passes import Assessment, assess
from offpolicy.files.formats import needing_room
from offpolicy.files.tables import FilePath
from offpolicy.jobs import records
from offpolicy.jobs.coverage import Coverage
from offpolicy.jobs.gates import judged
from offpolicy.jobs.history import earlier_history, extended
from offpolicy.jobs.loading import load_job
from offpolicy.jobs.publishing import (
    emptied,
    locked,
    publish,
    require_apart,
    require_support,
    require_unpublished,
    run_name,
)
from offpolicy.jobs.result import Run
from offpolicy.jobs.spec import Job
from offpolicy.jobs.survey import surveyed, within
from offpolicy.logs import Logs, scan_logs
from offpolicy.logs.rules.format import LATE_START
from offpolicy.logs.scan import BATCH_ROWS
from offpolicy.logs.window import EARLIEST, LATEST, Window
from offpolicy.parallel import connected
from offpolicy.policy.weighting import TargetSource
from offpolicy.roles import CLOCK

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
    require_support()
    started, spec = datetime.now(UTC), load_job(job)
    out, name = Path(spec.out), run_name(started)
    require_apart(out, name, [*spec.logs, *spec.policies.values(), *spec.behavior_files])
    logs, tables = _scanned(spec), records.table_stamps(spec)
    require_unpublished(out, [*logs.files, *tables])
    bounds = spec.window.bounds(started) if spec.window else (None, None)
    window, inputs = _window(spec, logs, *bounds), records.inputs_of(spec, logs)
    with locked(out):
        (history, history_notes), cache = earlier_history(out), _cache(spec)
        with (
            emptied(_private(spec.scratch, out, "scratch")) as scratch,
            connected(None if executor else spec.scheduler) as cluster,
        ):
            logs, executor = replace(logs, cache=cache, scratch=scratch), executor or cluster
            if window:
                found, coverage = _windowed(spec, logs, window, started, executor)
            else:
                found, coverage = _assessed(spec, logs, executor), None
        for path, _ in sorted(tables.items() ^ records.table_stamps(spec).items(), key=str):
            raise FileError(f"{path} changed while the job was running. Run again.")
        if cache:
            cache.prune()
        since, before = (moment.isoformat() if moment else None for moment in bounds)
        notes = (*history_notes, *_notes(found, since, before, coverage))
        result = replace(found.evaluation, notes=found.evaluation.notes + notes)
        gates = judged(spec, result, coverage)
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
        publish(out, name, records.files_of(published, spec, inputs, started), spec.keep)
    return published


def _scanned(spec: Job) -> Logs:
    return scan_logs(
        spec.logs,
        **spec.columns.model_dump(),
        bandit=spec.bandit,
        density=spec.density,
        behavior=spec.behavior,
        batch_rows=spec.batch_rows or BATCH_ROWS,
    )


def _window(
    spec: Job, logs: Logs, since: datetime | None, before: datetime | None
) -> Window | None:
    if spec.window is None:
        return None
    (column,) = logs.assign(CLOCK, [spec.window.column or spec.columns.time or "time"])
    bounds = _microseconds(since, EARLIEST), _microseconds(before, LATEST)
    return Window(column, *bounds, spec.window.unit)


def _windowed(
    spec: Job, logs: Logs, window: Window, now: datetime, executor: Executor | None
) -> tuple[Assessment, Coverage]:
    survey = surveyed(logs, window, executor)
    # The rules come first, since a log without sound dates covers nothing.
    found = _assessed(spec, within(logs, window, survey.files), executor)
    is_asked = bool(spec.window and spec.window.select)
    return found, Coverage.of(survey, window, _microseconds(now, LATEST), is_asked)


def _assessed(spec: Job, logs: Logs, executor: Executor | None) -> Assessment:
    targets: dict[str, TargetSource] = {**spec.policies}
    targets |= {name: logs.column_named(column, "target") for name, column in spec.targets.items()}
    options = Options(
        gamma=spec.gamma,
        estimators=named_estimators(spec.estimators),
        confidence=spec.confidence,
        by=spec.by,
        cluster=spec.cluster,
        predictions=predictions_by_policy(list(targets), spec.q_hat, spec.v_hat),
        clip=spec.clip,
    )
    try:
        return assess(logs, targets, options, executor)
    except LogError as error:
        if LATE_START.problem in str(error):
            raise LogError(f"{error} {_AFTER_DELETION}") from None
        raise


def _cache(spec: Job) -> Cache | None:
    if not spec.cache:
        return None
    folder = _private(None if spec.cache is True else spec.cache, Path(spec.out), "cache")
    with needing_room(folder):
        return Cache(folder)


def _private(chosen: str | None, out: Path, purpose: str) -> Path:
    """A folder that only the holder of the lock on `out` uses, so that it may be emptied."""
    if chosen is None:
        return out / f".offpolicy-{purpose}"
    return Path(chosen, f".offpolicy-{purpose}-{digest(str(out.resolve()))[:16]}")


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
