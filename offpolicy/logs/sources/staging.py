"""Copying what cannot be read by position (text, queries) into a form that can."""

import uuid
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import polars as pl

from offpolicy.cache.entries import Cache
from offpolicy.files.columnar import Stored
from offpolicy.files.formats import reading, sinking
from offpolicy.files.frames import objects_as_text
from offpolicy.files.lazy_rows import FrameRows, LazyRows
from offpolicy.files.names import find_column
from offpolicy.files.storage import is_url
from offpolicy.logs.columns import Column
from offpolicy.logs.fitting import fitted
from offpolicy.logs.log import Logs
from offpolicy.logs.scratch import Scratch, require_shared
from offpolicy.logs.sources.parts import Part, changed_while_read
from offpolicy.logs.trees import labels_in
from offpolicy.parallel import ordered_map
from offpolicy.roles import KEPT, WHERE

_TEXT_BYTES_IN_MEMORY = 200_000_000
_KEPT_ROWS = "computed kept rows"


class _Deferred(LazyRows):
    """Rows whose types and number a cache has told, and which are staged only if they are read."""

    def __init__(self, stage: Callable[[], Part], empty: pl.DataFrame, count: int) -> None:
        self._stage, self.schema, self.count = stage, dict(empty.schema), count

    @cached_property
    def _copy(self) -> LazyRows:
        copy = self._stage()
        if copy.rows != self.count:
            raise changed_while_read(copy.label)
        return copy.data

    def scan(self, columns: Sequence[str], keys: Collection[str]) -> pl.LazyFrame:
        return self._copy.scan(columns, keys)

    def slice(self, offset: int, length: int) -> LazyRows:
        return self._copy.slice(offset, length)


def staged(
    logs: Logs, columns: Sequence[Column], scratch: Scratch, executor: Executor | None
) -> list[Part]:
    """The log's parts, each with known types and a known number of rows."""
    parts, cache = list(logs.parts), logs.cache
    if cache is not None:
        is_remote = all(is_url(part.label) for part in parts)
        parts = list(ordered_map(partial(_identified, cache=cache), parts, waits=is_remote))
    waiting = [part for part in parts if part.rows is None]
    if not waiting:
        return parts
    size = sum(part.stamp.size if part.stamp else _TEXT_BYTES_IN_MEMORY for part in waiting)
    in_memory = size < _TEXT_BYTES_IN_MEMORY and executor is None
    stage = partial(_staged, columns=columns, folder=None if in_memory else scratch.folder)
    copies: dict[Part, Part] = {}
    for part in waiting if cache else ():
        if known := part.contents and cache and cache.load(_key(cache, part, columns)):
            deferred = _Deferred(partial(stage, part), *known)
            copies[part] = replace(part, data=deferred, schema=deferred.schema)
    unknown = [part for part in waiting if part not in copies]
    on = executor if all(part.data.is_portable for part in unknown) else None
    for part, copy in zip(unknown, ordered_map(stage, unknown, on), strict=True):
        # The copy stays as it is, whatever happens to the file.
        contents = None if part.contents is None or part.has_changed() else part.contents
        copies[part] = replace(
            copy, partitions=part.partitions, contents=contents, is_unmatched=part.is_unmatched
        )
        if cache and contents:
            cache.save(_key(cache, part, columns), (pl.DataFrame(schema=copy.schema), copy.rows))
    return [copies.get(part, part) for part in parts]


def _identified(part: Part, cache: Cache) -> Part:
    contents = cache.contents(part.label, part.stamp) if part.stamp else part.contents
    return part if part.has_changed() else replace(part, contents=contents)


def _key(cache: Cache, part: Part, columns: Sequence[Column]) -> str:
    return cache.key("staged", part.contents, part.columns, columns)


def _staged(part: Part, columns: Sequence[Column], folder: Path | None) -> Part:
    if folder:
        require_shared(folder)
    keys = [name for column in columns for name in _label_names(column)]
    names = stored_names(part, columns)
    with reading(part.label):
        rows = part.scan(names, _spellings(keys, part)).select(pl.selectors.by_name(names))
        if pl.Object() in part.schema.values():
            in_roles = stored_names(part, [column for column in columns if column.role != KEPT])
            only_kept = pl.selectors.object() - pl.selectors.by_name(in_roles, require_all=False)
            rows = rows.with_columns(
                only_kept.as_expr().map_batches(objects_as_text, pl.String, is_elementwise=True)
            )
        return _copy(part.label, rows, folder and folder / uuid.uuid4().hex)


def _label_names(column: Column) -> list[str]:
    """The log's columns that it reads as labels, and not as amounts."""
    is_label = column.kind in ("key", "anything")
    if isinstance(column.source, str):
        return [column.source] * is_label
    return labels_in(column.source, is_label)


def with_whole_log_expressions(
    parts: Sequence[Part], columns: Sequence[Column], scratch: Scratch
) -> tuple[list[Part], list[Column]]:
    """Computes at once the expressions that look across rows, such as quantile bins.

    Computed batch by batch, their values would depend on where the batches are cut. As in SQL,
    they see only the rows that `where` keeps, so that the files which it skips make no difference.
    """
    across = {
        f"computed {column.name}": column
        for column in columns
        if isinstance(column.source, pl.Expr)
        and not _is_row_wise(in_part(column, parts[0]), parts[0])
    }
    if not across:
        return list(parts), list(columns)
    scans = [
        part.scan().select(pl.selectors.by_name(*stored_names(part, columns), *part.partitions))
        for part in parts
    ]
    whole = pl.concat(scans, how="diagonal_relaxed")
    conditions = [in_part(column, parts[0]) for column in columns if column.role == WHERE]
    if conditions:
        whole = whole.with_columns(conditions[0].fill_null(False).alias(_KEPT_ROWS))
    for name, column in across.items():
        value = in_part(column, parts[0])
        if conditions and column.role not in ("episode", WHERE):
            value = value.over(_KEPT_ROWS)
        whole = whole.with_columns(value.alias(name))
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
    found = (find_column(name, part.schema, part.label) for name in names)
    return list(dict.fromkeys(name for name in found if name is not None))


def in_part(column: Column, part: Part) -> pl.Expr:
    """The column's expression, fitted to the types of the part's columns."""
    assert isinstance(column.source, pl.Expr)
    if column.source.meta.is_literal(allow_aliasing=True):
        return column.source
    with reading(part.label):
        return fitted(column.source, part.scan().collect_schema())


def _is_row_wise(expression: pl.Expr, part: Part) -> bool:
    try:
        schema = part.scan().collect_schema()
        return expression.meta.is_literal() or expression.meta.is_row_separable(schema=schema)
    except pl.exceptions.PolarsError:
        # The reader tells what is wrong with it.
        return True


def _copy(label: str, rows: pl.LazyFrame, path: Path | None) -> Part:
    if path is None:
        frame = rows.collect()
        return Part.of(label, FrameRows(frame, frame.height))
    with sinking(path):
        rows.sink_parquet(path, compression="lz4", statistics=False)
    return Part.of(label, Stored(str(path)))
