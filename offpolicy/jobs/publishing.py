"""A job's output folder, in which a set of results replaces the last one whole or not at all.

Each set has a folder under `runs`. The link `latest` points to one, and moves in one step. Each
of the set's names is also a link through `latest`.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from offpolicy.errors import FileError
from offpolicy.files.formats import needing_room

LATEST = "latest"
_RUNS, _PARTIAL = "runs", ".partial"
_RUN_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d{6}\.\d{6}Z")


def run_name(started: datetime) -> str:
    """A name that sorts by time, and suits any file system."""
    return f"{started:%Y-%m-%dT%H%M%S.%fZ}"


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Have the folder to oneself. The system drops the lock when a process ends in any way."""
    import fcntl

    if any(path.exists() and not path.is_dir() for path in (out, *out.parents)):
        raise FileError(f"out is {out}, where a file is in the way. Name a folder.")
    _require_link(out / LATEST)
    with needing_room(out):
        out.mkdir(parents=True, exist_ok=True)
        lock = (out / ".lock").open("ab")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BlockingIOError(
                f"Another run is writing to {out}, so this one has done nothing. Let it finish."
            ) from None
        yield


@contextmanager
def emptied(folder: Path) -> Iterator[Path]:
    """A new folder for the length of the block, in place of any that a killed run has left."""
    shutil.rmtree(folder, ignore_errors=True)
    with needing_room(folder.parent):
        folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(out: Path, name: str, files: Mapping[str, bytes], keep: int) -> None:
    """Make these files the latest set, and delete all but the newest `keep` sets."""
    for file in files:
        _require_link(out / file)
    runs = out / _RUNS
    with needing_room(out), emptied(out / _PARTIAL) as partial:
        (staged := partial / name).mkdir()
        for file, data in files.items():
            (staged / file).write_bytes(data)
            _flush(staged / file)
        _flush(staged)
        (partial / LATEST).symlink_to(Path(_RUNS, name), target_is_directory=True)
        for link in (out / file for file in files):
            if not link.is_symlink():
                link.symlink_to(Path(LATEST, link.name))
        runs.mkdir(exist_ok=True)
        staged.rename(runs / name)
        _flush(runs)
        (partial / LATEST).replace(out / LATEST)
        _flush(out)
        older = sorted(p for p in runs.iterdir() if _RUN_NAME.fullmatch(p.name) and p.name != name)
        for folder in older[: 1 - keep]:
            # Moved first, so that no half-deleted set stays under `runs`.
            folder.rename(partial / folder.name)
    for link in out.iterdir():
        if _is_ours(link) and not link.exists():
            link.unlink()


def _is_ours(link: Path) -> bool:
    through = _RUNS if link.name == LATEST else LATEST
    return link.is_symlink() and link.readlink().parent == Path(through)


def _require_link(path: Path) -> None:
    if os.path.lexists(path) and not _is_ours(path):
        raise FileError(
            f"{path} is not a link that a job has made, and would be lost. Move it away, or "
            "choose another out."
        )


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
