"""D4RL's HDF5 files: the steps of all episodes in flat arrays, with flags where episodes end."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from offpolicy.arrays import Flags
from offpolicy.converters.converter import DENSITIES, Converter
from offpolicy.converters.hdf5 import (
    BATCH_VALUES,
    IMAGES,
    frame_of,
    observation_names,
    open_hdf5,
)
from offpolicy.errors import LogError

_NEEDED = ("observations", "actions", "rewards", "terminals")
_LOG_PROBABILITIES = "infos/action_log_probs"
_OPTIONAL = ("timeouts", "next_observations", _LOG_PROBABILITIES)
_ONE_NUMBER = ("rewards", "terminals", "timeouts", _LOG_PROBABILITIES)


class D4rl(Converter):
    def read(self, path: str) -> Iterator[pl.DataFrame]:
        with open_hdf5(path) as file:
            arrays = _arrays(path, file)
            if not (size := len(arrays["rewards"])):
                return
            terminated, truncated, is_kept = self._endings(path, arrays, "infos/goal" in file)
            ends = terminated | truncated
            starts = np.flatnonzero(np.append(True, ends[:-1]) & is_kept)
            columns = self._columns(arrays)
            for rows in _ranges(size, list(columns.values())):
                places = np.arange(rows.start, rows.stop)
                episode = starts.searchsorted(places, side="right") - 1
                steps = {
                    "episode": self.episodes + episode,
                    "step": places - starts[episode],
                    **{name: _values(array, rows) for name, array in columns.items()},
                    "terminated": terminated[rows],
                    "truncated": truncated[rows],
                }
                yield frame_of(steps).filter(is_kept[rows])
            self.episodes += len(starts)

    def finish(self, log: pl.LazyFrame) -> pl.LazyFrame:
        if "log_propensity" not in log.collect_schema():
            self.notes.add(f"The source has no {_LOG_PROBABILITIES}, so there are no propensities.")
        return log

    def _columns(self, arrays: dict[str, Any]) -> dict[str, Any]:
        observations, actions = arrays["observations"], arrays["actions"]
        is_discrete = observations.dtype.kind in "iub" and observations.size == len(observations)
        keys = ("observations", "next_observations")
        names = dict(zip(observation_names(is_discrete), keys, strict=True))
        if observations.ndim > 2 and observations.dtype == np.uint8:
            self.notes.add(IMAGES)
            names = {}
        if actions.dtype.kind == "f" and _LOG_PROBABILITIES in arrays:
            self.notes.add(DENSITIES)
        names |= {"action": "actions", "reward": "rewards", "log_propensity": _LOG_PROBABILITIES}
        return {name: arrays[key] for name, key in names.items() if key in arrays}

    def _endings(
        self, path: str, arrays: dict[str, Any], has_goals: bool
    ) -> tuple[Flags, Flags, Flags]:
        """Where episodes end by themselves, where they are cut off, and which rows are in one."""
        terminated = _flags(path, arrays, "terminals")
        if "timeouts" in arrays:
            cut = _flags(path, arrays, "timeouts")
        elif "next_observations" in arrays:
            cut = _jumps(arrays["observations"], arrays["next_observations"])
        elif terminated.any():
            cut = np.zeros_like(terminated)
            self.notes.add(
                "The source has no timeouts: an episode that reached a time limit runs on into the "
                "next. If there was such a limit, use a version of the data set that has them."
            )
        else:
            raise LogError(
                f"{path} does not tell where episodes end: it has no timeouts, and no terminal is "
                "true. Use a version of the data set that has timeouts."
            )
        cut[-1], is_kept = True, np.ones_like(cut)
        # In AntMaze, `terminals` is true at every step near the goal, until the time runs out.
        if has_goals and (terminated[:-1] & terminated[1:] & ~cut[:-1]).any():
            reached = np.append(0, terminated.cumsum()[:-1])
            is_kept = reached == np.maximum.accumulate(reached * np.append(True, cut[:-1]))
            self.left_out["after the goal"] += int((~is_kept).sum())
        return terminated, cut & ~terminated, is_kept


def _arrays(path: str, file: Any) -> dict[str, Any]:
    arrays = {key: file[key] for key in _NEEDED + _OPTIONAL if getattr(file.get(key), "shape", ())}
    for key in (key for key in _NEEDED if key not in arrays):
        raise LogError(f"{path} has no array {key!r}, as D4RL's files do. Check it, and --from.")
    size = len(arrays["rewards"])
    for key, array in arrays.items():
        if len(array) != size or (key in _ONE_NUMBER and array.size != size):
            raise LogError(
                f"{path}: {key!r} has the shape {array.shape}, but there are {size:,} rewards. "
                "Give each array one entry for each step."
            )
    return arrays


def _flags(path: str, arrays: dict[str, Any], key: str) -> Flags:
    values = arrays[key][:].ravel()
    if not np.isin(values, (0, 1)).all():
        raise LogError(f"{path}: {key!r} holds values that are neither 0 nor 1. Correct them.")
    return np.asarray(values, dtype=bool)


def _values(array: Any, rows: slice) -> np.ndarray:
    """A column of single numbers is no vector, unless it is a continuous observation or action."""
    values: np.ndarray = array[rows]
    is_vector = array.dtype.kind == "f" and array.name.lstrip("/") not in _ONE_NUMBER
    return values.ravel() if array.size == len(array) and not is_vector else values


def _ranges(size: int, arrays: list[Any]) -> Iterator[slice]:
    rows = max(1, BATCH_VALUES // sum(math.prod(array.shape[1:]) for array in arrays))
    return (slice(start, min(size, start + rows)) for start in range(0, size, rows))


def _jumps(observations: Any, following: Any) -> Flags:
    """The steps whose next observation is not the observation of the next row."""
    jumps = np.ones(len(observations), dtype=bool)
    for rows in _ranges(len(jumps) - 1, [observations, following]):
        is_same = np.isclose(
            following[rows], observations[rows.start + 1 : rows.stop + 1], equal_nan=True
        )
        jumps[rows] = ~is_same.reshape(len(is_same), -1).all(axis=1)
    return jumps
