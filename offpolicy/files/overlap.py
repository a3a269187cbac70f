"""Keeping an output off its own inputs, and out of the folders and globs that name them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from offpolicy.errors import FileError
from offpolicy.files.discovery import expand
from offpolicy.files.folders import Folders, Listing
from offpolicy.files.storage import is_url
from offpolicy.files.tables import FilePath


def require_apart(out: FilePath, inputs: Iterable[object]) -> None:
    """Refuse an output that would replace an input, or be read as a part of one next time.

    An input is a file, a folder or a glob, or a list of inputs. An object stands for its
    `inputs`, or else for its `label`. Anything else, such as a frame, is passed over.
    """
    path = Path(out)
    # An output that is a link can be found under either of its names.
    places = {path.parent.resolve() / path.name, path.resolve()}
    is_there, folders = path.exists(), _FoldersAfter(places)
    for source in dict.fromkeys(_paths(inputs)):
        pattern = Path(source).expanduser()
        for found in map(Path, expand(str(pattern), folders)):
            if is_there and found.exists() and path.samefile(found):
                raise FileError(
                    f"{out} is also an input, and would be lost. Choose another output."
                )
        if any(_would_find(pattern, place, folders) for place in places):
            raise FileError(
                f"{out} would lie among the inputs in {source}, and be read as one of them next "
                "time. Write it outside."
            )


class _FoldersAfter(Folders):
    """The folders as they will be once these files have been written."""

    def __init__(self, files: Iterable[Path]) -> None:
        super().__init__()
        self._files = files

    def listing(self, folder: str) -> Listing:
        listing, real = super().listing(folder), Path(folder).resolve()
        listing.files.update(file.name for file in self._files if file.parent == real)
        return listing


def _would_find(pattern: Path, file: Path, folders: Folders) -> bool:
    # Without a wildcard, the search would look for the name on disk.
    text = f"{pattern}*" if pattern.name == file.name else str(pattern)
    found = map(Path, expand(text, folders))
    return any(path.name == file.name and path.parent.resolve() == file.parent for path in found)


def _paths(inputs: Iterable[object]) -> Iterator[str]:
    for source in inputs:
        if isinstance(source, str | os.PathLike):
            if (name := os.fspath(source)) and not is_url(name):
                yield name
        elif isinstance(source, list | tuple):
            yield from _paths(source)
        # A pandas frame would offer a column as an attribute.
        elif type(source).__module__.startswith("offpolicy."):
            yield from _paths(getattr(source, "inputs", [getattr(source, "label", None)]))
