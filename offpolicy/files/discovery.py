"""From files, folders and globs to a list of data files in natural name order."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from urllib.parse import unquote

from offpolicy.errors import FileError
from offpolicy.files.formats import reading
from offpolicy.files.storage import is_url, list_objects, require_plain_url
from offpolicy.files.tables import FilePath

_NOT_DATA = re.compile(r"\.(crc|md|tmp|partial|inprogress)$|^(readme|licen[cs]e)\b", re.IGNORECASE)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find_files(sources: Iterable[FilePath]) -> list[str]:
    """Every data file once. Markers, checksums and hidden files in folders are not data."""
    found: dict[str, str] = {}
    for source in sources:
        name = os.fspath(source)
        paths = _objects(name) if is_url(name) else list(_expand(str(Path(name).expanduser())))
        if not paths:
            what = "holds no data files" if Path(source).is_dir() else "matches no file"
            raise FileError(f"{source} {what}. Check the path.")
        found |= {os.path.realpath(path): path for path in paths}
    return sorted(found.values(), key=natural_order)


def natural_order(path: str) -> list[str | int]:
    """A sort key under which part-2 comes before part-10."""
    words = re.split(r"([0-9]+)", path)
    return [int(word) if position % 2 else word for position, word in enumerate(words)]


def hive_partitions(path: str) -> dict[str, str | None]:
    """The columns that folders named `key=value` give to a file."""
    pairs = (folder.partition("=") for folder in PurePath(path).parts[:-1])
    return {
        unquote(key): None if value == _HIVE_NULL else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def is_data(name: str) -> bool:
    """Whether a file or folder that a search came across may hold rows."""
    hidden = name.startswith((".", "_", "~$")) and "=" not in name
    return not hidden and not _NOT_DATA.search(name)


def _objects(url: str) -> list[str]:
    require_plain_url(url)
    with reading(url):
        return [path for path, names in list_objects(url) if all(map(is_data, names))]


def _expand(source: str) -> Iterator[str]:
    if Path(source).exists():
        yield from _walk(Path(source))
        return
    fixed = len(PurePath(re.split(r"[*?\[]", source)[0] + "x").parts) - 1
    for match in map(Path, glob.iglob(source, recursive=True)):  # noqa: PTH207 (absolute patterns)
        if all(map(is_data, match.parts[fixed:])):
            yield from _walk(match)


def _walk(path: Path) -> Iterator[str]:
    if not path.is_dir():
        yield str(path)
        return
    for child in path.iterdir():
        if is_data(child.name):
            yield from _walk(child)
