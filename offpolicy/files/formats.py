"""The file formats of tables, told apart by their names' endings, or else by how they begin."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Literal, TypeAlias

import polars as pl

from offpolicy.errors import FileError
from offpolicy.files.buckets import StoreOutage, refuse_outage
from offpolicy.files.storage import is_url, open_file, scan_options, without_secrets

Format: TypeAlias = Literal["parquet", "ipc", "csv", "jsonl"]

ARROW_FILE_MARK = b"ARROW1"
_MARKS: dict[bytes, Format] = {b"PAR1": "parquet", ARROW_FILE_MARK: "ipc", b"\xff" * 4: "ipc"}
# An ending that tells of no format and of no backup, or none at all.
_OPEN_NAME = re.compile(r"([^.~]|\.(?![a-z]{2}))*(\.(gz|zstd?|snappy|lz4|arrows))?", re.IGNORECASE)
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
    """A file's format. Its first bytes decide if its name has no ending, as with Hive's parts."""
    kind = known_format(path)
    if kind is None and _OPEN_NAME.fullmatch(PurePath(path).name):
        with reading(path):
            kind = _format_by_start(path)
    if kind is None:
        raise FileError(
            f"{path}: the name does not tell the format. Save the table as .parquet, .arrow, "
            ".csv, .tsv or .jsonl, or move the file away if it is no part of the table."
        )
    return kind


def _format_by_start(path: str) -> Format | None:
    with open_file(path) as file:
        start = file.read(len(ARROW_FILE_MARK)) if file.size() else b""
    for mark, kind in _MARKS.items():
        if start.startswith(mark):
            return kind
    try:
        lines = pl.scan_lines(path, **scan_options(path)).head(50).collect() if start else None
    except pl.exceptions.ComputeError:
        return None
    text = "" if lines is None else "\n".join(lines.to_series()).lstrip("\ufeff").lstrip()
    if not text or text.startswith("{"):
        return "jsonl"
    return "csv" if re.match(r".*[,;\t|]", text) else None


@contextmanager
def reading(path: str, fix: str = _REWRITE) -> Iterator[None]:
    """Turn a reader's failure into a message that names the file."""
    try:
        yield
    except FileNotFoundError:
        raise FileError(f"{path}: no such file. Check the path.") from None
    except (Exception, pl.exceptions.PanicException) as error:
        if not _is_a_readers(error) or is_disk_full(error) or isinstance(error, StoreOutage):
            raise
        cause = without_secrets(str(error)).strip().partition("\n")[0]
        if is_url(path):
            refuse_outage(path, error)
            fix = f"Check the credentials and the endpoint in the environment. {fix}"
        raise FileError(f"{path} cannot be read ({cause}). {fix}") from None


def _is_a_readers(error: BaseException) -> bool:
    if type(error).__module__ == "pyarrow.lib":
        return not isinstance(error, MemoryError)
    return isinstance(error, pl.exceptions.PolarsError | pl.exceptions.PanicException | OSError)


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
