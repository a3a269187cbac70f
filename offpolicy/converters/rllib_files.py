"""RLlib's output files as frames with one row for each step, under RLlib's own column names.

A JSON line or a Parquet row holds either a batch of steps (old API stack) or one step (new stack).
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, compress, groupby
from typing import Any, NamedTuple

import polars as pl
from pydantic_core import from_json

from offpolicy.converters.converter import require_text
from offpolicy.errors import LogError
from offpolicy.files.formats import known_format
from offpolicy.files.lines import LINE, NUMBER, json_object, scan_filled_lines
from offpolicy.files.storage import scan_options

SOLE_POLICY = "default_policy"
OBSERVATIONS = ("obs", "new_obs")
SCORES = ("action_dist_inputs", "q_values")
TIME_LIMIT = "TimeLimit.truncated"

_BATCH_LINES = 64
_BATCH_CHARACTERS = 2_000_000
_BATCH_ROWS = 100_000
_IDS = ("eps_id", "agent_index", "agent_id", "module_id")
_AMOUNTS = ("rewards", "action_prob", "action_logp")
_FLAGS = ("terminateds", "truncateds", "dones")
_OPTIONAL = (*OBSERVATIONS, *SCORES, "infos")
_USED = (*_IDS, *_AMOUNTS, *_FLAGS, *_OPTIONAL, "actions", "t")
_UNCOMPRESSED = "`output_compress_columns=[]` in RLlib's `config.offline_data`"


class _Record(NamedTuple):
    """One policy's part of a line or row. Neighbours with the same `layout` share a frame."""

    layout: tuple[int, bool, tuple[str, ...]]
    number: int
    columns: dict[str, Any]


def read_steps(path: str, notes: set[str]) -> Iterator[pl.DataFrame]:
    """The steps in file order. What could not be read is added to `notes`."""
    if known_format(path) != "parquet":
        require_text(path)
        return _framed(path, "line", _json_lines(path), notes)
    table = pl.scan_parquet(path, hive_partitioning=False, **scan_options(path))
    schema = table.collect_schema()
    if "policy_batches" in schema or schema.get("rewards") == pl.List:
        return _framed(path, "row", _batch_rows(table), notes)
    return _step_rows(path, table, notes)


def _json_lines(path: str) -> Iterator[tuple[int, Any, int]]:
    """Each line's number, content and size."""
    for lines in scan_filled_lines(path).collect_batches(chunk_size=_BATCH_LINES):
        for number, line in zip(lines[NUMBER].to_list(), lines[LINE].to_list(), strict=True):
            try:
                yield number, from_json(line), len(line)
            except ValueError:
                yield number, json_object(path, number, line), len(line)


def _batch_rows(table: pl.LazyFrame) -> Iterator[tuple[int, Any, int]]:
    number = 0
    for rows in table.collect_batches(chunk_size=_BATCH_LINES):
        size = int(rows.estimated_size()) // max(rows.height, 1)
        for row in rows.iter_rows(named=True):
            number += 1
            yield number, row, size


def _step_rows(path: str, table: pl.LazyFrame, notes: set[str]) -> Iterator[pl.DataFrame]:
    schema = table.collect_schema()
    # Ray marks arrays and pickles with Arrow extension types.
    table = table.select(
        pl.col(name).ext.storage() if isinstance(kind, pl.BaseExtension) else pl.col(name)
        for name, kind in schema.items()
        if name in (*_USED, "item")
    )
    kinds = table.collect_schema()
    textual = {name: kind in (pl.String, pl.Binary) for name, kind in kinds.items()}
    table = table.select(_readable(path, textual, notes))
    if "infos" in table.collect_schema():
        infos = kinds["infos"]
        if isinstance(infos, pl.Struct) and TIME_LIMIT in infos.to_schema():
            table = table.with_columns(pl.col("infos").struct.field(TIME_LIMIT))
        table = table.drop("infos")
    for rows in table.collect_batches(chunk_size=_BATCH_ROWS):
        if rows.height:
            yield _typed(path, {column.name: _flat(column) for column in rows}, notes)


def _framed(
    path: str, unit: str, entries: Iterable[tuple[int, Any, int]], notes: set[str]
) -> Iterator[pl.DataFrame]:
    records = _records(f"{path}, {unit}", entries, notes)
    for (_, batched, names), alike in groupby(records, lambda record: record.layout):
        group = list(alike)
        columns: dict[str, pl.Series | None] = {}
        for name in names:
            values = [record.columns[name] for record in group]
            values = list(chain.from_iterable(values)) if batched else values
            if name == "infos":
                columns[TIME_LIMIT] = _time_limits(values)
            elif (column := _series(values)) is not None or name != "actions":
                columns[name] = column
            else:
                columns[name] = pl.Series([json.dumps(value) for value in values])
        yield _typed(f"{path}, from {unit} {group[0].number}", columns, notes)


