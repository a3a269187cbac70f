"""Putting new files in the place of old ones: all of them whole, or none."""

import os
import stat
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from offpolicy.errors import FileError
from offpolicy.files import buckets
from offpolicy.files.formats import needing_room
from offpolicy.files.leftovers import temporary
from offpolicy.files.storage import is_url, plain_url
from offpolicy.files.tables import FilePath

_PIECE_BYTES = 8 << 20


def replacing(*outs: FilePath) -> AbstractContextManager[list[Path]]:
    """Hidden files to write to, which take the places of `outs` only if the block succeeds."""
    urls = [plain_url(name) for out in outs if is_url(name := os.fspath(out))]
    if 0 < len(urls) < len(outs):
        raise FileError("The outputs are replaced together. Put all in buckets, or all on disk.")
    return _in_buckets(urls) if urls else _on_disk(outs)


def working_folder(out: FilePath) -> Path:
    """Where the temporary files for an output belong."""
    return Path(tempfile.gettempdir()) if is_url(os.fspath(out)) else Path(out).parent


@contextmanager
def _in_buckets(urls: Sequence[str]) -> Iterator[list[Path]]:
    """An object appears whole. Of several, no old one is ever seen beside a new one."""
    with temporary(Path(tempfile.mkdtemp(prefix="offpolicy-"))) as folder:
        partials = [folder / str(number) for number in range(len(urls))]
        with needing_room(folder.parent):
            yield partials
        # The stack unwinds backwards, so the first object is the first to appear.
        with ExitStack() as stack:
            for url, partial in reversed(list(zip(urls, partials, strict=True))):
                stack.enter_context(buckets.requesting(url, "written"))
                stack.enter_context(buckets.uploading(url, _pieces(partial)))
            for url in urls[1:]:
                buckets.delete([url])


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(_PIECE_BYTES), b"")


@contextmanager
def _on_disk(outs: Sequence[FilePath]) -> Iterator[list[Path]]:
    """A link is followed. A replaced file keeps its mode, and its owners if we may set them."""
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
