"""A job file's paths, which start from the folder in the validation context."""

import glob
import os
from pathlib import Path

from pydantic import ValidationInfo

from offpolicy.files.storage import is_url, plain_url, require_plain_url


def job_path(text: str, info: ValidationInfo) -> str:
    if is_url(text):
        require_plain_url(text)
        return text
    if not text.strip():
        raise ValueError("It is empty. Give a path.")
    if any(character < " " for character in text):
        raise ValueError(f"{text!r} is not a path. Write folders with / and not with \\.")
    return str(Path(*_split(text, info)))


def _split(text: str, info: ValidationInfo) -> tuple[Path, str]:
    """The folder that a path starts from, and the rest. A `~name` of no user is a plain name."""
    assert info.context is not None
    first, _, rest = text.partition("/")
    home = os.path.expanduser(first)  # noqa: PTH111 (which does not raise)
    return (info.context["folder"], text) if home == first else (Path(home), rest)


def job_pattern(text: str, info: ValidationInfo) -> str:
    """A path in which only what the user wrote can be a wildcard."""
    path = job_path(text, info)
    if is_url(path) or Path(path).exists():
        return path
    folder, rest = _split(text, info)
    return str(Path(glob.escape(str(folder)), rest))


def local_folder(text: str, info: ValidationInfo) -> str:
    if is_url(text):
        raise ValueError("Give a local or mounted folder: temporary files cannot be in a bucket.")
    path = Path(job_path(text, info))
    for file in filter(os.path.isfile, (path, *path.parents)):
        raise ValueError(f"{file} is a file. Give a folder.")
    return str(path)


def existing_path(text: str, info: ValidationInfo) -> str:
    path = job_path(text, info)
    if not is_url(path) and not Path(path).exists():
        raise ValueError(f"{path}: no such file. Paths are relative to the job file.")
    return path


def folder_or_bucket(text: str, info: ValidationInfo) -> str:
    if not is_url(text):
        return local_folder(text, info)
    url = plain_url(text).rstrip("/")
    if not is_url(url) or {"", ".", ".."} & set(url.partition("://")[2].split("/")):
        raise ValueError("Write a bucket's folder as s3://bucket/folder, with single slashes.")
    return url


def database_uri(text: str, info: ValidationInfo) -> str:
    prefix = "sqlite:///"
    return prefix + job_path(text[len(prefix) :], info) if text.startswith(prefix) else text
