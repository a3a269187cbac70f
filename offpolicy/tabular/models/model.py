"""The model: labelled states and actions over sparse arrays."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints
from offpolicy.errors import FileError, ModelError, counted, described, require_unit_interval
from offpolicy.files.discovery import find_files
from offpolicy.files.formats import known_format, reading
from offpolicy.files.names import find_column
from offpolicy.files.storage import open_file
from offpolicy.files.tables import FilePath, TableSource, label_of, read_table
from offpolicy.files.writing import require_writable, write_table
from offpolicy.forking import require_running_polars
from offpolicy.keys import KeyIndex
from offpolicy.logs import Logs, LogSource, as_logs
from offpolicy.policy import PROBABILITY
from offpolicy.tabular.models.builtin import define
from offpolicy.tabular.models.columns import (
    ACTION,
    EXPECTED,
    REWARD,
    START,
    next_name,
    split_columns,
)
from offpolicy.tabular.models.dynamics import filled, owners
from offpolicy.tabular.models.encoding import encode_model
from offpolicy.tabular.models.starts import Start, is_table, start_distribution
from offpolicy.tabular.options import without_names

MOST_ROWS = 200_000_000
_MOST_NAMED = 5
_METADATA = "offpolicy.model"


class Model:
    """A finite Markov decision process.

    Args:
        source: The name of a built-in model, or a path or frame with `state`, `action`,
            `next_state`, `probability` and `reward`. A state of several columns has a
            `next_<name>` for each. An empty next state, or one without rows, ends the episode.
        start: Where episodes begin: one state, or a table of states and their `probability`.
            By default the model's own start, or else every state with actions, equally often.
        gamma: The discount for each step. By default the model's own, or else 1.
        action: The name of the action column.

    Attributes:
        label: The model's name in messages.
        states, actions: The labels in sorted order, those of terminal states included.
        policies: The named policy tables of a built-in model.
        dynamics: The arrays that the algorithms work on.
        start_probability: The chance that an episode begins in each state of `dynamics`.
    """

    def __init__(
        self,
        source: TableSource,
        *,
        start: Start | None = None,
        gamma: float | None = None,
        action: str = ACTION,
    ) -> None:
        self.label: str = label_of(source, "The model")
        self._logs: Logs | None = None
        self.policies: Mapping[str, pl.DataFrame] = {}
        if isinstance(source, str) and not is_table(source):
            raw, own_gamma, own_start, self.policies = define(source)
        else:
            settings = _saved_settings(source)
            own_gamma, action = settings.get("gamma", 1.0), settings.get("action", action)
            raw, own_start = read_table(source, EXPECTED), None
            _require_size(raw.height, self.label)
        self.gamma: float = own_gamma
        self.gamma = self.discount(gamma)
        columns = split_columns(raw, action, self.label)
        encoded = encode_model(columns, self.label)
        self.states, self.actions = encoded.states, encoded.actions
        self.dynamics = encoded.dynamics
        self.pair_action, self.outcome_reward = encoded.pair_action, encoded.outcome_reward
        self.state: tuple[str, ...] = tuple(columns.state.columns)
        self.action: str = action
        self.acting: Flags = filled(self.dynamics.first_pair)
        if saved := find_column(START, raw.columns):
            own_start = columns.state.with_columns(raw[saved].alias(PROBABILITY)).drop_nulls()
        self.start_probability: Floats = self.starting(
            own_start if start is None else start, exploring=True
        )

    @staticmethod
    def from_logs(logs: LogSource, *, gamma: float | None = None) -> "FittedModel":
        """The model that the transitions counted in a log make most likely."""
        return FittedModel(logs, gamma=gamma)

    @staticmethod
    def from_gymnasium(environment: Any, *, gamma: float = 1.0) -> "Model":
        """The model of a Gymnasium toy-text environment, from its table `P`.

        An environment that the table does not describe, such as one with a reward wrapper, is
        refused. A time limit is left out.
        """
        from offpolicy.tabular.models.toy_text import read_environment

        table, start = read_environment(environment)
        return Model(table, start=start, gamma=gamma)

    @cached_property
    def state_index(self) -> KeyIndex:
        return KeyIndex(self.states)

    @cached_property
    def action_index(self) -> KeyIndex:
        return KeyIndex(self.actions)

    @cached_property
    def terminal_states(self) -> pl.DataFrame:
        """The labelled states that have no actions."""
        return self.states[np.flatnonzero(~self.acting[:-1])]

    @cached_property
    def pair_state(self) -> Ints:
        """The code of each pair's state."""
        return owners(self.dynamics.first_pair)

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """The actions of each state."""
        return self.states[self.pair_state].hstack(self.actions[self.pair_action])

    @cached_property
    def successors(self) -> pl.DataFrame:
        """The states as `next_` columns, and last a row of nulls for the unlabelled end."""
        return pl.concat([self.states, self.states.clear(1)], rechunk=True).rename(next_name)

    @property
    def start(self) -> pl.DataFrame:
        """The states in which episodes begin, with their `probability`."""
        codes = np.flatnonzero(self.start_probability)
        return self.states[codes].with_columns(
            pl.Series(PROBABILITY, self.start_probability[codes])
        )

    @property
    def table(self) -> pl.DataFrame:
        """The model table, sorted by state and action."""
        return self.pairs[owners(self.dynamics.first_outcome)].with_columns(
            *self.successors[self.dynamics.successor],
            pl.Series(PROBABILITY, self.dynamics.probability),
            pl.Series(REWARD, self.outcome_reward),
        )

    @property
    def inputs(self) -> list[object]:
        """The table or the log that it came from, which an output must stay clear of."""
        return [self._logs] if self._logs else without_names(self.label)

    def save(self, out: FilePath) -> None:
        """Write the table, the start and γ to a Parquet file that `Model` reads back."""
        if known_format(os.fspath(out)) != "parquet":
            raise FileError(f"Cannot save a model as {out}: end the name in .parquet.")
        # Saving over the table that it was read from is how a model is brought up to date.
        require_writable(out, [self._logs])
        codes = np.flatnonzero(self.start_probability)
        rows = self.dynamics.first_outcome[self.dynamics.first_pair[codes]]
        start = pl.Series(START, dtype=pl.Float64).clear(len(self.outcome_reward))
        table = self.table.with_columns(start.scatter(rows, self.start_probability[codes]))
        write_table(
            table, out, {_METADATA: json.dumps({"gamma": self.gamma, "action": self.action})}
        )

    def discount(self, gamma: float | None) -> float:
        """`gamma`, checked, or else the model's own."""
        chosen = self.gamma if gamma is None else gamma
        require_unit_interval("gamma", chosen)
        return float(chosen)

    def starting(self, start: Start | None, *, exploring: bool = False) -> Floats:
        """The probability of each state under `start`, or else uniform if `exploring`."""
        if start is not None:
            return start_distribution(start, self.state_index, self.acting)
        return self.acting / self.acting.sum() if exploring else self.start_probability

    def name_state(self, code: int) -> str:
        """A state, for a message."""
        return described(self.states.row(int(code), named=True))

    def __repr__(self) -> str:
        return (
            f"Model of {counted(self.states.height, 'state')} "
            f"({self.terminal_states.height:,} terminal), "
            f"{counted(len(self.pair_action), 'state–action pair')} and "
            f"{counted(len(self.outcome_reward), 'transition')}; gamma = {self.gamma:g}"
        )


