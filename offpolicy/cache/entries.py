"""A disposable store of plain data, each entry named by a digest of all that it depends on."""

import hashlib
import os
import re
import time
import uuid
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from xxhash import xxh3_128

from offpolicy.cache.codec import decode, encode
from offpolicy.cache.shelves import shelf_at
from offpolicy.files.formats import reading
from offpolicy.files.storage import Stamp, is_url
from offpolicy.hashing import stable_hash

_KEY = re.compile("[0-9a-f]{32}")
_CHECKSUM_BYTES = 16
# Some file systems keep times in steps of two seconds, so a newer file can change unnoticed.
_SETTLING_NANOSECONDS = 2_100_000_000


class Cache:
    """Entries in a folder of their own, on disk or in a bucket.

    One that is damaged, or from other code, is not found.
    """

    def __init__(self, place: str | Path) -> None:
        self._shelf = shelf_at(place)
        self._stored = set(filter(_KEY.fullmatch, self._shelf.names()))
        self._used: set[str] = set()

    def key(self, *facts: object) -> str:
        """The name of the entry that depends on these facts alone; `prune` will keep it."""
        key = digest(_code_digest(), *facts)
        self._used.add(key)
        return key

    def __contains__(self, key: str) -> bool:
        return key in self._stored

    def waits_for(self, keys: Iterable[str]) -> bool:
        """Whether these entries are far away, and so small that many may be loaded at once."""
        return self._shelf.waits_for(keys)

    def load(self, key: str) -> Any | None:
        if key not in self._stored or (data := self._shelf.read(key)) is None:
            return None
        body, checksum = data[_CHECKSUM_BYTES:], bytes(data[:_CHECKSUM_BYTES])
        try:
            return decode(body) if _checksum(key, [body]) == checksum else None
        except ValueError:
            return None

    def save(self, key: str, value: object) -> bool:
        """Store the value, unless that would take the last of the disk's room; and tell which."""
        chunks = encode(value)
        # The checksum exposes an entry whose writing was cut short.
        if self._shelf.write(key, [_checksum(key, chunks), *chunks]):
            self._stored.add(key)
        return key in self._stored

    def prune(self) -> None:
        """Delete the entries that nothing has asked for."""
        self._shelf.delete(self._stored - self._used)

    def contents(self, path: str, stamp: Stamp) -> str:
        """A name for the file's contents. A local file is read for it only if its stamp is new."""
        if is_url(path):
            return digest(path, stamp.size, stamp.tag) if stamp.tag else uuid.uuid4().hex
        is_settled = time.time_ns() - stamp.changed > _SETTLING_NANOSECONDS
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
