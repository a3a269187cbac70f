"""A job's output folder, in which a set of results replaces the last one whole or not at all.

Each set has a folder under `runs`. The link `latest` points to one, and moves in one step. Each
of the set's names is also a link through `latest`. The folder may be shared with the user's files,
so nothing is replaced or deleted that does not prove to be a job's.
"""

import errno
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from offpolicy.errors import FileError
from offpolicy.files.formats import needing_room
from offpolicy.files.leftovers import temporary
from offpolicy.files.storage import glob_matches, is_url

LATEST, HISTORY, MANIFEST = "latest", "history.parquet", "manifest.json"
HISTORY_COPY = ".offpolicy-history"
_RUNS, _PARTIAL = "runs", ".offpolicy-partial"
_RUN_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d{6}\.\d{6}Z")


def run_name(started: datetime) -> str:
    """A name that sorts by time, and suits any file system."""
    return f"{started:%Y-%m-%dT%H%M%S.%fZ}"


def require_support() -> None:
    """Refuse a system that lacks what `locked` and `publish` rest on."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise FileError(
            "A job cannot run on Windows, since it publishes its results with symbolic links and "
            "flock. Run it under WSL or in a container, or use evaluate."
        ) from None


def require_apart(out: Path, name: str, sources: Iterable[str]) -> None:
    """Refuse an `out` that is no folder, or in which a source would find what is published."""
    if any(path.exists() and not path.is_dir() for path in (out / _RUNS, out, *out.parents)):
        raise FileError(f"out is {out}, where a file is in the way. Name a folder.")
    inner = ["", LATEST, *(f"{_RUNS}/{run}" for run in (name, (out / LATEST).resolve().name))]
    folders = [top / folder for top in (out, out.resolve()) for folder in inner]
    files = [folder / file for folder in folders for file in ("estimates.parquet", MANIFEST)]
    for source in (source for source in sources if not is_url(source)):
        pattern = Path(source).resolve().parts
        if any(glob_matches(file.parts, pattern) for file in files):
            raise FileError(f"out is {out}, among the logs or tables in {source}. Move it outside.")


def require_unpublished(out: Path, files: Iterable[str]) -> None:
    """Refuse an input that, through whatever links, is a file of one of the job's own sets."""
    sets = {folder.resolve() for folder in sets_in(out)}
    for file in files:
        if sets and not is_url(file) and Path(file).resolve().parent in sets:
            raise FileError(f"{file} is in a set that this job published. Read from outside {out}.")


def sets_in(out: Path) -> list[Path]:
    """The folders of the sets, oldest first."""
    folders = (out / _RUNS).glob("*")
    return sorted(p for p in folders if _RUN_NAME.fullmatch(p.name) and not p.is_symlink())


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Have the folder to oneself. The system drops the lock when a process ends in any way."""
    import fcntl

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
        with needing_room(out):
            _require_links_work(out)
        yield


def _require_links_work(out: Path) -> None:
    trial = out / ".offpolicy-link"
    trial.unlink(missing_ok=True)
    try:
        trial.symlink_to(_RUNS)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        raise FileError(f"out is {out}, where links cannot be made. Choose another.") from None
    trial.unlink()


@contextmanager
def emptied(folder: Path) -> Iterator[Path]:
    """A new folder for the length of the block, in place of any that a killed run has left."""
    shutil.rmtree(folder, ignore_errors=True)
    with temporary(folder):
        with needing_room(folder.parent):
            folder.mkdir(parents=True)
        yield folder


def publish(out: Path, name: str, files: Mapping[str, bytes], keep: int) -> None:
    """Make these files the latest set, and delete old sets until `keep` are left.

    The set that was the latest until now stays, since a reader may have resolved the link.
    """
    for file in files:
        _require_link(out / file)
    runs, previous = out / _RUNS, (out / LATEST).resolve().name
    with needing_room(out), emptied(out / _PARTIAL) as partial:
        (staged := partial / name).mkdir()
        for file, data in files.items():
            (staged / file).write_bytes(data)
            _flush(staged / file)
        _flush(staged)
        (partial / HISTORY_COPY).write_bytes(files[HISTORY])
        _flush(partial / HISTORY_COPY)
        (partial / LATEST).symlink_to(Path(_RUNS, name), target_is_directory=True)
        for link in (out / file for file in files):
            if not link.is_symlink():
                link.symlink_to(Path(LATEST, link.name))
        runs.mkdir(exist_ok=True)
        staged.rename(runs / name)
        _flush(runs)
        (partial / LATEST).replace(out / LATEST)
        (partial / HISTORY_COPY).replace(out / HISTORY_COPY)
        _flush(out)
        ranked = sorted(sets_in(out), key=lambda folder: folder.name in (name, previous))
        for folder in filter(_holds_only_its_set, ranked[:-keep]):
            # Moved first, so that no half-deleted set stays under `runs`.
            folder.rename(partial / folder.name)
    for link in out.iterdir():
        if _is_ours(link) and not link.exists():
            link.unlink()


def _is_ours(link: Path) -> bool:
    if not link.is_symlink():
        return False
    target = link.readlink()
    if link.name == LATEST:
        return target.parent == Path(_RUNS) and _RUN_NAME.fullmatch(target.name) is not None
    return target == Path(LATEST, link.name)


def _holds_only_its_set(folder: Path) -> bool:
    """Whether the folder has a run's manifest, and no file that the manifest does not list."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        names = {path.name for path in folder.iterdir()}
        return manifest["run"] == folder.name and names <= {MANIFEST, *manifest["files"]}
    return False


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
