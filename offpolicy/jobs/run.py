"""`run`: evaluate as a job file says, judge the gates, and publish."""

from concurrent.futures import Executor
from dataclasses import fields, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import polars as pl

from offpolicy.cache.entries import Cache
from offpolicy.errors import InputError
from offpolicy.files.storage import is_url
from offpolicy.files.tables import FilePath
from offpolicy.jobs import records
from offpolicy.jobs.assessment import Dated, assessed
from offpolicy.jobs.bucket_store import BucketStore
from offpolicy.jobs.folder_store import FolderStore
from offpolicy.jobs.gates import gate_outcomes
from offpolicy.jobs.history import PLANNED, earlier_history, extended, kept_plan, run_dates
from offpolicy.jobs.loading import JobFile, load_job
from offpolicy.jobs.period import Period, moment_of
from offpolicy.jobs.result import Run
from offpolicy.jobs.scanning import scanned
from offpolicy.jobs.spec import Job
from offpolicy.jobs.store import RUN_NAME, Store, own_place
from offpolicy.logs import Logs
from offpolicy.logs.scan import LogSource
from offpolicy.logs.sources.builtin import as_source
from offpolicy.parallel import connected


def run(
    job: FilePath,
    *,
    logs: LogSource | None = None,
    as_of: date | str | None = None,
    executor: Executor | None = None,
) -> Run:
    """Run a job file, and publish the results in its `out`, all at once.

    The results are published even if a gate fails; `passed` tells whether one did.

    Args:
        job: The TOML file. Its paths are relative to it.
        logs: Anything that `scan_logs` takes or gives, in place of the file's `logs`.
        as_of: Run as at the start of this date in UTC: the window ends by it, and later rows are
            hidden. The results do not replace those of a later date.
        executor: Where to work on the batches, in place of the file's `scheduler`.
    """
    started, file = datetime.now(UTC), load_job(job, has_logs=logs is not None)
    spec = file.spec
    with file.variables.hidden_in_errors():
        period = Period.of(spec.window, started, as_of)
        store: Store = BucketStore(spec.out) if is_url(spec.out) else FolderStore(Path(spec.out))
        given = logs if logs is None or isinstance(logs, Logs) else as_source(logs, None)
        source = given.source if isinstance(given, Logs) else given
        paths = spec.log_paths if source is None else source.paths
        store.require_apart([*paths, *spec.policies.values(), *spec.behavior_files])
        # The log is scanned after the claim, so that no set replaces one of newer data.
        with store.claimed():
            history, notes = earlier_history(store, spec.out)
            is_latest = not period.is_past or all(
                d <= period.as_of for d in run_dates(history).values()
            )
            with (
                store.scratch(spec.scratch) as scratch,
                connected(None if executor else spec.scheduler) as cluster,
            ):
                found, tables = scanned(spec, given, period, scratch), records.table_stamps(spec)
                found = replace(found, cache=_cache(store, spec, found), scratch=scratch)
                dated = assessed(
                    spec, found, period, kept_plan(history, spec.objective), executor or cluster
                )
                records.require_same_tables(spec, tables)
                # A backfill must not cost the next night its increments.
                if found.cache and is_latest:
                    found.cache.prune()
            result = _result(file, found, dated, period, history, started, is_latest)
            result = replace(result, notes=result.notes + notes)
            return _published(
                store, result, records.files_of(result, file, found, tables, started), spec.keep
            )


def _cache(store: Store, spec: Job, logs: Logs) -> Cache | None:
    """None if it is turned off, or if the parts cannot be recognised later, as with frames."""
    if not (spec.cache and any(part.stamp or part.contents for part in logs.parts)):
        return None
    return Cache(own_place(store, "cache", None if spec.cache is True else spec.cache))


def _result(
    file: JobFile,
    logs: Logs,
    dated: Dated,
    period: Period,
    history: pl.DataFrame,
    started: datetime,
    is_latest: bool,
) -> Run:
    found, name = dated.found, started.strftime(RUN_NAME)
    result = records.without_values(found.evaluation, file.variables)
    oldest, newest = map(moment_of, dated.span) if dated.span else (None, None)
    ends = {"since": period.since, "before": period.before}
    dates: dict[str, Any] = {
        "as_of": period.as_of,
        **ends,
        "oldest_row": oldest,
        "newest_row": newest,
    }
    version: dict[str, Any] = {"table_version": logs.source.record.get("version")}
    facts = {PLANNED: result.planned, "objective": file.spec.objective}
    gates = gate_outcomes(file.spec, result, dated.coverage)
    return Run(
        **{field.name: getattr(result, field.name) for field in fields(result)},
        **{key: when and when.isoformat() for key, when in dates.items()},
        **version,
        gates=gates,
        history=extended(history, result, name, facts | dates | version),
        run=name,
        out=file.spec.out,
        passed=gates["passed"].all(),
        is_latest=is_latest,
        running=found.running,
        batches=found.batches,
        reused=found.reused,
    )


def _published(store: Store, result: Run, files: dict[str, bytes], keep: int) -> Run:
    # The set that was the latest until now stays, since a reader may have resolved it.
    spared, dates = (result.run, store.latest()), run_dates(result.history)
    store.publish(result.run, files, result.is_latest)
    try:
        by_worth = sorted(store.runs(), key=lambda run: (run in spared, dates.get(run, date.min)))
        store.tidy(by_worth[:-keep])
    except (OSError, InputError) as error:
        note = f"The set is published, but tidying up is left to the next run: {error}"
        return replace(result, notes=(*result.notes, note))
    return result