def _records(
    place: str, entries: Iterable[tuple[int, Any, int]], notes: set[str]
) -> Iterator[_Record]:
    read = 0
    shape: tuple[object, ...] | None = None
    names: tuple[str, ...] = ()
    for number, entry, size in entries:
        by_policy = entry.get("policy_batches") if isinstance(entry, dict) else None
        for policy, batch in by_policy.items() if isinstance(by_policy, dict) else [(None, entry)]:
            if not isinstance(batch, dict):
                if policy and batch is None:
                    continue
                raise _foreign(f"{place} {number}", "this is no RLlib batch or step")
            if batch.get("rewards") == []:
                continue
            previous, shape = shape, (*batch, *map(type, batch.values()))
            if shape != previous:
                textual = {k: type(v) in (str, bytes) for k, v in batch.items() if v is not None}
                names = tuple(_readable(f"{place} {number}", textual, notes))
            columns, layout = batch, names
            if batched := isinstance(batch["rewards"], list):
                columns = {name: batch[name] for name in names}
                _require_even(f"{place} {number}", columns)
                if policy:
                    columns["module_id"] = [policy] * len(columns["rewards"])
                layout = tuple(columns)
            yield _Record((read // _BATCH_CHARACTERS, batched, layout), number, columns)
        read += size


def _readable(where: str, textual: Mapping[str, bool], notes: set[str]) -> list[str]:
    """The columns to use. Text in place of numbers is a compressed pickle, and is never read."""
    if "item" in textual and "rewards" not in textual:
        raise LogError(
            f"{where} holds episodes packed with msgpack. Record one row for each step instead: "
            f"set `output_write_episodes=False` and {_UNCOMPRESSED}. To keep these episodes, "
            "restore each in Ray with `SingleAgentEpisode.from_state(msgpack.unpackb(item, "
            "object_hook=msgpack_numpy.decode))`, and save their steps as rows with eps_id, obs, "
            "actions, action_logp, rewards, new_obs, terminateds and truncateds."
        )
    for name in ("rewards", "actions"):
        if name not in textual:
            raise _foreign(where, f"the batch has no {name!r}")
    if not ("eps_id" in textual or "terminateds" in textual or "dones" in textual):
        raise _foreign(where, "without 'eps_id', 'terminateds' or 'dones' there are no episodes")
    names = []
    for name in filter(textual.__contains__, _USED):
        if not textual[name] or name in _IDS:
            names.append(name)
        elif name not in _OPTIONAL:
            raise LogError(
                f"{where}: {name!r} is text, as a compressed pickle is, and those are never read. "
                f"Record with {_UNCOMPRESSED}."
            )
        elif name in OBSERVATIONS:
            notes.add(
                "Compressed observations are pickles, and were left unread. To have them, record "
                f"with {_UNCOMPRESSED}."
            )
    return names


def _require_even(where: str, columns: Mapping[str, Any]) -> None:
    for name, values in columns.items():
        if not isinstance(values, list) or len(values) != len(columns["rewards"]):
            raise _foreign(where, f"{name!r} is not a list as long as 'rewards'")


def _typed(where: str, columns: Mapping[str, pl.Series | None], notes: set[str]) -> pl.DataFrame:
    """A frame whose amounts are floats and whose flags are Booleans. None is an unusable shape."""
    kept = {}
    for name, column in columns.items():
        if column is None and name in OBSERVATIONS:
            notes.add("Observations that are not numbers or flat vectors were left out.")
        elif name in (*_AMOUNTS, *_FLAGS, "t", "actions"):
            if column is None or column.has_nulls() or not _fits(name, column.dtype):
                raise _foreign(where, f"{name!r} does not hold a number for each step")
            kind = pl.Float64 if name in _AMOUNTS else pl.Boolean if name in _FLAGS else None
            kept[name] = column.cast(kind) if kind else column
        elif name in _IDS and (column is None or column.dtype.is_nested()):
            raise _foreign(where, f"{name!r} does not hold one label for each step")
        elif column is not None and column.count():
            kept[name] = column.cast(pl.String) if name == "module_id" else column
    return pl.DataFrame(kept)


def _fits(name: str, kind: pl.DataType) -> bool:
    return name == "actions" or kind.is_numeric() or kind == pl.Boolean


def _foreign(where: str, fault: str) -> LogError:
    return LogError(f"{where}: {fault}. Give the files as RLlib wrote them, or check --from.")


def _time_limits(infos: list[Any]) -> pl.Series:
    filled = compress(enumerate(infos), infos)
    marked = [at for at, info in filled if isinstance(info, dict) and info.get(TIME_LIMIT)]
    return pl.repeat(False, len(infos), eager=True).scatter(marked, True)


def _series(values: list[Any]) -> pl.Series | None:
    """Scalars, or lists for vectors longer than 1; None for any other shape."""
    width, kinds = 1, set(map(type, values))
    if kinds == {list}:
        width, *others = set(map(len, values))
        if others or not width:
            return None
        values = list(chain.from_iterable(values))
        kinds = set(map(type, values))
    if kinds & {list, dict}:
        return None
    column = pl.Series(values, dtype=pl.Float64 if kinds == {int, float} else None, strict=False)
    return column if width == 1 else column.reshape((-1, width)).arr.to_list()


def _flat(column: pl.Series) -> pl.Series | None:
    """A Parquet column in the shape that `_series` gives its values."""
    column = column.arr.to_list() if column.dtype == pl.Array else column
    kind = column.dtype
    if not kind.is_nested():
        return column
    if isinstance(kind, pl.List) and not kind.inner.is_nested():
        return column.list.first() if (column.list.len() == 1).all() else column
    if column.name == "actions":
        return pl.Series([json.dumps(value) for value in column.to_list()])
    return None
