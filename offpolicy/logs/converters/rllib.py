"""RLlib's JSON output: a batch of steps on each line, from any number of episodes."""

import json
from collections.abc import Iterator
from itertools import chain, compress, count, pairwise, starmap
from operator import ne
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
_TYPES = {"episode": pl.Int64, "reward": pl.Float64, "propensity": pl.Float64}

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
        except (AttributeError, IndexError, TypeError, ValueError) as error:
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
        ended, cut = list(batch["dones"]), [False] * rows
        for at, info in compress(enumerate(batch.get("infos") or ()), batch["dones"]):
            if isinstance(info, dict) and info.get("TimeLimit.truncated"):
                ended[at], cut[at] = False, True
        return {"terminated": ended, "truncated": cut}

    def _numbered(self, columns: _Columns, rows: int) -> tuple[list[int], list[int]]:
        """Episode numbers and step counts. An id that returns after its end is a new episode."""
        sources, agents = (columns.get(name, [None] * rows) for name in ("eps_id", "agent_index"))
        ends = {
            at + 1
            for name in ("terminated", "truncated")
            for at in compress(range(rows), columns.get(name, ()))
        }
        episodes: list[int] = []
        steps: list[int] = []
        for start, stop in pairwise(
            sorted({0, rows, *ends, *_changes(sources), *_changes(agents)})
        ):
            key = sources[start], agents[start]
            episode, step = self._open.pop(key, (self.episodes, 0))
            self.episodes += step == 0
            if stop not in ends:
                self._open[key] = episode, step + stop - start
            episodes += [episode] * (stop - start)
            steps += range(step, step + stop - start)
        return episodes, steps

    def _frame(self, batches: list[_Columns]) -> pl.DataFrame:
        columns = {}
        for name in batches[0]:
            values = list(chain.from_iterable(batch[name] for batch in batches))
            column = pl.Series(values, dtype=_TYPES[name]) if name in _TYPES else _series(values)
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


def _changes(values: list[Any]) -> Iterator[int]:
    """The positions whose value differs from the one before."""
    return compress(count(1), map(ne, values, values[1:]))


def _numbers(values: list[Any]) -> list[float]:
    """One number for each step, which some writers wrap in a list."""
    return list(starmap(float, values) if isinstance(values[0], list) else map(float, values))


def _series(values: list[Any]) -> pl.Series | None:
    """Scalars, or lists for vectors longer than 1; None for any other shape."""
    width = 1
    if set(map(type, values)) == {list}:
        width, *others = set(map(len, values))
        if others or not width:
            return None
        values = list(chain.from_iterable(values))
    kinds = set(map(type, values))
    if kinds & {list, dict}:
        return None
    column = pl.Series(values, dtype=pl.Float64 if kinds == {int, float} else None, strict=False)
    return column if width == 1 else column.reshape((-1, width)).arr.to_list()
