"""Object stores, and what tells whether a file there or on disk has changed."""

import os
import re
import time
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from offpolicy.errors import FileError
from offpolicy.files import buckets
from offpolicy.files.buckets import StoreOutage as StoreOutage
from offpolicy.files.credentials import S3_KEYS, Given, s3_keys
from offpolicy.files.credentials import storage_options as storage_options
from offpolicy.files.credentials import without_secrets as without_secrets
from offpolicy.urls import STORE_SCHEMES, login_of, shown_path

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://")
# In a store's URL, a question mark with no option after it is a wildcard.
_OPTIONS = re.compile(r"\?[^/]*=")
_SECONDS_BETWEEN_RENEWALS = 120


@dataclass(frozen=True)
class Stamp:
    """A file's size, and in nanoseconds when it was modified and when anything about it changed.

    Programs can set the first time, but not the second. An object in a bucket also has a tag,
    which changes whenever its contents do.
    """

    size: int
    modified: int
    changed: int
    tag: str = ""


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def located(path: str) -> str:
    """The path as a process with another working folder can open it."""
    return path if is_url(path) else str(Path(path).absolute())


def require_plain_url(url: str) -> None:
    """Refuse a URL of no object store, or one whose credentials would end up in the output."""
    scheme, _, rest = url.partition("://")
    shown = shown_path(url)
    if login_of(scheme, rest) or _OPTIONS.search(rest):
        raise FileError(
            f"{shown} holds credentials or options. Give the plain URL, and set them in the "
            "environment, as in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    if scheme not in STORE_SCHEMES:
        raise FileError(
            f"{shown} cannot be read. Give a path, or an s3://, gs://, az:// or abfs:// URL."
        )


def plain_url(url: str) -> str:
    """The URL, checked, and with the usual scheme for `s3a://`, `s3n://` or `gcs://`."""
    require_plain_url(url)
    return re.sub(r"^gcs:", "gs:", re.sub(r"^s3[an]:", "s3:", url))


def stamp_of(path: str) -> Stamp:
    if not is_url(path):
        found = Path(path).stat()
        return Stamp(found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    if (stored := buckets.head(plain_url(path))) is None:
        raise FileNotFoundError(path)
    return Stamp(stored.size, stored.modified, stored.modified, stored.tag)


def scan_options(path: str, given: Given = None) -> dict[str, Any]:
    """The arguments with which Polars scans exactly this file."""
    if not is_url(path):
        return {"glob": False}
    options: dict[str, Any] = storage_options(path, given)
    options |= {"max_retries": buckets.RETRIES, "retry_timeout_ms": buckets.RETRY_SECONDS * 1000}
    # Left to itself, Polars would look for credentials in places of its own.
    key = options.get(S3_KEYS[0])
    provider = _renewal(key) if key and key not in (given or {}).values() else None
    return {"glob": False, "storage_options": options, "credential_provider": provider}


def open_file(path: str, given: Given = None) -> Any:
    """A pyarrow file that can be read at any place."""
    from pyarrow import OSFile, PythonFile

    if is_url(path):
        return PythonFile(buckets.ObjectFile(plain_url(path), given), "r")
    return OSFile(os.fsencode(path))


@lru_cache(maxsize=4)
def _renewal(_key: str) -> object:
    """Polars remembers the keys that a function gave, so each login has a function of its own."""
    return partial(_renewed_keys)


def _renewed_keys() -> tuple[dict[str, str], int]:
    return s3_keys(), int(time.time()) + _SECONDS_BETWEEN_RENEWALS