class FittedModel(Model):
    """A model counted from a log: each state has the actions that the log shows in it.

    A truncated episode does not end: its last step leads to the logged next state. If the log
    has none, the step goes on as the other unfinished steps of its state and action do, and is
    left out if there are none. A state that is reached but never acted in is worth 0.

    Attributes:
        pair_visits: The number of logged steps behind each pair.
        tally: The size of the log.
    """

    def __init__(self, logs: LogSource, *, gamma: float | None = None) -> None:
        from offpolicy.tabular.models.fitting import fit_tables

        logs = as_logs(logs)
        table, start, self.pair_visits, tally = fit_tables(logs)
        super().__init__(
            table, start=start, gamma=logs.discount(gamma), action=logs.labels("action")[0]
        )
        self.label, self._logs = logs.label, logs
        self.tally = replace(tally, unexplored=self.terminal_states.height)

    @property
    def counts(self) -> pl.DataFrame:
        """The `visits` of each state and action."""
        return self.pairs.with_columns(pl.Series("visits", self.pair_visits))

    @cached_property
    def unvisited(self) -> pl.DataFrame:
        """Each logged state with each logged action that was never seen to be taken there."""
        every = self.states.join(self.actions, how="cross")
        return every.join(self.pairs, every.columns, how="anti").sort(pl.all())

    def __repr__(self) -> str:
        unvisited = self.states.height * len(self.actions) - len(self.pair_visits)
        return (
            f"{super().__repr__()}\nCounted from {counted(int(self.pair_visits.sum()), 'step')}; "
            f"{counted(unvisited, 'pair')} unvisited"
        )


ModelSource: TypeAlias = Model | TableSource


def as_model(source: ModelSource) -> Model:
    """The model itself, or the one that a name, a table or a toy-text environment describes."""
    require_running_polars()
    if isinstance(source, Model):
        return source
    if isinstance(source, str) and not is_table(source):
        return _builtin(source)
    return Model.from_gymnasium(source) if is_environment(source) else Model(source)


def terminal_note(terminal_states: pl.DataFrame) -> list[str]:
    """A line that names the terminal states, if any: a misspelt next state is one of them."""
    names = [described(row) for row in terminal_states.head(_MOST_NAMED).iter_rows(named=True)]
    if terminal_states.height > _MOST_NAMED:
        names.append(f"and {terminal_states.height - _MOST_NAMED:,} more")
    return [f"Terminal, as they have no rows of their own: {'; '.join(names)}."] if names else []


def is_environment(source: object) -> bool:
    """Whether `source` has the methods of a Gymnasium environment."""
    return all(callable(getattr(source, method, None)) for method in ("reset", "step"))


@cache
def _builtin(name: str) -> Model:
    return Model(name)


def _saved_settings(source: TableSource) -> dict[str, Any]:
    """What `save` stored beside the table. A file that is too large is refused unread."""
    path = label_of(source, "")
    if known_format(path) != "parquet":
        return {}
    from pyarrow.parquet import read_metadata

    first = find_files([path])[0]
    with reading(first), open_file(first) as file:
        footer = read_metadata(file)
    _require_size(footer.num_rows, path)
    return dict(json.loads((footer.metadata or {}).get(_METADATA.encode(), "{}")))


def _require_size(rows: int, label: str) -> None:
    if rows > MOST_ROWS:
        raise ModelError(
            f"{label} has {rows:,} rows, and the limit is {MOST_ROWS:,}. Merge states, or leave "
            "out the transitions that are least likely."
        )
