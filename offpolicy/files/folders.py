"""What folders hold, on disk and in object stores alike."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from offpolicy.files import buckets
from offpolicy.files.formats import known_format
from offpolicy.files.storage import is_url


@dataclass(frozen=True)
class Listing:
    """The names in a folder. In an object store, one name may be both a file and a folder."""

    files: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)


class Folders:
    """Lists each folder once."""

    def __init__(self) -> None:
        self._listings: dict[str, Listing] = {}
        self._forbidden: set[str] = set()

    def listing(self, folder: str) -> Listing:
        """What a folder holds. A store is asked at once for all that lies deeper, too."""
        if folder not in self._listings:
            self._listings |= _list(folder, recursive=True)
        return self._listings[folder]

    def names(self, folder: str) -> list[str]:
        """The names in a folder; none if the user may not see them, as above their own files."""
        if folder not in self._listings and folder not in self._forbidden:
            try:
                self._listings |= _list(folder, recursive=False)
            except PermissionError:
                self._forbidden.add(folder)
        listing = self._listings.get(folder, Listing())
        return [*listing.files, *listing.folders]


def joined(folder: str, name: str) -> str:
    if is_url(folder):
        return f"{folder}/{name}"
    return os.path.join(folder, name)  # noqa: PTH118 (many times quicker)


def is_file(path: str) -> bool:
    if not is_url(path):
        return os.path.lexists(path) and not Path(path).is_dir()
    return buckets.head(path) is not None


def _list(folder: str, recursive: bool) -> dict[str, Listing]:
    if is_url(folder):
        return _list_objects(folder, recursive)
    listing = Listing()
    if Path(folder).is_dir():
        with os.scandir(folder or ".") as entries:
            for entry in entries:
                (listing.folders if entry.is_dir() else listing.files).add(entry.name)
    return {folder: listing}


def _list_objects(url: str, recursive: bool) -> dict[str, Listing]:
    objects, inner = (buckets.below(url), []) if recursive else buckets.children(url)
    listings = {url: Listing(folders=set(inner))}
    # Deeper names come first, so that a marker is known as one without asking.
    for stored in sorted(objects, key=lambda stored: stored.url, reverse=True):
        *above, name = stored.url[len(url) + 1 :].split("/")
        if not stored.size and _marks_a_folder(stored.url, listings):
            above, name = [*above, name], ""
        folder = url
        for step in above:
            listings[folder].folders.add(step)
            listings.setdefault(folder := joined(folder, step), Listing())
        listings[folder].files.update(filter(None, [name]))
    return listings if recursive else {url: listings[url]}


def _marks_a_folder(url: str, listings: dict[str, Listing]) -> bool:
    """Whether an empty object does. A listing drops the slash at the end of a marker's name."""
    return url in listings or known_format(url) is None or not is_file(url)
