"""Objects on S3, Google and Azure: every request that is not made by a reader of tables."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from offpolicy.errors import FileError
from offpolicy.files.credentials import Given, storage_options, without_secrets

RETRIES, RETRY_SECONDS = 6, 90
"""A request that fails is made again so many times, but not after so long."""

Version: TypeAlias = dict[str, str]
"""What tells one write of an object from all others."""

_OUTAGE = re.compile(
    r"Generic \w+ error.*(status code:? (5\d\d|408|429)|HTTP error|(response|request) body)"
)
_REFUSAL = re.compile(r"status code: 40[13]|lacked (the necessary|valid)")
_CLIENT_KEYS = ("allow_http", "timeout", "connect_timeout", "read_timeout")


class StoreOutage(ConnectionError):  # noqa: N818
    """A server failed or stalled: a fault of the machine, not of the input."""


@dataclass(frozen=True)
class Stored:
    """An object: its URL, its size, when it was written in nanoseconds, and its entity tag."""

    url: str
    size: int
    modified: int
    tag: str


def head(url: str, given: Given = None) -> Stored | None:
    with _asking(url, given) as (store, key):
        try:
            return _stored(url, store.head(key)) if key else None
        except FileNotFoundError:
            return None


def below(url: str) -> list[Stored]:
    """The objects in a folder, at any depth. A marker of a folder looks like an empty file."""
    with _asking(url) as (store, key):
        return _listed(url, store.list(key, chunk_size=1000).collect())


def children(url: str) -> tuple[list[Stored], list[str]]:
    """The objects in a folder itself, and the names of its folders."""
    with _asking(url) as (store, key):
        found = store.list_with_delimiter(key)
    names = [path.rpartition("/")[2] for path in found["common_prefixes"]]
    return _listed(url, found["objects"]), names


def get(url: str) -> tuple[memoryview, Version] | None:
    with _asking(url) as (store, key):
        try:
            found = store.get(key)
        except FileNotFoundError:
            return None
        version = _version(found.meta)
        return memoryview(found.bytes()), version


def put(url: str, data: bytes) -> Version:
    """Write an object, which appears whole or not at all."""
    with _asking(url) as (store, key):
        return _version(store.put(key, data))


def put_if(url: str, data: bytes, expected: Version | Literal["create"]) -> bool:
    """Write an object only if it is still that version, or still missing.

    False can also mean that it was written, and the answer lost: a second try then fails.
    """
    from obstore.exceptions import AlreadyExistsError, PreconditionError

    with _asking(url) as (store, key):
        try:
            store.put(key, data, mode=expected)
        except (AlreadyExistsError, PreconditionError):
            return False
    return True


@contextmanager
def uploading(url: str, pieces: Iterable[bytes]) -> Iterator[None]:
    """Send the pieces now, and make them the object if the block succeeds."""
    from obstore import open_writer

    with _asking(url) as (store, key):
        writer = open_writer(store, key, buffer_size=16 << 20, max_concurrency=4)
        for piece in pieces:
            writer.write(piece)
    yield
    with _asking(url):
        writer.close()


def delete(urls: Iterable[str]) -> None:
    """Delete objects of one bucket. Those that are gone already are no fault."""
    urls = list(urls)
    if urls:
        with _asking(urls[0]) as (store, _):
            try:
                store.delete([_split(url)[1] for url in urls])
            except FileNotFoundError:
                # Google and Azure stop at the first that is missing.
                for url in urls if len(urls) > 1 else ():
                    delete([url])


class ObjectFile(io.RawIOBase):
    """An object that is read by ranges."""

    def __init__(self, url: str, given: Given) -> None:
        if (stored := head(url, given)) is None:
            raise FileNotFoundError(url)
        self._url, self._given, self._size, self._position = url, given, stored.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(self._size, start + size)
        if end <= start:
            return b""
        with _asking(self._url, self._given) as (store, key):
            data = bytes(store.get_range(key, start=start, end=end))
        self._position = end
        return data


def refuse_outage(url: str, error: BaseException) -> None:
    """Raise `StoreOutage` if that is what a client's error tells, which it does in words only."""
    # deltalake wraps its lines, and draws a coloured arrow before each cause.
    text = " ".join(re.sub(r"\x1b\[\d+m|↳", "", str(error).partition("Debug source")[0]).split())
    if _OUTAGE.search(text):
        raise StoreOutage(
            f"The server of {url} failed or stalled ({_cause(text)}). Run again; if it lasts, "
            "check the endpoint and the credentials in the environment."
        ) from None


@contextmanager
def requesting(url: str, purpose: str) -> Iterator[None]:
    """Turn a server's refusal into a message, such as that `url` cannot be 'written'."""
    try:
        yield
    except StoreOutage:
        raise
    except OSError as error:
        raise FileError(
            f"{url} cannot be {purpose} ({error}). Check that the bucket exists, and that the "
            "credentials in the environment may list, read, write and delete there."
        ) from None


@contextmanager
def _asking(url: str, given: Given = None) -> Iterator[tuple[Any, str]]:
    """The client of a URL's bucket and the key there. Its errors become plain ones."""
    from obstore.exceptions import BaseError, InvalidPathError

    root, key = _split(url)
    options = tuple(storage_options(url, given).items())
    try:
        yield _client(root, options, RETRIES, _variables()), key
    except InvalidPathError as error:
        raise FileError(
            f"{url} holds a name with two slashes in a row, or another that the readers cannot "
            f"ask for ({_cause(error)}). Copy the object to a plain name, and delete it."
        ) from None
    except (BaseError, OSError, ValueError) as error:
        cause = _cause(error)
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(cause) from None
        if _REFUSAL.search(cause):
            raise PermissionError(cause) from None
        refuse_outage(url, OSError(cause))
        raise OSError(cause) from None


def _variables() -> tuple[tuple[str, str], ...]:
    """Those that a client reads for itself, when it is made."""
    return tuple(item for item in os.environ.items() if item[0][:4] in ("AWS_", "AZUR", "GOOG"))


@lru_cache(maxsize=8)
def _client(root: str, options: tuple[tuple[str, str], ...], retries: int, _: object) -> Any:
    from obstore.store import from_url

    config: Any = dict(options)
    client: Any = {name: config.pop(name) for name in _CLIENT_KEYS}
    retry: Any = {"max_retries": retries, "retry_timeout": timedelta(seconds=RETRY_SECONDS)}
    return from_url(root, config=config, client_options=client, retry_config=retry)


def _split(url: str) -> tuple[str, str]:
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key


def _listed(url: str, objects: Iterable[Any]) -> list[Stored]:
    root, key = _split(url)
    return [_stored(f"{root}/{each['path']}", each) for each in objects if each["path"] != key]


def _stored(url: str, meta: Any) -> Stored:
    modified = round(meta["last_modified"].timestamp() * 1e3) * 10**6
    return Stored(url, meta["size"], modified, meta["e_tag"] or "")


def _version(meta: Any) -> Version:
    return {name: meta[name] for name in ("e_tag", "version") if meta[name]}


def _cause(error: BaseException | str) -> str:
    text = str(error)
    code = re.search(r"<Code>(\w+)</Code>", text)
    line = without_secrets(text.strip().partition("\n")[0]).rstrip(":… ")
    return f"{line}: {code[1]}" if code else line
