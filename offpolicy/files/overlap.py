"""Keeping an output off its own inputs, and out of the folders and globs that name them."""

import os
from collections.abc import Collection, Iterable, Iterator
from itertools import filterfalse
from pathlib import Path

from offpolicy.errors import FileError
from offpolicy.files.discovery import expand
from offpolicy.files.folders import Folders, Listing
from offpolicy.files.formats import reading
from offpolicy.files.storage import is_url, plain_url
from offpolicy.files.tables import FilePath


def refuse_overlap(out: FilePath, inputs: Iterable[object]) -> None:
    """Refuse an output that would replace an input, or be read as a part of one next time.

    An input is a file, a folder or a glob, or a list of inputs. An object stands for its
    `inputs`, or else for its `label`. Anything else, such as a frame, is passed over.
    """
    if is_url(name := os.fspath(out)):
        for source, _ in objects_found([plain_url(name)], inputs):
            raise FileError(
                f"{out} would replace or join the inputs in {source}. Choose another output."
            )
        return
    path = Path(out)
    # An output that is a link can be found under either of its names.
    places, is_there = {path.parent.resolve() / path.name, path.resolve()}, path.exists()
    names = {place.name for place in places}
    for source, found in found_after(places, inputs):
        if is_there and found.exists() and path.samefile(found):
            raise FileError(f"{out} is also an input, and would be lost. Choose another output.")
        if found.name in names and found.parent.resolve() / found.name in places:
            raise FileError(
                f"{out} would lie among the inputs in {source}, and be read as one of them next "
                "time. Write it outside."
            )


def found_after(written: Collection[Path], inputs: Iterable[object]) -> Iterator[tuple[str, Path]]:
    """Each local input with each file that it will name, once these have been written."""
    folders = _FoldersAfter(written)
    for source in filterfalse(is_url, dict.fromkeys(_paths(inputs))):
        pattern = Path(source).expanduser()
        with reading(source, "Check the path, and the permission to list it."):
            found = list(map(Path, expand(str(pattern), folders)))
            if any(file.name == pattern.name for file in written):
                # Without a wildcard, the search has looked for the name on disk.
                alike = map(Path, expand(f"{pattern}*", folders))
                found += [file for file in alike if file.name == pattern.name]
        yield from ((source, file) for file in found)


def objects_found(written: Collection[str], inputs: Iterable[object]) -> Iterator[tuple[str, str]]:
    """Each input in a bucket with each of these objects that it will name, once they exist."""
    folders, roots = _OnlyObjects(written), {tuple(url.split("/")[:3]) for url in written}
    for source in filter(is_url, dict.fromkeys(_paths(inputs))):
        if tuple((pattern := plain_url(source)).split("/")[:3]) in roots:
            with reading(source, "Check the path."):
                found = {pattern, *expand(pattern, folders)}
                # Without a wildcard, the search has asked the server for the last name.
                name = pattern[pattern.rindex("/") :]
                if any(url.endswith(name) for url in written):
                    found |= {url for url in expand(f"{pattern}*", folders) if url.endswith(name)}
            yield from ((source, url) for url in written if url in found)


class _OnlyObjects(Folders):
    """A bucket as it would be with nothing else in it."""

    def __init__(self, urls: Collection[str]) -> None:
        self._urls = urls

    def listing(self, folder: str) -> Listing:
        listing = Listing()
        for url in (url for url in self._urls if url.startswith(f"{folder}/")):
            name, is_deeper, _ = url[len(folder) + 1 :].partition("/")
            (listing.folders if is_deeper else listing.files).add(name)
        return listing


class _FoldersAfter(Folders):
    """The folders as they will be once these files have been written."""

    def __init__(self, files: Iterable[Path]) -> None:
        super().__init__()
        self._files = [file.parent.resolve() / file.name for file in files]
        self._folders = {above for file in self._files for above in file.parents if above.name}

    def listing(self, folder: str) -> Listing:
        listing, real = super().listing(folder), Path(folder).resolve()
        listing.files.update(file.name for file in self._files if file.parent == real)
        listing.folders.update(inner.name for inner in self._folders if inner.parent == real)
        return listing


def _paths(inputs: Iterable[object]) -> Iterator[str]:
    for source in inputs:
        if isinstance(source, str | os.PathLike):
            if name := os.fspath(source):
                yield name
        elif isinstance(source, list | tuple):
            yield from _paths(source)
        # A pandas frame would offer a column as an attribute.
        elif type(source).__module__.startswith("offpolicy."):
            yield from _paths(getattr(source, "inputs", [getattr(source, "label", None)]))
