"""`convert`: from another tool's files to one standard log."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import polars as pl

from offpolicy.converters.converter import Converter
from offpolicy.converters.d4rl import D4rl
from offpolicy.converters.dsjson import DsJson
from offpolicy.converters.minari import Minari
from offpolicy.converters.reagent import ReAgent
from offpolicy.converters.rllib import Rllib
from offpolicy.converters.vw import VwText
from offpolicy.errors import FileError, LogError, OptionError, counted, require_choice
from offpolicy.files.discovery import find_files
from offpolicy.files.formats import known_format
from offpolicy.files.leftovers import temporary
from offpolicy.files.lines import reading_text
from offpolicy.files.replacing import working_folder
from offpolicy.files.tables import FilePath
from offpolicy.files.writing import require_writable, write_table
from offpolicy.forking import require_running_polars
from offpolicy.progress import tracked
from offpolicy.result import Result

_CONVERTERS: dict[str, Callable[[], Converter]] = {
    "rllib": Rllib,
    "vw": VwText,
    "dsjson": DsJson,
    "minari": Minari,
    "d4rl": D4rl,
    "reagent": ReAgent,
}


@dataclass(frozen=True, repr=False)
class Conversion(Result):
    """What `convert` wrote.

    Attributes:
        counts: How many events were written, and how many were left out for each reason.
        notes: What the source could not tell, and what the log therefore lacks or needs.
    """

    counts: pl.DataFrame
    out: str
    episodes: int
    steps: int
    left_out: int
    notes: tuple[str, ...]

    def summary(self) -> str:
        wrote = f"{counted(self.steps, 'step')} in {counted(self.episodes, 'episode')}"
        left = f" Left out {counted(self.left_out, 'event')}." if self.left_out else ""
        return "\n".join([f"Wrote {wrote} to {self.out}.{left}", *self.notes])


def convert(source: FilePath | Sequence[FilePath], from_: str, out: FilePath) -> Conversion:
    """Rewrite another tool's log as a Parquet log with the standard column names.

    Args:
        source: A file, folder or glob, or a list of these.
        from_: The format: "rllib", "vw", "dsjson", "minari", "d4rl" or "reagent".
        out: The Parquet file to write. It is replaced only if all goes well.
    """
    require_running_polars()
    require_choice("format", from_, _CONVERTERS)
    paths = find_files([source] if isinstance(source, str | os.PathLike) else source)
    if not paths:
        raise OptionError("No source was given. Name a file, a folder or a glob.")
    require_writable(out, [source])
    if known_format(os.fspath(out)) != "parquet":
        raise FileError(f"Cannot write {out}: end its name in .parquet.")
    converter = _CONVERTERS[from_]()
    paths = list(converter.files(paths))
    # Which columns the log has, and their types, is known only at the end of the source.
    with temporary(Path(mkdtemp(".partial", ".", working_folder(out)))) as folder:
        parts: list[pl.LazyFrame] = []
        steps = 0
        for frame in _frames(converter, paths):
            part = Path(folder, f"{len(parts)}.arrow")
            frame.write_ipc(part)
            parts.append(pl.scan_ipc(part, glob=False, hive_partitioning=False))
            steps += frame.height
        left_out = +converter.left_out
        if not parts:
            reasons = "".join(f" Left out for {why}: {n:,}." for why, n in left_out.items())
            raise LogError(f"{paths[0]} has no events to convert.{reasons} Check it, and --from.")
        write_table(converter.finish(_joined(parts, paths[0])), out)
    outcomes = {"written": steps} | {f"left out: {why}": n for why, n in left_out.items()}
    return Conversion(
        counts=pl.DataFrame({"outcome": list(outcomes), "events": list(outcomes.values())}),
        out=os.fspath(out),
        episodes=converter.episodes,
        steps=steps,
        left_out=left_out.total(),
        notes=tuple(sorted(converter.notes)),
    )


def _frames(converter: Converter, paths: Sequence[str]) -> Iterator[pl.DataFrame]:
    """The rows of all files, without the columns that the source does not fill."""
    for path in tracked(paths, "Converting", len(paths)):
        with reading_text(path):
            for frame in converter.read(path):
                if frame.height:
                    yield pl.DataFrame([column for column in frame if column.count()])


def _joined(parts: Sequence[pl.LazyFrame], path: str) -> pl.LazyFrame:
    shapes = {(name, t.is_nested()) for part in parts for name, t in part.collect_schema().items()}
    for name, nested in shapes:
        if (name, not nested) in shapes:
            raise LogError(
                f"{path}: {name!r} is a vector in some batches and not in others. Convert each "
                "environment's files by themselves."
            )
    return pl.concat(parts, how="diagonal_relaxed")
