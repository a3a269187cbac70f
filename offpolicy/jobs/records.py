"""The files of a published set: tables, history, manifest and report."""

import json
import platform
from dataclasses import replace
from datetime import UTC, datetime
from io import BytesIO
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import scipy

from offpolicy.errors import FileError
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.files.discovery import find_files
from offpolicy.files.formats import reading
from offpolicy.files.storage import Stamp, stamp_of
from offpolicy.jobs.forms import spelled
from offpolicy.jobs.loading import JobFile
from offpolicy.jobs.result import Run
from offpolicy.jobs.spec import Job
from offpolicy.jobs.store import FORMAT, FORMAT_KEY, MANIFEST
from offpolicy.jobs.variables import Variables, has_variable
from offpolicy.logs import Logs
from offpolicy.version import __version__

_TOLD_ANYWAY = {"gamma", "horizon", "report", "sequential"}

Stamps: TypeAlias = dict[str, dict[str, Stamp]]


def table_stamps(job: Job) -> Stamps:
    """For the source of each policy and of the logger, the stamp of each of its files."""
    return {source: _stamps(source) for source in (*job.policies.values(), *job.behavior_files)}


def require_same_tables(job: Job, tables: Stamps) -> None:
    """Refuse a run in which a table was not the same throughout."""
    for source, stamps in table_stamps(job).items():
        if stamps != tables[source]:
            raise FileError(f"{source} changed while the job was running. Run again.")


def without_values(result: Evaluation, variables: Variables) -> Evaluation:
    """The result with the variables' names in the paths that its tables hold."""
    heaviest = result.heaviest_episodes
    if heaviest.schema.get("file") != pl.String:
        return result
    paths = pl.Series("file", variables.hidden(heaviest["file"].to_list()), pl.String)
    overall = result.overall and without_values(result.overall, variables)
    return replace(result, heaviest_episodes=heaviest.with_columns(paths), overall=overall)


def files_of(
    run: Run, file: JobFile, logs: Logs, tables: Stamps, started: datetime
) -> dict[str, bytes]:
    """The set's files by name. They name the job's variables, and hold none of their values."""
    job, hidden = file.spec, file.variables.hidden
    files = {f"{name}.parquet": _parquet(table, run) for name, table in run.tables().items()}
    options = {"gamma": run.gamma} | _options(file, exclude_none=True)
    if job.report:
        from offpolicy.report.inputs import as_stated
        from offpolicy.report.page import render_report

        given = _options(file, include=job.model_fields_set, exclude_defaults=True)
        listed = {key: given[key] for key in given.keys() & options.keys() - _TOLD_ANYWAY}
        dates = {"as of": run.as_of, "newest row": run.newest_row}
        listed = {"run": run.run, **dates, **as_stated(dict(sorted(listed.items())))}
        listed |= {"table version": run.table_version}
        page = render_report(run, inputs=listed | _gate_lines(run), history=run.history)
        files["report.html" if job.report is True else job.report] = page.encode()
    libraries = {library.__name__: library.__version__ for library in (pl, np, scipy)}
    read = {source: list(starmap(_described, own.items())) for source, own in tables.items()}
    inputs = {
        "logs": [_described(part.label, part.stamp) for part in logs.parts if part.stamp],
        "source": logs.source.record,
        "policies": {name: read[source] for name, source in job.policies.items()},
        "behavior": [file for source in job.behavior_files for file in read[source]],
    }
    manifest = {
        "format": FORMAT,
        "run": run.run,
        "started": started.isoformat(),
        "finished": run.history["finished"][-1].isoformat(),
        "result": run.scalars() | {"out": hidden(run.out)},
        "files": list(files),
        "options": options,
        "versions": {"offpolicy": __version__, "python": platform.python_version(), **libraries},
        "inputs": hidden(json.loads(json.dumps(inputs, default=str))),
    }
    return files | {MANIFEST: json.dumps(manifest, indent=1, default=str).encode()}


def _options(file: JobFile, **choice: Any) -> dict[str, Any]:
    """The job's keys as they took effect, or else as written where they name a variable."""

    def shown(own: Any, written: Any) -> Any:
        if isinstance(own, dict) and isinstance(written, dict):
            return {key: shown(value, written.get(key)) for key, value in own.items()}
        return spelled(written) if has_variable(written) else own

    options = file.spec.model_dump(mode="json", exclude={"scheduler"}, **choice)
    return dict(shown(options, file.written))


def _gate_lines(run: Run) -> dict[str, object]:
    outcomes = run.gates.group_by("policy", "gate", maintain_order=True).agg(pl.all("passed"))
    lines = [f"{'passed' if ok else 'FAILED'}: {p}, {gate}" for p, gate, ok in outcomes.iter_rows()]
    return {"gates": lines}


def _stamps(source: str) -> dict[str, Stamp]:
    found = {}
    for path in find_files([source]):
        with reading(path):
            found[path] = stamp_of(path)
    return found


def _described(path: str, stamp: Stamp) -> dict[str, object]:
    modified = datetime.fromtimestamp(stamp.modified / 1e9, UTC).isoformat()
    return {"path": path, "bytes": stamp.size, "modified": modified}


def _parquet(table: pl.DataFrame, run: Run) -> bytes:
    buffer = BytesIO()
    table.write_parquet(buffer, metadata={FORMAT_KEY: str(FORMAT), "offpolicy.run": run.run})
    return buffer.getvalue()
