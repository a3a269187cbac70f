"""Keeping an output off its own inputs, and out of the folders and globs that name them."""

import glob
import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path

from offpolicy.errors import FileError
from offpolicy.files.discovery import is_data
from offpolicy.files.storage import is_url
from offpolicy.files.tables import FilePath


def require_apart(out: FilePath, inputs: Iterable[object]) -> None:
    """Refuse an output that would replace an input, or be read as a part of one next time.

    An input is a file, a folder or a glob, or a list of inputs. An object stands for its
    `inputs`, or else for its `label`. Anything else, such as a frame, is passed over.
    """
    path = Path(out)
    # An output that is a link can be found under either of its names.
    names = {path.parent.resolve() / path.name, path.resolve()}
    for source in dict.fromkeys(_paths(inputs)):
        pattern = Path(source).expanduser()
        is_literal = pattern.exists()
        folders: set[Path] = set()
        for found in _walk([pattern] if is_literal else _matches(pattern), folders):
            if path.exists() and found.exists() and path.samefile(found):
                raise FileError(
                    f"{out} is also an input, and would be lost. Choose another output."
                )
        for name in names:
            is_found = name.parent in folders or (not is_literal and _would_match(pattern, name))
            if is_found and is_data(name.name):
                raise FileError(
                    f"{out} would lie among the inputs in {source}, and be read as one of them "
                    "next time. Write it outside."
                )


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


def _matches(pattern: Path) -> Iterator[Path]:
    """What a glob matches, except where a wildcard stands for something that is no data."""
    for match in map(Path, glob.iglob(str(pattern), recursive=True)):  # noqa: PTH207 (absolute)
        if all(name in pattern.parts or is_data(name) for name in match.parts):
            yield match


def _would_match(pattern: Path, file: Path) -> bool:
    folders = _matches(pattern.parent)
    if pattern.parent.name == "**":
        # Of a relative `**`, glob leaves out the working folder.
        folders = iter([*folders, *_matches(pattern.parent.parent)])
    return fnmatch(file.name, pattern.name) and any(f.resolve() == file.parent for f in folders)


def _walk(paths: Iterable[Path], folders: set[Path]) -> Iterator[Path]:
    """The data files at or under the paths. `folders` collects where they were looked for."""
    for path in paths:
        if not path.is_dir():
            yield path
        elif (folder := path.resolve()) not in folders:
            folders.add(folder)
            yield from _walk((child for child in path.iterdir() if is_data(child.name)), folders)
