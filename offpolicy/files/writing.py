"""Writing tables and logs in the format that a name announces, whole or not at all."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from threading import Semaphore

import polars as pl
from polars.io.plugins import register_io_source

from offpolicy.errors import FileError
from offpolicy.files import buckets
from offpolicy.files.formats import Format, known_format, needing_room, sinking
from offpolicy.files.overlap import refuse_overlap
from offpolicy.files.replacing import replacing
from offpolicy.files.spelling import for_csv, for_json, inert, is_respelled
from offpolicy.files.storage import is_url, plain_url
from offpolicy.files.tables import FilePath
from offpolicy.urls import STORE_SCHEMES, shown_path

# Polars bounds by their number the pieces and row groups that it holds, so we bound their size.
_PIECE_BYTES, _GROUP_BYTES, _GROUP_ROWS = 4 << 20, 32 << 20, 1 << 17


def require_output(out: FilePath | None, inputs: Iterable[object]) -> None:
    """Refuse, before the work, a table that cannot be written or would land on or among inputs."""
    if out is not None:
        require_writable(out, inputs)
        require_table_name(out)


def require_writable(out: FilePath, inputs: Iterable[object] = ()) -> None:
    """Refuse an output that cannot be written, or that `refuse_overlap` finds among `inputs`."""
    name, path = os.fspath(out), Path(out)
    if is_url(name):
        _require_object_name(name)
        refuse_overlap(name, inputs)
        return
    if shown_path(name) != name or (name.partition(":/")[0] in STORE_SCHEMES and ":/" in name):
        raise FileError(
            f"Cannot write {shown_path(name)}. Give a path, or a bucket's URL as text, with its //."
        )
    if path.is_dir():
        raise FileError(f"{out} is a folder. Give the name of a file to write.")
    target = Path(os.path.realpath(path))
    if os.path.lexists(target) and not target.is_file():
        raise FileError(f"{out} is no ordinary file, and would be lost. Choose another output.")
    for folder in (path.parent, target.parent):
        if not folder.is_dir():
            raise FileError(f"Cannot write {out}: the folder {folder} does not exist. Create it.")
    if not os.access(target.parent, os.W_OK):
        raise FileError(f"Cannot write {out}: {target.parent} is read-only. Choose another folder.")
    refuse_overlap(out, inputs)


def _require_object_name(url: str) -> None:
    scheme, _, rest = url.partition("://")
    if scheme not in STORE_SCHEMES:
        raise FileError(f"Cannot write {shown_path(url)}. Give a path, or the URL of a bucket.")
    plain = plain_url(url)
    if "/" not in rest or {"", ".", ".."} & set(rest.split("/")):
        raise FileError(f"{url} names no file. Write it as {scheme}://bucket/folder/name.")
    # A server that cannot be reached is told before the work. Keys may allow only writing.
    with buckets.requesting(url, "written"), suppress(PermissionError):
        buckets.head(plain)


def require_table_name(out: FilePath) -> Format:
    """The format that an output's name announces."""
    name = os.fspath(out)
    kind = known_format(name)
    if kind is None or name.lower().endswith((".gz", ".zst")):
        raise FileError(
            f"Cannot write {shown_path(name)}: end its name in .parquet, .arrow, .csv or .jsonl."
        )
    return kind


def write_table(
    table: pl.DataFrame | pl.LazyFrame, out: FilePath, metadata: Mapping[str, str] | None = None
) -> None:
    """Write a table that is to be read back with the same keys. Only Parquet keeps `metadata`."""
    kind, schema = require_table_name(out), table.collect_schema()
    for name, dtype in schema.items():
        if kind in ("csv", "jsonl") and (is_respelled(dtype) or dtype.is_nested()):
            raise FileError(
                f"Cannot write {out}: column {name!r} holds {dtype} values, which would not be "
                "the same when read back from text. End the name in .parquet or .arrow."
            )
    batches = [table] if isinstance(table, pl.DataFrame) else table.collect_batches()
    write_together({out: chain(batches, [pl.DataFrame(schema=schema)])}, metadata)


def write_together(
    outputs: Mapping[FilePath, Iterable[pl.DataFrame]], metadata: Mapping[str, str] | None = None
) -> list[int]:
    """Stream each file's batches to it, and count its rows. All are replaced, or none.

    A file needs at least one batch, which may be empty.
    """
    for out in outputs:
        require_writable(out)
        require_table_name(out)
    counts = []
    with needing_room(next(iter(outputs))), replacing(*outputs) as partials:
        for (out, batches), path in zip(outputs.items(), partials, strict=True):
            pieces = _pieces(batches, require_table_name(out))
            counts.append(_feed(pieces, partial(_sink, out=out, path=path, metadata=metadata)))
    return counts


def _pieces(batches: Iterable[pl.DataFrame], kind: Format) -> Iterator[pl.DataFrame]:
    for batch in batches:
        for piece in batch.iter_slices(_rows_in(_PIECE_BYTES, batch)) if batch.height else [batch]:
            if kind == "csv":
                yield inert(for_csv(piece))
            else:
                yield for_json(piece) if kind == "jsonl" else piece


def _rows_in(size: int, like: pl.DataFrame) -> int:
    return max(1, int(size * like.height // max(1, like.estimated_size())))


def _feed(
    pieces: Iterator[pl.DataFrame], sink: Callable[[pl.LazyFrame, pl.DataFrame], None]
) -> int:
    """Hand the pieces to `sink(query, first piece)` as it asks for them, and count their rows.

    The sink runs on another thread. This one makes the pieces, so that their errors keep their
    types, and signals are heard.
    """
    first = next(pieces)
    first = first if first.height else next((piece for piece in pieces if piece.height), first)
    waiting: SimpleQueue[pl.DataFrame | None] = SimpleQueue()
    room, rows = Semaphore(2), 0

    def source(*_: object) -> Iterator[pl.DataFrame]:
        while (piece := waiting.get()) is not None:
            room.release()
            yield piece

    with ThreadPoolExecutor(1) as pool:
        try:
            sunk = pool.submit(sink, register_io_source(source, schema=first.schema), first)
            sunk.add_done_callback(lambda _: room.release())
            for piece in chain([first], pieces):
                room.acquire()
                if sunk.done():
                    break
                waiting.put(piece)
                rows += piece.height
        finally:
            waiting.put(None)
        sunk.result()
    return rows


def _sink(
    rows: pl.LazyFrame,
    first: pl.DataFrame,
    out: FilePath,
    path: Path,
    metadata: Mapping[str, str] | None,
) -> None:
    kind, group = require_table_name(out), min(_GROUP_ROWS, _rows_in(_GROUP_BYTES, first))
    is_tabbed = os.fspath(out).lower().endswith((".tsv", ".tab"))
    try:
        with needing_room(out), sinking(path):
            match kind:
                case "parquet":
                    rows.sink_parquet(path, metadata=dict(metadata or {}), row_group_size=group)
                case "ipc":
                    rows.sink_ipc(path, record_batch_size=group)
                case "csv":
                    rows.sink_csv(path, separator="\t" if is_tabbed else ",")
                case "jsonl":
                    rows.sink_ndjson(path)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).strip().partition("\n")[0]
        raise FileError(
            f"Cannot write {out} ({cause}). Leave out the column that its format cannot hold, or "
            "choose another format: .arrow holds the most."
        ) from None
