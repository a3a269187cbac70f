"""A disposable store of plain data, each entry named by a digest of all that it depends on."""

import hashlib
import os
import re
import shutil
import time
import uuid
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from xxhash import xxh3_128

from offpolicy.cache.codec import decode, encode
from offpolicy.files.formats import needing_room, reading
from offpolicy.files.storage import Stamp, is_url
from offpolicy.hashing import stable_hash

_KEY = re.compile("[0-9a-f]{32}")
_CHECKSUM_BYTES = 16
_MOST_BYTES_LEFT_FREE = 2 << 30
# Some file systems keep times in steps of two seconds, so a newer file can change unnoticed.
_SETTLING_NANOSECONDS = 2_100_000_000


class Cache:
    """Entries in a folder of their own. One that is damaged, or from other code, is not found."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._stored = {path.name for path in folder.iterdir() if _KEY.fullmatch(path.name)}
        self._used: set[str] = set()

    def key(self, *facts: object) -> str:
        """The name of the entry that depends on these facts alone; `prune` will keep it."""
        key = digest(_code_digest(), *facts)
        self._used.add(key)
        return key

    def __contains__(self, key: str) -> bool:
        return key in self._stored

    def load(self, key: str) -> Any | None:
        try:
            data = np.fromfile(self._folder / key, np.uint8).data
            body, checksum = data[_CHECKSUM_BYTES:], bytes(data[:_CHECKSUM_BYTES])
            return decode(body) if _checksum(key, [body]) == checksum else None
        except (OSError, ValueError):
            return None

    def save(self, key: str, value: object) -> None:
        """Store the value, unless that would take the last of the disk's room."""
        chunks = encode(value)
        disk = shutil.disk_usage(self._folder)
        if disk.free - sum(map(len, chunks)) < min(disk.total // 10, _MOST_BYTES_LEFT_FREE):
            return
        # The checksum exposes an entry whose writing was cut short.
        with needing_room(self._folder), (self._folder / key).open("wb") as file:
            file.writelines([_checksum(key, chunks), *chunks])
        self._stored.add(key)

    def prune(self) -> None:
        """Delete the entries that nothing has asked for."""
        for key in self._stored - self._used:
            (self._folder / key).unlink(missing_ok=True)

    def contents(self, path: str, stamp: Stamp) -> str:
        """A name for the file's contents. A local file is read for it only if its stamp is new."""
        is_settled = time.time_ns() - stamp.changed > _SETTLING_NANOSECONDS
        if is_url(path):
            return digest(path, stamp) if is_settled else uuid.uuid4().hex
        key = self.key("contents", os.path.realpath(path), stamp)
        if (found := self.load(key)) is None:
            with reading(path), Path(path).open("rb") as file:
                found = hashlib.file_digest(file, xxh3_128).hexdigest()
            if is_settled:
                self.save(key, found)
        return str(found)


def digest(*facts: object) -> str:
    """A name for the facts, which equal facts share in every process."""
    return xxh3_128(repr(_described(facts)).encode()).hexdigest()


def _described(fact: object) -> object:
    match fact:
        case None | bool() | int() | float() | str() | pl.DataType():
            return fact
        case tuple() | list():
            return [_described(item) for item in fact]
        case dict():
            return _described(list(fact.items()))
        case np.ndarray():
            return fact.dtype.str, fact.shape, xxh3_128(fact.tobytes()).hexdigest()
        case pl.DataFrame():
            return _described([dict(fact.schema), stable_hash(fact)])
        case pl.Expr():
            return fact.meta.serialize()
    if is_dataclass(fact):
        return type(fact).__name__, [_described(getattr(fact, f.name)) for f in fields(fact)]
    raise TypeError(f"A {type(fact).__name__} cannot be described.")


def _checksum(key: str, chunks: list[bytes | memoryview]) -> bytes:
    checksum = xxh3_128(key.encode())
    for chunk in chunks:
        checksum.update(chunk)
    return checksum.digest()


@cache
def _code_digest() -> str:
    """Of this package's source, and of the versions of the libraries that compute for it."""
    checksum = xxh3_128(f"{pl.__version__} {np.__version__}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        checksum.update(path.read_bytes())
    return checksum.hexdigest()
