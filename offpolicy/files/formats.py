"""The file formats of tables, told apart by their names' endings."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeAlias

import polars as pl

from offpolicy.errors import FileError
from offpolicy.files.storage import is_url, without_secrets

Format: TypeAlias = Literal["parquet", "ipc", "csv", "jsonl"]

_REWRITE = "If it is damaged or still being written, write it again or leave it out."
_ENDINGS: dict[Format, tuple[str, ...]] = {
    "parquet": (".parquet", ".pq", ".parq"),
    "ipc": (".arrow", ".ipc", ".feather"),
    "csv": (".csv", ".tsv", ".tab", ".txt"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
}


def known_format(path: str) -> Format | None:
    """The format that a file's name announces, if any."""
    name = path.lower().removesuffix(".gz").removesuffix(".zst")
    return next((kind for kind, endings in _ENDINGS.items() if name.endswith(endings)), None)


def format_of(path: str) -> Format:
    """The format that a file's name announces."""
    kind = known_format(path)
    if kind is None:
        raise FileError(
            f"{path}: the name does not tell the format. Save the table as .parquet, .arrow, "
            ".csv, .tsv or .jsonl."
        )
    return kind


@contextmanager
def reading(path: str, fix: str = _REWRITE) -> Iterator[None]:
    """Turn a reader's failure into a message that names the file."""
    try:
        yield
    except FileNotFoundError:
        raise FileError(f"{path}: no such file. Check the path.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        if is_disk_full(error):
            raise
        cause = without_secrets(str(error)).strip().partition("\n")[0]
        if is_url(path):
            fix = f"Check the credentials and the endpoint in the environment. {fix}"
        raise FileError(f"{path} cannot be read ({cause}). {fix}") from None


def is_disk_full(error: BaseException) -> bool:
    """Whether a write found no room. Polars tells that in words only."""
    causes = (os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT))
    is_a_write = isinstance(error, OSError | pl.exceptions.PolarsError)
    return is_a_write and any(cause in str(error) for cause in causes)


@contextmanager
def sinking(path: Path) -> Iterator[None]:
    """Polars may call a full disk a fault of the format, so a failed write is tried by hand."""
    try:
        yield
    except pl.exceptions.PolarsError:
        with path.open("ab") as file:
            file.write(bytes(1 << 20))
        raise


def no_room(folder: object) -> OSError:
    """The error for a full disk: a fault of the machine, not of the input."""
    return OSError(f"The disk that holds {folder} is full. Make room there, and run again.")


@contextmanager
def needing_room(folder: object) -> Iterator[None]:
    """Name the folder if its disk turns out to be full."""
    try:
        yield
    except Exception as error:
        if is_disk_full(error):
            raise no_room(folder) from None
        raise
