"""The file formats of tables, told apart by their names' endings."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

import polars as pl

from offpolicy.errors import FileError

Format: TypeAlias = Literal["parquet", "ipc", "csv", "jsonl"]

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
def reading(path: str) -> Iterator[None]:
    """Turn a reader's failure into a message that names the file."""
    try:
        yield
    except FileNotFoundError:
        raise FileError(f"{path}: no such file. Check the path.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise FileError(
            f"{path} cannot be read ({cause}). If it is damaged or still being written, "
            "write it again or leave it out."
        ) from None
