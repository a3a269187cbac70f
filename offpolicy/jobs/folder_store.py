"""The store that is a folder, in which a set of results replaces the last whole or not at all.

The link `latest` points to one set, and moves in one step. Each of the set's names is also a link
through `latest`. A backfill leaves `latest` alone: its one step replaces the copy of the history.
"""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from offpolicy.errors import FileError
from offpolicy.files.formats import needing_room
from offpolicy.files.leftovers import temporary
from offpolicy.files.overlap import found_after
from offpolicy.jobs.store import (
    HISTORY,
    MANIFEST,
    RUN_NAME,
    RUNS,
    Store,
    is_run,
    listed_files,
    own_place,
)

_LATEST, _HISTORY_COPY = "latest", ".offpolicy-history"


@dataclass(frozen=True)
class FolderStore(Store):
    out: Path

    @property
    def identity(self) -> str:
        return str(self.out.resolve())

    def require_apart(self, sources: Iterable[str]) -> None:
        out = self.out
        if any(path.exists() and not path.is_dir() for path in (out / RUNS, out, *out.parents)):
            raise FileError(f"out is {out}, where a file is in the way. Name a folder.")
        folders = out, out / _LATEST, out / RUNS / datetime.now(UTC).strftime(RUN_NAME)
        coming = [folder / file for folder in folders for file in ("estimates.parquet", MANIFEST)]
        files = {file.resolve() for file in coming}
        sets = {(out / RUNS / run).resolve() for run in self.runs()}
        for source, found in found_after(coming, sources):
            if (real := found.resolve()) in files or real.parent in sets:
                raise FileError(
                    f"out is {out}, among the logs or tables in {source}: the job would read its "
                    f"own {real.name}. Choose a folder that no input reaches."
                )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        try:
            import fcntl
        except ImportError:
            raise FileError(
                "A job cannot run on Windows with a local out, which takes symbolic links and "
                "flock. Run it under WSL or in a container, or use evaluate."
            ) from None
        _require_link(self.out / _LATEST)
        with needing_room(self.out):
            self.out.mkdir(parents=True, exist_ok=True)
            lock = (self.out / ".lock").open("ab")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BlockingIOError(
                    f"Another run is writing to {self.out}, so this one has done nothing. Let it "
                    "finish."
                ) from None
            with needing_room(self.out):
                _require_links_work(self.out)
            yield

    def scratch(self, parent: str | None) -> AbstractContextManager[Path]:
        return _emptied(Path(own_place(self, "scratch", parent)))

    def runs(self) -> list[str]:
        folders = (self.out / RUNS).glob("*")
        return sorted(path.name for path in folders if is_run(path.name) and not path.is_symlink())

    def latest(self) -> str | None:
        link = self.out / _LATEST
        return link.readlink().name if link.is_symlink() else None

    def histories(self) -> tuple[str | None, str]:
        return (run := self.latest()) and f"{RUNS}/{run}/{HISTORY}", _HISTORY_COPY

    def read(self, name: str) -> bytes | None:
        path = self.out / name
        return path.read_bytes() if path.exists() else None

    def publish(self, run: str, files: Mapping[str, bytes], is_latest: bool) -> None:
        out = self.out
        for file in files:
            _require_link(out / file)
        with needing_room(out), _emptied(out / ".offpolicy-partial") as partial:
            (staged := partial / run).mkdir()
            for file, data in files.items():
                (staged / file).write_bytes(data)
                _flush(staged / file)
            _flush(staged)
            (partial / _HISTORY_COPY).write_bytes(files[HISTORY])
            _flush(partial / _HISTORY_COPY)
            (partial / _LATEST).symlink_to(Path(RUNS, run), target_is_directory=True)
            (partial / HISTORY).symlink_to(Path(_LATEST, HISTORY) if is_latest else _HISTORY_COPY)
            for link in (out / file for file in files if is_latest):
                if not link.is_symlink():
                    link.symlink_to(Path(_LATEST, link.name))
            (out / RUNS).mkdir(exist_ok=True)
            staged.rename(out / RUNS / run)
            _flush(out / RUNS)
            for name in [_LATEST] * is_latest + [_HISTORY_COPY, HISTORY]:
                (partial / name).replace(out / name)
            _flush(out)

    def tidy(self, runs: Iterable[str]) -> None:
        for link in self.out.iterdir():
            if _is_ours(link) and not link.exists():
                link.unlink()
        pruned = self.out / ".offpolicy-pruned"
        shutil.rmtree(pruned, ignore_errors=True)
        for folder in filter(_holds_only_its_set, (self.out / RUNS / run for run in runs)):
            # Moved first, so that no half-deleted set stays under `runs`.
            with temporary(pruned):
                folder.rename(pruned)


@contextmanager
def _emptied(folder: Path) -> Iterator[Path]:
    """A new folder for the length of the block, in place of any that a killed run has left."""
    shutil.rmtree(folder, ignore_errors=True)
    with temporary(folder):
        with needing_room(folder.parent):
            folder.mkdir(parents=True)
        yield folder


def _require_links_work(out: Path) -> None:
    trial = out / ".offpolicy-link"
    trial.unlink(missing_ok=True)
    try:
        trial.symlink_to(RUNS)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        raise FileError(f"out is {out}, where links cannot be made. Choose another.") from None
    trial.unlink()


def _is_ours(link: Path) -> bool:
    if not link.is_symlink():
        return False
    target = link.readlink()
    if link.name == _LATEST:
        return target.parent == Path(RUNS) and is_run(target.name) is not None
    return target == Path(_LATEST, link.name) or (link.name, target.name) == (
        HISTORY,
        _HISTORY_COPY,
    )


def _holds_only_its_set(folder: Path) -> bool:
    """Whether the folder has a run's manifest, and no file that the manifest does not list."""
    with suppress(OSError):
        listed = listed_files((folder / MANIFEST).read_bytes(), folder.name)
        return {path.name for path in folder.iterdir()} <= listed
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
