"""Minari's data sets, in HDF5, Arrow or Parquet. An episode has one more observation than steps."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from offpolicy.converters.converter import Converter
from offpolicy.converters.hdf5 import BATCH_VALUES, IMAGES, frame_of, observation_names, open_hdf5
from offpolicy.errors import FileError, LogError
from offpolicy.files.folders import joined
from offpolicy.files.formats import reading
from offpolicy.files.storage import open_file

Arrays: TypeAlias = dict[str, np.ndarray]

_METADATA, _HDF5 = "metadata.json", "main_data.hdf5"
_OWN_FILE = re.compile(r"(?s)(.*?[/\\]|)(main_data\.hdf5|(?<![0-9][/\\])metadata\.json)")
_STEP_ARRAYS = {"rewards": "reward", "terminations": "terminated", "truncations": "truncated"}


@dataclass(frozen=True)
class _Leaf:
    """A space that is no `Dict` or `Tuple`, and the keys and positions that lead to it."""

    place: tuple[str | int, ...]
    space: Mapping[str, Any]

    @property
    def suffix(self) -> str:
        return "".join(f"_{step}" for step in self.place)

    @property
    def is_image(self) -> bool:
        shape = self.space.get("shape", ())
        return self.space.get("dtype") == "uint8" and len(shape) > 1 and min(shape[:2]) >= 32


class Minari(Converter):
    def files(self, found: Sequence[str]) -> list[str]:
        """One for each data set, whether its folder was named, or one above, or its main file."""
        matches = filter(None, map(_OWN_FILE.fullmatch, found))
        if not (files := list(dict.fromkeys(match[1] + _METADATA for match in matches))):
            raise FileError(
                f"{found[0]} is no Minari data set. Name the folder that holds data/{_METADATA}."
            )
        return files

    def read(self, path: str) -> Iterator[pl.DataFrame]:
        metadata, folder = _metadata(path), path.removesuffix(_METADATA).rstrip("/\\") or "."
        episodes = _from_hdf5 if metadata["data_format"] == "hdf5" else _from_arrow
        steps = 0
        for batch in _batches(self._rows(path, metadata, episodes(folder, metadata))):
            frame = frame_of({name: np.concatenate([e[name] for e in batch]) for name in batch[0]})
            steps += frame.height
            yield frame
        if steps != metadata["total_steps"]:
            raise LogError(
                f"{path} lists {metadata['total_steps']:,} steps, but the episodes have {steps:,}. "
                "Copy or download the data set again."
            )
        self.notes.add(
            "Minari records no propensities. Name a column that has them with --propensity, give "
            "the logger with --behavior, or use --behavior estimate."
        )

    def _rows(
        self, path: str, metadata: Mapping[str, Any], episodes: Iterator[Any]
    ) -> Iterator[Arrays]:
        observations, actions = (
            self._leaves(metadata[f"{k}_space"]) for k in ("observation", "action")
        )
        for number, episode in enumerate(episodes):
            try:
                rows = _steps(episode, observations, actions)
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise LogError(
                    f"{path}: episode {number} does not fit the data set's spaces ({error}). Copy "
                    "or download the data set again."
                ) from None
            if length := len(rows["reward"]):
                yield {"episode": np.full(length, self.episodes), "step": np.arange(length)} | rows
                self.episodes += 1

    def _leaves(self, space: Any, place: tuple[str | int, ...] = ()) -> list[_Leaf]:
        if (inner := space.get("subspaces")) is not None:
            parts = inner.items() if isinstance(inner, dict) else enumerate(inner)
            return [leaf for key, own in parts for leaf in self._leaves(own, (*place, key))]
        if (leaf := _Leaf(place, space)).is_image:
            self.notes.add(IMAGES)
        return [] if leaf.is_image else [leaf]


def _metadata(path: str) -> dict[str, Any]:
    with open_file(path) as file:
        text = file.read()
    try:
        found = json.loads(text)
        spaces = {key: json.loads(found[key]) for key in ("observation_space", "action_space")}
        counts = {key: int(found[key]) for key in ("total_episodes", "total_steps")}
        return {"data_format": found["data_format"], **spaces, **counts}
    except (KeyError, TypeError, ValueError) as error:
        raise FileError(
            f"{path} is not the metadata of a Minari data set of version 0.5 or later ({error!r}). "
            "Check it, and --from."
        ) from None


def _from_hdf5(folder: str, metadata: Mapping[str, Any]) -> Iterator[Any]:
    with reading(path := joined(folder, _HDF5)), open_hdf5(path) as file:
        yield from (file.get(f"episode_{number}") for number in range(metadata["total_episodes"]))


def _from_arrow(folder: str, metadata: Mapping[str, Any]) -> Iterator[Any]:
    """Each episode as nested arrays, without the padding that fills its last row."""
    from pyarrow import ipc
    from pyarrow.parquet import ParquetFile

    for number in range(metadata["total_episodes"]):
        path = joined(folder, f"{number}/part-0.{metadata['data_format']}")
        with reading(path), open_file(path) as file:
            is_arrow = metadata["data_format"] == "arrow"
            table = ipc.open_file(file).read_all() if is_arrow else ParquetFile(file).read()
        yield {
            name: _nested(
                column.combine_chunks()[: None if name in ("observations", "infos") else -1]
            )
            for name, column in zip(table.column_names, table.columns, strict=True)
        }


def _nested(array: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_struct(array.type):
        return dict(zip(array.type.names, map(_nested, array.flatten()), strict=True))
    if pa.types.is_fixed_size_list(array.type):
        return _nested(array.flatten()).reshape(len(array), array.type.list_size)
    return array.to_numpy(zero_copy_only=False)


def _steps(episode: Any, observations: Sequence[_Leaf], actions: Sequence[_Leaf]) -> Arrays:
    rows: Arrays = {}
    for leaf in observations:
        values = _at(episode["observations"], leaf.place)
        before, after = observation_names(leaf.space["type"] in ("Discrete", "Text"), leaf.suffix)
        rows |= {before: values[:-1], after: values[1:]}
    rows |= {f"action{leaf.suffix}": _at(episode["actions"], leaf.place) for leaf in actions}
    rows |= {name: episode[key][:].ravel() for key, name in _STEP_ARRAYS.items()}
    length = len(rows["reward"])
    if any(len(values) != length for values in rows.values()):
        raise ValueError("its arrays differ in length")
    return rows | dict(_infos("info", episode.get("infos", {}), length))


def _at(group: Any, place: Sequence[str | int]) -> np.ndarray:
    for step in place:
        group = group[f"_index_{step}" if f"_index_{step}" in group else str(step)]
    values: np.ndarray = group[:]
    return values.reshape(len(values), -1) if values.ndim > 2 else values


def _infos(name: str, info: Any, length: int) -> Iterator[tuple[str, np.ndarray]]:
    """The single values that each step returned. An extra first one is that of the reset."""
    if isinstance(info, Mapping):
        for key, inner in info.items():
            yield from _infos(f"{name}_{key}", inner, length)
    elif info.shape in [(rows, *one) for rows in (length, length + 1) for one in ((), (1,))]:
        values = info[len(info) - length :].ravel()
        if values.dtype != object or all(isinstance(each, str | bytes) for each in values):
            yield name, values


def _batches(episodes: Iterator[Arrays]) -> Iterator[list[Arrays]]:
    """Runs of episodes that have the same columns, and together a bounded size."""
    for _, alike in groupby(episodes, lambda e: [(k, v.dtype.kind) for k, v in e.items()]):
        batch, size = [], 0
        for episode in alike:
            batch.append(episode)
            # An array takes the room of some dozen values by itself.
            size += sum(values.size + 32 for values in episode.values())
            if size > BATCH_VALUES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch
