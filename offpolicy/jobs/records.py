"""The files of a published set: tables, history, manifest and report."""

import json
import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from io import BytesIO

import numpy as np
import polars as pl
import scipy

from offpolicy.files.discovery import find_files
from offpolicy.files.formats import reading
from offpolicy.files.storage import Stamp, stamp_of
from offpolicy.jobs.publishing import MANIFEST
from offpolicy.jobs.result import Run
from offpolicy.jobs.spec import Job
from offpolicy.logs import Logs
from offpolicy.version import __version__

FORMAT = 1
"""Rises when a published column or key is removed or changes its meaning, not when one is added."""
FORMAT_KEY = "offpolicy.format"


def table_stamps(job: Job) -> dict[str, Stamp]:
    """The stamp of every file of the job's policies and logger."""
    return _stamps([*job.policies.values(), *job.behavior_files])


def inputs_of(job: Job, logs: Logs) -> dict[str, object]:
    """The size and time of every file that the job is about to read."""
    return {
        "logs": [_described(part.label, part.stamp) for part in logs.parts if part.stamp],
        "policies": {name: _files([path]) for name, path in job.policies.items()},
        "behavior": _files(job.behavior_files),
    }


def files_of(run: Run, job: Job, inputs: dict[str, object], started: datetime) -> dict[str, bytes]:
    """The set's files by name."""
    files = {f"{name}.parquet": _parquet(table, run) for name, table in run.tables().items()}
    options = job.model_dump(mode="json", exclude={"scheduler"}, exclude_none=True)
    if job.report:
        from offpolicy.report.page import render_report

        given = job.model_dump(mode="json", include=job.model_fields_set, exclude_defaults=True)
        listed = {key: given[key] for key in given.keys() & options.keys() - {"gamma", "report"}}
        listed = {"run": run.run, **dict(sorted(listed.items()))}
        page = render_report(run, inputs=listed | _gate_lines(run), history=run.history)
        files["report.html" if job.report is True else job.report] = page.encode()
    libraries = {library.__name__: library.__version__ for library in (pl, np, scipy)}
    manifest = {
        "format": FORMAT,
        "run": run.run,
        "started": started.isoformat(),
        "finished": run.history["finished"][-1].isoformat(),
        "result": run.scalars(),
        "files": list(files),
        "options": options,
        "versions": {"offpolicy": __version__, "python": platform.python_version(), **libraries},
        "inputs": inputs,
    }
    return files | {MANIFEST: json.dumps(manifest, indent=1).encode()}


def _gate_lines(run: Run) -> dict[str, object]:
    outcomes = run.gates.group_by("policy", "gate", maintain_order=True).agg(pl.all("passed"))
    lines = [f"{'passed' if ok else 'FAILED'}: {p}, {gate}" for p, gate, ok in outcomes.iter_rows()]
    return {"gates": lines}


def _files(sources: Sequence[str]) -> list[dict[str, object]]:
    return [_described(path, stamp) for path, stamp in _stamps(sources).items()]


def _stamps(sources: Sequence[str]) -> dict[str, Stamp]:
    found = {}
    for path in find_files(sources):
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
