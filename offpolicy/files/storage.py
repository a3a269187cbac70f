"""Object stores, and what tells whether a file there or on disk has changed."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from offpolicy.errors import FileError
from offpolicy.urls import STORE_SCHEMES, login_of, shown_path, without_logins

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://")
_SECRET_NAME = re.compile(r"(AWS|AZURE|GOOGLE)_.*(KEY|SECRET|TOKEN|SAS)")
# In a store's URL, a question mark with no option after it is a wildcard.
_OPTIONS = re.compile(r"\?[^/]*=")
_S3_SETTINGS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")


@dataclass(frozen=True)
class Stamp:
    """A file's size, and in nanoseconds when it was modified and when anything about it changed.

    Programs can set the first time, but not the second.
    """

    size: int
    modified: int
    changed: int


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
        raise FileError(f"{shown} cannot be read. Give a path, or an s3://, gs:// or abfs:// URL.")


def plain_url(url: str) -> str:
    """The URL, checked, and with `s3://` for Hadoop's `s3a://` and `s3n://`."""
    require_plain_url(url)
    return re.sub(r"^s3[an]:", "s3:", url)


def without_secrets(text: str) -> str:
    """A server's or a library's message, without the credentials that it may quote."""
    for name, value in os.environ.items():
        if _SECRET_NAME.match(name) and len(value) > 3:
            text = text.replace(value, "…")
    text = without_logins(text)
    return re.sub(r"<\?xml.*|\b(AKIA|ASIA)[A-Z0-9]{16}\b", "…", text)


def stamp_of(path: str) -> Stamp:
    if not is_url(path):
        found = Path(path).stat()
        return Stamp(found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    store, key = store_of(path)
    info = store.get_file_info(key)
    if not info.is_file:
        raise FileNotFoundError(path)
    return Stamp(info.size, info.mtime_ns, info.mtime_ns)


def scan_options(path: str) -> dict[str, Any]:
    """The arguments with which Polars scans exactly this file."""
    if not path.startswith("s3://"):
        return {"glob": False}
    endpoint, region = _s3_address()
    settings = {"aws_endpoint_url": endpoint, "aws_region": region}
    settings |= {"aws_allow_http": "true"} if (endpoint or "").startswith("http://") else {}
    options: dict[str, Any] = {"glob": False}
    if os.environ.get("AWS_ACCESS_KEY_ID"):
        settings |= {name: os.environ.get(name.upper()) for name in _S3_SETTINGS}
        options["credential_provider"] = None
    return options | {"storage_options": {name: text for name, text in settings.items() if text}}


def open_file(path: str) -> Any:
    """A pyarrow file that can be read at any place."""
    if is_url(path):
        store, key = store_of(path)
        return store.open_input_file(key)
    from pyarrow import OSFile

    return OSFile(os.fsencode(path))


def store_of(url: str) -> tuple[Any, str]:
    """The pyarrow file system that holds an object, and the object's name there."""
    from pyarrow.fs import FileSystem

    url = plain_url(url)
    if not url.startswith("s3://"):
        store, key = FileSystem.from_uri(url)
        return store, key
    key = url.removeprefix("s3://")
    login = tuple(os.environ.get(name.upper()) for name in _S3_SETTINGS)
    return _s3(key.partition("/")[0], *_s3_address(), login), key


def _s3_address() -> tuple[str | None, str | None]:
    setting = os.environ.get
    return (
        setting("AWS_ENDPOINT_URL_S3") or setting("AWS_ENDPOINT_URL"),
        setting("AWS_REGION") or setting("AWS_DEFAULT_REGION"),
    )


@lru_cache(maxsize=8)
def _s3(
    bucket: str, endpoint: str | None, region: str | None, login: tuple[str | None, ...]
) -> Any:
    from pyarrow.fs import S3FileSystem, resolve_s3_region

    keys = dict(zip(("access_key", "secret_key", "session_token"), login, strict=True))
    region = region or ("us-east-1" if endpoint else resolve_s3_region(bucket))
    return S3FileSystem(endpoint_override=endpoint, region=region, **keys if login[1] else {})
