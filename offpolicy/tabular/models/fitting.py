"""The model that a log's transitions make most likely (certainty equivalence)."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from offpolicy.arrays import Ints
from offpolicy.errors import LogError, counted
from offpolicy.keys import plain
from offpolicy.logs import Batch, Batches, LogSource, as_logs
from offpolicy.policy import PROBABILITY
from offpolicy.tabular.models.columns import REWARD, next_name
from offpolicy.tabular.models.model import Model
from offpolicy.tabular.options import require_distinct
from offpolicy.tabular.transitions import (
    Tally,
    next_states,
    require_matching_successors,
    step_columns,
    without_transitions,
)

# The sums beside the keys. Keys are numbered, so that no name of the user's can clash with these.
_SUMS = ("rows", "weight", "earned", "starts")
_CUT = pl.col("cut")


class FittedModel(Model):
    """A model counted from a log: each state has the actions that the log shows in it.

    A truncated episode does not end: its last step leads to the logged next state. If the log
    has none, the step goes on as the other unfinished steps of its state and action do, and is
    left out if there are none. A state that is reached but never acted in is worth 0.

    Attributes:
        pair_visits: The number of logged steps behind each pair.
        tally: The size of the log.
    """

    def __init__(self, logs: LogSource, *, gamma: float = 1.0) -> None:
        logs = as_logs(logs)
        state, (action,) = logs.labels("state"), logs.labels("action")
        own = (PROBABILITY, REWARD, "visits")
        require_distinct([*state, action, *map(next_name, state), *own], LogError)
        columns = step_columns(logs, actions=True, successors=True) + logs.present("sample_weight")
        with Batches(logs, columns) as batches:
            sums, tally = _merged(batches.map(_count, "Counting transitions"))
        keys = sums.columns[: 2 * len(state) + 1]
        pair = keys[: len(state) + 1]
        sums = _shared_out(sums.sort(*keys, "cut"), pair, keys[-1])
        if sums.is_empty():
            raise without_transitions(logs)
        names = dict(zip(keys, [*state, action, *map(next_name, state)], strict=True))
        start = sums.group_by(pair[:-1], maintain_order=True).agg(pl.col("starts").sum())
        share = (pl.col("starts") / pl.col("starts").sum()).alias(PROBABILITY)
        super().__init__(
            sums.select(*keys, PROBABILITY, REWARD).rename(names),
            start=start.select(*pair[:-1], share).rename(names, strict=False),
            gamma=gamma,
            action=action,
        )
        self.label, self._logs = logs.label, logs
        self.pair_visits: Ints = sums.unique(pair, maintain_order=True)["visits"].to_numpy()
        self.tally: Tally = replace(tally, unexplored=self.terminal_states.height)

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


def _count(batch: Batch) -> tuple[pl.DataFrame, Tally]:
    """The sums of each state, action and next state, which is null at an end or at a `cut`."""
    require_matching_successors(batch)
    state = [plain(column) for column in batch.keys("state")]
    last, first = np.zeros((2, len(batch)), dtype=bool)
    last[batch.ends], first[batch.starts] = True, True
    truncated = np.zeros(len(batch), dtype=bool)
    truncated[batch.ends] = batch.truncated
    successor = [column.shift(-1).set(pl.Series(last), None) for column in state]
    cut = pl.Series("cut", truncated)
    if batch.has("next_state") and batch.truncated.any():
        logged = next_states(
            batch, pl.select(pl.when(cut).then(pl.int_range(len(cut)))).to_series()
        )
        whole = pl.Series(np.logical_and.reduce([part.is_not_null().to_numpy() for part in logged]))
        successor = [
            after.zip_with(whole, own) for after, own in zip(logged, successor, strict=True)
        ]
        cut &= ~whole
    keys = [*state, plain(batch.keys("action").to_series()), *successor]
    weight = batch.numbers("sample_weight") if batch.has("sample_weight") else np.ones(len(batch))
    sums = (np.ones(len(batch), np.int64), weight, weight * batch.numbers(REWARD), weight * first)
    columns = {str(number): key for number, key in enumerate(keys)}
    rows = pl.DataFrame({**columns, "cut": cut, **dict(zip(_SUMS, sums, strict=True))})
    return _summed(rows), Tally.of(batch)


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by(pl.exclude(_SUMS)).sum()


def _merged(parts: Iterable[tuple[pl.DataFrame, Tally]]) -> tuple[pl.DataFrame, Tally]:
    """Parts are added in whenever they outgrow the total, so time and memory stay linear."""
    pending: list[pl.DataFrame] = []
    tally = Tally()
    for part, size in parts:
        tally += size
        pending.append(part)
        if sum(later.height for later in pending[1:]) >= pending[0].height:
            pending = [_summed(pl.concat(pending))]
    if not pending:
        raise LogError("The log has no rows, so no model can be counted from it.")
    return _summed(pl.concat(pending)) if len(pending) > 1 else pending[0], tally


def _shared_out(sums: pl.DataFrame, pair: list[str], successor: str) -> pl.DataFrame:
    """Probabilities and rewards, with the cut steps shared among the steps that went on.

    Dropping them instead would make endings, which are never cut, look more likely than they are.
    """
    went_on, weight, earned = pl.col(successor).is_not_null(), pl.col("weight"), pl.col("earned")
    kept = sums.with_columns(pl.col("starts").sum().over(pair) / (~_CUT).sum().over(pair))
    if sums["cut"].any():
        share = (weight * went_on / (weight * went_on).sum().over(pair)).fill_nan(0.0)
        kept = kept.filter(~_CUT | went_on.any().over(pair)).with_columns(
            total + share * (total * _CUT).sum().over(pair) for total in (weight, earned)
        )
    kept = kept.with_columns(visits=pl.col("rows").sum().over(pair)).filter(~_CUT)
    return kept.with_columns(
        (weight / weight.sum().over(pair)).alias(PROBABILITY), (earned / weight).alias(REWARD)
    )
