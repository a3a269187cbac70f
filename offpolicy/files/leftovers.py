"""The temporary files and folders to remove if the process must end without unwinding."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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


def remove_leftovers() -> None:
    """Remove what the blocks that are still running would."""
    for path in _IN_USE.copy():
        _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
