"""Writing files whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from offpolicy.errors import FileError
from offpolicy.files.formats import Format, known_format, needing_room, sinking
from offpolicy.files.tables import FilePath


def require_writable(out: FilePath, inputs: Iterable[object] = ()) -> None:
    """Refuse an output path that cannot be written or that would replace one of the inputs."""
    path = Path(out)
    if path.is_dir():
        raise FileError(f"{out} is a folder. Give the name of a file to write.")
    if not path.parent.is_dir():
        raise FileError(f"Cannot write {out}: the folder {path.parent} does not exist. Create it.")
    paths = (Path(source) for source in inputs if isinstance(source, str | os.PathLike))
    if path.exists() and any(source.exists() and path.samefile(source) for source in paths):
        raise FileError(f"{out} is also an input, and would be lost. Choose another output.")


@contextmanager
def replacing(out: FilePath) -> Iterator[Path]:
    """A hidden path to write to, which takes the place of `out` only if the block succeeds."""
    require_writable(out)
    path = Path(out).resolve()
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_table_name(out: FilePath) -> Format:
    """The format that an output's name announces."""
    name = os.fspath(out).lower()
    kind = known_format(name)
    if kind is None or name.endswith((".gz", ".zst")):
        raise FileError(f"Cannot write {out}: end its name in .parquet, .arrow, .csv or .jsonl.")
    return kind


def write_table(
    table: pl.DataFrame | pl.LazyFrame, out: FilePath, metadata: Mapping[str, str] | None = None
) -> None:
    """Write a table in the format that `out` announces. Only Parquet keeps `metadata`."""
    kind, name = require_table_name(out), os.fspath(out).lower()
    with needing_room(out), replacing(out) as partial, sinking(partial):
        match kind:
            case "parquet":
                table.lazy().sink_parquet(partial, metadata=dict(metadata or {}))
            case "ipc":
                table.lazy().sink_ipc(partial)
            case "csv":
                table.lazy().sink_csv(partial, separator="\t" if name.endswith(".tsv") else ",")
            case "jsonl":
                table.lazy().sink_ndjson(partial)
