"""Reaching a table's files: as any other file, or with the credentials of its table object."""

import re
from collections.abc import Mapping
from typing import Any

from offpolicy.files.storage import is_url, open_file, plain_url, scan_options


def readable_path(uri: str) -> str:
    """A path or a store's plain URL, for a file as a table names it."""
    if uri.startswith("file:"):
        return re.sub(r"^file:(//)?(/(?=[A-Za-z]:))?", "", uri)
    return plain_url(uri) if is_url(uri) else uri


def scan_options_with(path: str, settings: Mapping[str, str] | None) -> dict[str, Any]:
    if not (settings and is_url(path)):
        return scan_options(path)
    return {"glob": False, "storage_options": dict(settings), "credential_provider": None}


def open_with(path: str, settings: Mapping[str, str] | None) -> Any:
    return open_file(path)
