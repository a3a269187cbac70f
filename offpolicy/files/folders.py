"""What folders hold, on disk and in object stores alike."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from offpolicy.errors import FileError
from offpolicy.files.storage import is_url, store_of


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
            except OSError as error:
                if not _is_forbidden(error):
                    raise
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
    store, key = store_of(path)
    return bool(store.get_file_info(key).is_file)


def _is_forbidden(error: OSError) -> bool:
    """pyarrow tells a store's refusal in words only."""
    words = ("access_denied", "permission", "forbidden")
    return any(word in str(error).lower() for word in words) or isinstance(error, PermissionError)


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
    from pyarrow.fs import FileSelector

    store, root = store_of(url)
    listings = {url: Listing()}
    for info in store.get_file_info(FileSelector(root, allow_not_found=True, recursive=recursive)):
        key = info.path[len(root) + 1 :]
        *above, name = key.split("/")
        if recursive and info.size and "" in above:
            raise FileError(
                f"{url}/{key} has two slashes in a row, which the readers cannot ask for. "
                "Copy the object to a name with single slashes."
            )
        folder = url
        for step in above if recursive else ():
            listings[folder].folders.add(step)
            listings.setdefault(folder := joined(folder, step), Listing())
        if info.is_file:
            listings[folder].files.add(name)
        elif name:
            listings[folder].folders.add(name)
    return listings
