"""Where the entries of a cache lie: in a folder, or in a bucket."""

import shutil
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from offpolicy.files import buckets
from offpolicy.files.formats import needing_room
from offpolicy.files.storage import is_url

_MOST_BYTES_LEFT_FREE = 2 << 30
_SMALL_BYTES = 2 << 20


class Shelf(Protocol):
    """Bytes by name. They may go missing or be cut short at any time."""

    def names(self) -> list[str]: ...

    def read(self, name: str) -> memoryview | None: ...

    def write(self, name: str, chunks: Sequence[bytes | memoryview]) -> bool:
        """Store the chunks as one, and tell whether there was room."""

    def delete(self, names: Collection[str]) -> None: ...

    def waits_for(self, names: Iterable[str]) -> bool:
        return False


def shelf_at(place: str | Path) -> Shelf:
    return BucketShelf(str(place)) if is_url(str(place)) else FolderShelf(Path(place))


class FolderShelf(Shelf):
    def __init__(self, folder: Path) -> None:
        with needing_room(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder

    def names(self) -> list[str]:
        return [path.name for path in self._folder.iterdir()]

    def read(self, name: str) -> memoryview | None:
        try:
            return np.fromfile(self._folder / name, np.uint8).data
        except OSError:
            return None

    def write(self, name: str, chunks: Sequence[bytes | memoryview]) -> bool:
        disk = shutil.disk_usage(self._folder)
        if disk.free - sum(map(len, chunks)) < min(disk.total // 10, _MOST_BYTES_LEFT_FREE):
            return False
        with needing_room(self._folder), (self._folder / name).open("wb") as file:
            file.writelines(chunks)
        return True

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            (self._folder / name).unlink(missing_ok=True)


class BucketShelf(Shelf):
    """Each entry is an object, which is fetched into memory when it is needed."""

    def __init__(self, url: str) -> None:
        self._url, self._sizes = url, dict[str, int]()

    def names(self) -> list[str]:
        with buckets.requesting(self._url, "listed"):
            found = buckets.below(self._url)
        self._sizes = {stored.url[len(self._url) + 1 :]: stored.size for stored in found}
        return list(self._sizes)

    def waits_for(self, names: Iterable[str]) -> bool:
        return all(self._sizes.get(name, 0) <= _SMALL_BYTES for name in names)

    def read(self, name: str) -> memoryview | None:
        with buckets.requesting(self._url, "read"):
            found = buckets.get(f"{self._url}/{name}")
        # The copy is aligned for arrays of any type.
        return found and np.frombuffer(found[0], np.uint8).copy().data

    def write(self, name: str, chunks: Sequence[bytes | memoryview]) -> bool:
        with buckets.requesting(self._url, "written"):
            buckets.put(f"{self._url}/{name}", data := b"".join(chunks))
        self._sizes[name] = len(data)
        return True

    def delete(self, names: Collection[str]) -> None:
        with buckets.requesting(self._url, "cleared"):
            buckets.delete(f"{self._url}/{name}" for name in names)
