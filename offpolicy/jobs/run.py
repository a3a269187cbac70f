"""`run`: evaluate as a job file says, judge the gates, and publish."""

from concurrent.futures import Executor
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from offpolicy.errors import FileError, LogError, counted
from offpolicy.evaluation.options import Options, predictions_by_policy
from offpolicy.evaluation.passes import Assessment, assess
from offpolicy.files.cache import Cache, digest
from offpolicy.files.formats import needing_room
from offpolicy.files.storage import glob_matches
from offpolicy.files.tables import FilePath
from offpolicy.jobs import records
from offpolicy.jobs.gates import judged
from offpolicy.jobs.loading import load_job
from offpolicy.jobs.publishing import emptied, locked, publish, run_name
from offpolicy.jobs.result import Run
from offpolicy.jobs.spec import Job
from offpolicy.logs import Logs, scan_logs
from offpolicy.logs.rules import LATE_START
from offpolicy.logs.scan import BATCH_ROWS
from offpolicy.logs.weighting import TargetSource
from offpolicy.logs.window import CLOCK, EARLIEST, LATEST, Window
from offpolicy.parallel import connected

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
    out, name = Path(spec.out), run_name(started)
    bounds = spec.window.bounds(started) if spec.window else (None, None)
    logs = _scanned(spec, *bounds)
    inputs = records.inputs_of(spec, logs)
    with locked(out):
        history, cache = records.earlier_history(out), _cache(spec)
        with (
            emptied(_private(spec.scratch, out, "scratch")) as scratch,
            connected(None if executor else spec.scheduler) as cluster,
        ):
            found = _assessed(
                spec, replace(logs, cache=cache, scratch=scratch), executor or cluster
            )
        if cache:
            cache.prune()
        since, before = (moment.isoformat() if moment else None for moment in bounds)
        result = replace(
            found.evaluation, notes=found.evaluation.notes + _notes(found, since, before)
        )
        gates = judged(spec.gates, result)
        published = Run(
            **{field.name: getattr(result, field.name) for field in fields(result)},
            gates=gates,
            history=records.extended(history, result, name),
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


def _scanned(spec: Job, since: datetime | None, before: datetime | None) -> Logs:
    _require_apart(spec)
    logs = scan_logs(
        spec.logs,
        **spec.columns.model_dump(),
        bandit=spec.bandit,
        density=spec.density,
        behavior=spec.behavior,
        batch_rows=spec.batch_rows or BATCH_ROWS,
    )
    if spec.window is None:
        return logs
    name = spec.window.column or spec.columns.time or "time"
    (column,) = logs.assign(CLOCK, [name])
    bounds = _microseconds(since, EARLIEST), _microseconds(before, LATEST)
    return replace(logs, window=Window(column, *bounds, spec.window.unit))


def _require_apart(spec: Job) -> None:
    """Refuse an output folder whose files the next run would take for logs."""
    table = Path(spec.out).resolve() / "estimates.parquet"
    for source in spec.logs:
        if glob_matches(table.parts, Path(source).resolve().parts):
            raise FileError(f"out is {spec.out}, among the logs in {source}. Move it outside.")


def _assessed(spec: Job, logs: Logs, executor: Executor | None) -> Assessment:
    targets: dict[str, TargetSource] = {**spec.policies}
    targets |= {name: logs.column_named(column, "target") for name, column in spec.targets.items()}
    options = Options(
        gamma=spec.gamma,
        estimators=tuple(dict.fromkeys(spec.estimators)),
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
        return out / f".{purpose}"
    return Path(chosen, f".offpolicy-{purpose}-{digest(str(out.resolve()))[:16]}")


def _microseconds(moment: datetime | None, otherwise: int) -> int:
    if moment is None:
        return otherwise
    return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def _notes(found: Assessment, since: str | None, before: str | None) -> tuple[str, ...]:
    limits = [f"{word} {when}" for word, when in (("since", since), ("before", before)) if when]
    notes = [f"These are the episodes that started {' and '.join(limits)}."] if limits else []
    if found.running:
        notes.append(
            f"{counted(found.running, 'episode')} ({found.running / found.evaluation.episodes:.2%})"
            " may still be running, with only the rewards so far counted. To wait for them, end "
            "the window earlier."
        )
    return tuple(notes)
