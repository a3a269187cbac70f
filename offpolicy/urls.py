"""URLs in messages, without the credentials that they may hold."""

import re

STORE_SCHEMES = ("s3", "s3a", "s3n", "gs", "gcs", "az", "abfs", "abfss")
# A password may hold any sign, and `pathlib` leaves one slash after the scheme.
_ANY_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+):(/+)(.*)", re.DOTALL)
_LOGIN = re.compile(r"[^/:@]*:.*@|[^/]*@", re.DOTALL)
_AZURE_CONTAINER = re.compile(r"[a-z0-9-]{3,63}@")


def shown_path(path: str) -> str:
    """A path or URL for a message: without `user:password@`, `token@` or a query."""
    url = _ANY_URL.match(path)
    if url is None:
        return path
    scheme, slashes, rest = url.groups()
    return f"{scheme}:{slashes}{_public(scheme, rest)}"


def without_credentials(text: str) -> str:
    """Text for a page that is handed on: all that could be a login, query or fragment goes."""
    return re.sub(
        r"(?is)(?<=[a-z0-9]{2}:/)(/*)(.*)", lambda url: url[1] + _public("", url[2]), text
    )


def _public(scheme: str, rest: str) -> str:
    login = login_of(scheme, rest)
    query = re.search(r"\?" if scheme in STORE_SCHEMES else "[?#]", rest)
    shown = rest[len(login) : query.start() if query else None]
    return f"{'…@' if login else ''}{shown}{'?…' if query else ''}"


def login_of(scheme: str, rest: str) -> str:
    """What stands before the host. The name of an object may hold an @ too."""
    if scheme not in STORE_SCHEMES:
        return rest[: rest.rfind("@") + 1]
    found = _LOGIN.match(rest)
    if not found or (scheme.startswith("abfs") and _AZURE_CONTAINER.fullmatch(found[0])):
        return ""
    return found[0]


def without_logins(text: str) -> str:
    """The text with `shown_path` of each URL in it."""
    return re.sub(r"[a-zA-Z][a-zA-Z0-9+]+:/[^\s'\"]+", lambda url: shown_path(url[0]), text)
