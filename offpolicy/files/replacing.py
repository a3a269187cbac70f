"""Putting new files in the place of old ones: all of them whole, or none."""

import os
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from offpolicy.files.leftovers import temporary
from offpolicy.files.tables import FilePath


@contextmanager
def replacing(*outs: FilePath) -> Iterator[list[Path]]:
    """Hidden files to write to, which take the places of `outs` only if the block succeeds.

    A link is followed. A file that is replaced keeps its mode, and its owners if we may set them.
    """
    paths = [Path(out).resolve() for out in outs]
    with ExitStack() as stack:
        partials = [stack.enter_context(temporary(_hidden_beside(path))) for path in paths]
        for partial, path in zip(partials, paths, strict=True):
            # What replaces a private file must be private while it is written, too.
            partial.touch(0o600 if path.exists() else 0o666, exist_ok=False)
        yield partials
        for partial, path in zip(partials, paths, strict=True):
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            if path.exists():
                _give_access(partial, path.stat())
        if len(paths) == 1:
            partials[0].replace(paths[0])
        else:
            _swap(partials, paths)


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}.partial")


def _give_access(path: Path, like: os.stat_result) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(path, -1, like.st_gid)
            os.chown(path, like.st_uid, -1)
    # Some mounts have no modes to set.
    with suppress(OSError):
        path.chmod(stat.S_IMODE(like.st_mode))


def _swap(partials: Sequence[Path], paths: Sequence[Path]) -> None:
    """All old files leave before a new one comes, so that not even a crash leaves a mixed set."""
    kept = {path: _hidden_beside(path) for path in paths if path.exists()}
    try:
        for path, old in kept.items():
            path.rename(old)
        for partial, path in zip(partials, paths, strict=True):
            partial.replace(path)
    except BaseException:
        for partial, path in zip(partials, paths, strict=True):
            if not partial.exists():
                path.unlink(missing_ok=True)
        for path, old in kept.items():
            if old.exists():
                old.rename(path)
        raise
    for old in kept.values():
        old.unlink()
