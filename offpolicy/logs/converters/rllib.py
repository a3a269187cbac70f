"""RLlib's JSON output: a batch of steps on each line, from any number of episodes."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from pydantic_core import from_json

from offpolicy.files.lines import LINE, NUMBER, json_object, scan_filled_lines
from offpolicy.logs.converters.converter import Converter, refusal

_BATCH_LINES = 64
_BATCH_CHARACTERS = 8_000_000
_SOLE_POLICY = "default_policy"
_COPIED = {
    "eps_id": "eps_id",
    "agent_index": "agent_index",
    "actions": "action",
    "rewards": "reward",
    "obs": "obs",
    "new_obs": "new_obs",
}
_DISCRETE_NAMES = {"obs": "state", "new_obs": "next_state"}

_Columns: TypeAlias = dict[str, list[Any]]


class Rllib(Converter):
    def __init__(self) -> None:
        super().__init__()
        # The episode number and next step of each agent's unfinished episode.
        self._open: dict[tuple[Any, Any], tuple[int, int]] = {}

    def read(self, path: str) -> Iterator[pl.DataFrame]:
        waiting: list[_Columns] = []
        size = 0
        for lines in scan_filled_lines(path).collect_batches(chunk_size=_BATCH_LINES):
            for number, line in lines.select(NUMBER, LINE).iter_rows():
                for columns in self._line(path, number, line):
                    if waiting and (
                        size > _BATCH_CHARACTERS or columns.keys() != waiting[0].keys()
                    ):
                        yield self._frame(waiting)
                        waiting, size = [], 0
                    waiting.append(columns)
                size += len(line)
        if waiting:
            yield self._frame(waiting)

    def _line(self, path: str, number: int, line: str) -> list[_Columns]:
        try:
            batch = from_json(line)
        except ValueError:
            batch = json_object(path, number, line)
        try:
            by_policy = batch.get("policy_batches", {_SOLE_POLICY: batch})
            return [self._columns(*item) for item in by_policy.items() if item[1]["rewards"]]
        except KeyError as missing:
            raise refusal(path, number, f"the batch has no {missing}") from None
        except (AttributeError, TypeError, ValueError) as error:
            raise refusal(path, number, f"this is no RLlib batch ({error})") from None

    def _columns(self, policy: str, batch: dict[str, Any]) -> _Columns:
        rows = len(batch["rewards"])
        if any(isinstance(batch.get(name), str) for name in _DISCRETE_NAMES):
            self.notes.add("Compressed observations are pickles, and were left unread.")
            batch = {name: value for name, value in batch.items() if name not in _DISCRETE_NAMES}
        columns = {ours: batch[theirs] for theirs, ours in _COPIED.items() if theirs in batch}
        columns |= {"action": batch["actions"], "reward": _numbers(batch["rewards"])}
        columns |= self._endings(batch, rows)
        if "action_prob" in batch:
            columns["propensity"] = _numbers(batch["action_prob"])
        elif "action_logp" in batch:
            columns["propensity"] = np.exp(_numbers(batch["action_logp"])).tolist()
        scores = batch.get("action_dist_inputs") or batch.get("q_values")
        if scores and isinstance(scores[0], list) and isinstance(batch["actions"][0], int):
            columns["n_actions"] = [len(scores[0])] * rows
        if policy != _SOLE_POLICY:
            columns["policy_id"] = [policy] * rows
        # Among several agents, `t` may count the environment's steps and not the agent's.
        elif "t" in batch and not any(batch.get("agent_index", ())):
            columns["step"] = batch["t"]
        for name, values in columns.items():
            if not isinstance(values, list) or len(values) != rows:
                raise ValueError(f"{name!r} is not a list as long as 'rewards'")
        episodes, steps = self._numbered(columns, rows)
        return {"episode": episodes, "step": steps, **columns}

    def _endings(self, batch: dict[str, Any], rows: int) -> _Columns:
        if "terminateds" in batch:
            cut = batch.get("truncateds", [False] * rows)
            return {"terminated": batch["terminateds"], "truncated": cut}
        if "dones" not in batch and "eps_id" in batch:
            return {}
        self.notes.add(
            "The source has only `dones`: a time limit counts as termination, unless `infos` "
            "marks it."
        )
        infos = batch.get("infos") or [None] * rows
        cut = [
            bool(done and isinstance(info, dict) and info.get("TimeLimit.truncated"))
            for done, info in zip(batch["dones"], infos, strict=True)
        ]
        ended = [bool(done) and not limit for done, limit in zip(batch["dones"], cut, strict=True)]
        return {"terminated": ended, "truncated": cut}

    def _numbered(self, columns: _Columns, rows: int) -> tuple[list[int], list[int]]:
        """Episode numbers and step counts. An id that returns after its end is a new episode."""
        names = ("eps_id", "agent_index", "terminated", "truncated")
        episodes, steps = [], []
        for source, agent, terminated, truncated in zip(
            *(columns.get(name, [None] * rows) for name in names), strict=True
        ):
            episode, step = self._open.pop((source, agent), (self.episodes, 0))
            self.episodes += step == 0
            if not (terminated or truncated):
                self._open[source, agent] = episode, step + 1
            episodes.append(episode)
            steps.append(step)
        return episodes, steps

    def _frame(self, batches: list[_Columns]) -> pl.DataFrame:
        columns = {}
        for name in batches[0]:
            values = list(chain.from_iterable(batch[name] for batch in batches))
            column = _series(values)
            if name in _DISCRETE_NAMES and column is None:
                self.notes.add("Observations that are not numbers or flat vectors were left out.")
                continue
            if column is None:
                column = pl.Series([json.dumps(value) for value in values])
            if name in _DISCRETE_NAMES and not column.dtype.is_nested():
                name = _DISCRETE_NAMES[name]
            columns[name] = column
        action = columns["action"].dtype
        if (action.inner if isinstance(action, pl.List) else action).is_float():
            self.notes.add("Actions are continuous, so propensities are densities: use --density.")
        return pl.DataFrame(columns)


def _numbers(values: list[Any]) -> list[float]:
    """One number for each step, which some writers wrap in a list."""
    return [float(*value) if isinstance(value, list) else float(value) for value in values]


def _series(values: list[Any]) -> pl.Series | None:
    """Scalars, or lists for vectors longer than 1; None for any other shape."""
    if isinstance(values[0], str):
        return pl.Series(values, strict=False)
    try:
        array = np.array(values)
    except ValueError:
        return None
    if array.dtype.kind not in "biuf" or array.ndim > 2:
        return None
    if array.size == len(values):
        return pl.Series(array.ravel())
    return pl.Series(array).arr.to_list()
