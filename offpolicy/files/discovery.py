"""From files, folders and globs to a list of data files in natural name order."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch, fnmatchcase
from pathlib import Path, PurePath
from urllib.parse import unquote

from offpolicy.errors import FileError
from offpolicy.files.folders import Folders, is_file, joined
from offpolicy.files.formats import known_format, reading
from offpolicy.files.storage import is_url, plain_url
from offpolicy.files.table_folders import refuse_table_folders
from offpolicy.urls import shown_path

_UNFINISHED = (".tmp", ".partial", ".inprogress")
_BESIDE_DATA = re.compile(
    r"(?i:(readme|licen[cs]e)(\.(txt|rst|html|pdf))?|thumbs\.db|desktop\.ini|.*\.(crc|md))"
    r"|LICEN[CS]E-[A-Z]+(\.txt)?|.*_\$folder\$"
)
_ESCAPED = re.compile(r"\[([*?\[])\]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find_files(sources: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Every data file once. Markers, checksums and hidden files in folders are not data."""
    found: dict[str, str] = {}
    folders = Folders()
    for source in (os.fspath(source) for source in sources):
        name = plain_url(source) if is_url(source) else str(Path(source).expanduser())
        shown = shown_path(source)
        with reading(shown, "Check the path, and the permission to list it."):
            paths = {_real(path): path for path in expand(name, folders)}
            refuse_table_folders(shown, [*paths.values(), *paths], folders)
        if not paths:
            what = "holds no data files" if Path(name).is_dir() else "matches no file"
            raise FileError(f"{shown} {what}. Check the path.")
        found |= paths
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
    """Whether a file that a search came across may hold rows."""
    is_hidden = name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)
    return not (is_hidden or name.lower().endswith(_UNFINISHED) or _BESIDE_DATA.fullmatch(name))


def is_data_folder(name: str) -> bool:
    """Whether a search enters a folder. A partition is data, whatever its key and its value."""
    return "=" in name or not (name.startswith((".", "_")) or name.lower().endswith(_UNFINISHED))


def unescaped(pattern: str) -> str:
    """The inverse of `glob.escape`."""
    return _ESCAPED.sub(r"\1", pattern)


def _real(path: str) -> str:
    return path if is_url(path) else os.path.realpath(path)


def expand(source: str, folders: Folders) -> Iterator[str]:
    if is_url(source):
        scheme, _, rest = source.partition("://")
        bucket, *pattern = filter(None, rest.split("/")) if rest.strip("/") else [""]
        return _matching(f"{scheme}://{bucket}", pattern, folders)
    anchor, parts = PurePath(source).anchor, PurePath(source).parts
    return _matching(anchor, parts[1:] if anchor else parts, folders)


def _matching(path: str, pattern: Sequence[str], folders: Folders) -> Iterator[str]:
    """The files that match a pattern below a path, and those in the folders that match.

    A name that is spelled out is never skipped, nor read as a pattern if something has that name.
    """
    if not pattern:
        yield from _named(path, folders)
        return
    first, *rest = pattern
    if not re.search(r"[*?\[]", _ESCAPED.sub("", first)):
        yield from _matching(joined(path, unescaped(first)), rest, folders)
    elif first == "**":
        for folder in _walk(path, folders) if rest else [path]:
            yield from _matching(folder, rest, folders)
    elif first in (listing := folders.listing(path)).folders or first in listing.files:
        yield from _matching(joined(path, first), rest, folders)
    else:
        matches, asks_for_hidden = fnmatchcase if is_url(path) else fnmatch, first[0] in "._"
        for name in sorted(listing.folders):
            if matches(name, first) and (asks_for_hidden or is_data_folder(name)):
                yield from _matching(joined(path, name), rest, folders)
        for name in () if rest else sorted(listing.files):
            if matches(name, first) and is_data(name.lstrip("._") if asks_for_hidden else name):
                yield joined(path, name)


def _named(path: str, folders: Folders) -> Iterator[str]:
    """A file itself, or the data files in a folder at any depth."""
    is_one_file = is_file(path)
    if is_one_file:
        yield path
    # In a store, an object may also mark a folder of its own name.
    if not (is_one_file and known_format(path)):
        for folder in _walk(path, folders):
            names = sorted(filter(is_data, folders.listing(folder).files))
            yield from (joined(folder, name) for name in names)


def _walk(top: str, folders: Folders) -> Iterator[str]:
    """The folder and the data folders in it, each once, wherever links lead."""
    waiting, seen = [top], set()
    for folder in waiting:
        if (real := _real(folder)) not in seen:
            seen.add(real)
            yield folder
            names = sorted(filter(is_data_folder, folders.listing(folder).folders))
            waiting += [joined(folder, name) for name in names]
