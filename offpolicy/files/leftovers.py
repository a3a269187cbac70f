"""The temporary files and folders to remove if the process must end without unwinding."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from offpolicy.files.formats import needing_room

_IN_USE: set[Path] = set()


@contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """A path of our own, whose file or folder does not outlast the block."""
    _IN_USE.add(path)
    try:
        yield path
    finally:
        _remove(path)
        _IN_USE.discard(path)


@contextmanager
def emptied(folder: Path) -> Iterator[Path]:
    """A new folder for the length of the block, in place of any that a killed run has left."""
    shutil.rmtree(folder, ignore_errors=True)
    with temporary(folder):
        with needing_room(folder.parent):
            folder.mkdir(parents=True)
        yield folder


def remove_leftovers() -> None:
    """Remove what the blocks that are still running would."""
    for path in _IN_USE.copy():
        _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
