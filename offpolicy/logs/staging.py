"""Copying what cannot be read by position (text, queries) into a form that can."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from offpolicy.files.formats import reading
from offpolicy.files.names import find_column
from offpolicy.logs.columns import KEPT, KEYS, Column
from offpolicy.logs.parts import Part, scan_part
from offpolicy.logs.scratch import Scratch
from offpolicy.parallel import ordered_map

_TEXT_BYTES_IN_MEMORY = 200_000_000


def staged(parts: Sequence[Part], columns: Sequence[Column], scratch: Scratch) -> list[Part]:
    """The parts, each with known types and a known number of rows."""
    waiting = [part for part in parts if part.rows is None]
    if not waiting:
        return list(parts)
    sizes = [Path(p.label).stat().st_size if Path(p.label).is_file() else None for p in waiting]
    in_memory = None not in sizes and sum(filter(None, sizes)) < _TEXT_BYTES_IN_MEMORY
    folder = None if in_memory else scratch.folder
    keys = [c.source for c in columns if c.role in (*KEYS, KEPT) and isinstance(c.source, str)]

    def stage(numbered: tuple[int, Part]) -> Part:
        number, part = numbered
        if part.rows is not None:
            return part
        names = stored_names(part, columns)
        with reading(part.label):
            rows = part.scan(names, _spellings(keys, part)).select(pl.selectors.by_name(names))
            copy = _copy(part.label, rows, folder and folder / f"staged-{number}")
        return replace(copy, partitions=part.partitions)

    return list(ordered_map(stage, list(enumerate(parts))))


def with_whole_log_expressions(
    parts: Sequence[Part], columns: Sequence[Column], scratch: Scratch
) -> tuple[list[Part], list[Column]]:
    """Computes at once the expressions that look across rows, such as quantile bins.

    Computed batch by batch, their values would depend on where the batches are cut.
    """
    across = {
        f"computed {column.name}": column
        for column in columns
        if isinstance(column.source, pl.Expr) and not _is_row_wise(column.source, parts[0])
    }
    if not across:
        return list(parts), list(columns)
    scans = [
        part.scan([]).select(pl.selectors.by_name(*stored_names(part, columns), *part.partitions))
        for part in parts
    ]
    whole = pl.concat(scans, how="diagonal_relaxed").with_columns(
        **{name: column.source for name, column in across.items()}
    )
    with reading(parts[0].label):
        copy = _copy(parts[0].label, whole, scratch.new_path())
    renamed = {column: replace(column, source=name) for name, column in across.items()}
    return [copy], [renamed.get(column, column) for column in columns]


def stored_names(part: Part, columns: Sequence[Column]) -> list[str]:
    """The part's own names for the stored columns that `columns` read."""
    wanted: list[str] = []
    for source in (column.source for column in columns):
        if isinstance(source, str):
            wanted.append(source)
        elif source.meta.has_multiple_outputs():
            return list(part.schema)
        else:
            wanted += source.meta.root_names()
    return _spellings(wanted, part) or list(part.schema)[:1]


def _spellings(names: Collection[str], part: Part) -> list[str]:
    found = (find_column(name, part.schema) for name in names)
    return list(dict.fromkeys(name for name in found if name is not None))


def _is_row_wise(expression: pl.Expr, part: Part) -> bool:
    try:
        schema = part.scan([]).collect_schema()
        return expression.meta.is_literal() or expression.meta.is_row_separable(schema=schema)
    except pl.exceptions.PolarsError:
        # The reader tells what is wrong with it.
        return True


def _copy(label: str, rows: pl.LazyFrame, path: Path | None) -> Part:
    if path is None:
        frame = rows.collect()
        return Part(label, frame, dict(frame.schema), frame.height)
    rows.sink_parquet(path, compression="lz4", statistics=False)
    return scan_part(label, pl.scan_parquet(path, glob=False, hive_partitioning=False))
