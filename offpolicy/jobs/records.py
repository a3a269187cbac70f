"""The files of a published set: tables, history, manifest and report."""

import json
import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl
import scipy

from offpolicy import __version__
from offpolicy.errors import FileError
from offpolicy.evaluation.frames import beside
from offpolicy.evaluation.result import Evaluation
from offpolicy.files.discovery import find_files
from offpolicy.files.formats import reading
from offpolicy.files.storage import Stamp, stamp_of
from offpolicy.jobs.publishing import LATEST
from offpolicy.jobs.result import Run
from offpolicy.jobs.spec import Job
from offpolicy.logs import Logs

FORMAT = 1
"""Rises when a published column or key is removed or changes its meaning, not when one is added."""
_FORMAT_KEY = "offpolicy.format"


def earlier_history(out: Path) -> pl.DataFrame:
    """The history that the latest set holds; empty if there is none."""
    path = out / LATEST / "history.parquet"
    if not path.exists():
        return pl.DataFrame()
    with reading(str(path), "Restore it from a folder under runs, or delete it to start anew."):
        data = path.read_bytes()
        history, found = pl.read_parquet(data), pl.read_parquet_metadata(data).get(_FORMAT_KEY, "")
    if found.isdigit() and int(found) > FORMAT:
        raise FileError(f"{path} has format {found}, of a newer offpolicy. Upgrade this one.")
    return history


def extended(history: pl.DataFrame, result: Evaluation, name: str) -> pl.DataFrame:
    """The history with this run's headlines. Columns that other runs lack are null there."""
    headlines = result.headlines
    run = headlines.select(run=pl.lit(name), finished=pl.lit(datetime.now(UTC)))
    run = run[np.zeros(headlines.height, dtype=np.int64)]
    own = beside(headlines, run, "by").select(*run.columns, pl.exclude(*run.columns))
    drifted = [c for c, dtype in history.schema.items() if own.schema.get(c, dtype) != dtype]
    as_text = [
        c for c in drifted if not (history[c].dtype.is_numeric() and own[c].dtype.is_numeric())
    ]
    both = [
        frame.cast(dict.fromkeys(as_text, pl.String)) for frame in (history, own) if frame.width
    ]
    whole = pl.concat(both, how="diagonal_relaxed")
    # Segment columns stand between `finished` and `policy`, whichever run brought them.
    by = [c for frame in both for c in frame.columns[: frame.columns.index("policy")]]
    return whole.select(pl.selectors.by_name(*dict.fromkeys([*by, *whole.columns])))


def inputs_of(job: Job, logs: Logs) -> dict[str, object]:
    """The size and time of every file that the job is about to read."""
    behavior = [job.behavior] if job.behavior and job.behavior != "estimate" else []
    return {
        "logs": [_described(part.label, part.stamp) for part in logs.parts if part.stamp],
        "policies": {name: _files([path]) for name, path in job.policies.items()},
        "behavior": _files(behavior),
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
    return files | {"manifest.json": json.dumps(manifest, indent=1).encode()}


def _gate_lines(run: Run) -> dict[str, object]:
    outcomes = run.gates.group_by("policy", "gate", maintain_order=True).agg(pl.all("passed"))
    lines = [f"{'passed' if ok else 'FAILED'}: {p}, {gate}" for p, gate, ok in outcomes.iter_rows()]
    return {"gates": lines}


def _files(sources: Sequence[str]) -> list[dict[str, object]]:
    found = []
    for path in find_files(sources):
        with reading(path):
            found.append(_described(path, stamp_of(path)))
    return found


def _described(path: str, stamp: Stamp) -> dict[str, object]:
    modified = datetime.fromtimestamp(stamp.modified / 1e9, UTC).isoformat()
    return {"path": path, "bytes": stamp.size, "modified": modified}


def _parquet(table: pl.DataFrame, run: Run) -> bytes:
    buffer = BytesIO()
    table.write_parquet(buffer, metadata={_FORMAT_KEY: str(FORMAT), "offpolicy.run": run.run})
    return buffer.getvalue()
