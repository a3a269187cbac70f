"""The tables of the model that a log's transitions make most likely (certainty equivalence)."""

from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.arrays import Ints, sum_by
from offpolicy.errors import LogError
from offpolicy.logs import Batch, Batches, Logs
from offpolicy.policy import PROBABILITY
from offpolicy.tabular.experience.reading import (
    Tally,
    require_matching_successors,
    step_columns,
    without_transitions,
)
from offpolicy.tabular.experience.replay_buffer import ReplayBuffer
from offpolicy.tabular.experience.steps import NOTHING, UNKNOWN, coded
from offpolicy.tabular.experience.transitions import count_transitions
from offpolicy.tabular.models.columns import REWARD, next_name
from offpolicy.tabular.options import require_distinct


class Fit(NamedTuple):
    """A model table, its start table, the steps behind each of its pairs, and the log's size."""

    table: pl.DataFrame
    start: pl.DataFrame
    visits: Ints
    tally: Tally


def fit_tables(logs: Logs) -> Fit:
    """The steps of which nothing tells where they led are left out."""
    state, (action,) = logs.labels("state"), logs.labels("action")
    own = (PROBABILITY, REWARD, "visits")
    require_distinct([*state, action, *map(next_name, state), *own], LogError)
    columns = step_columns(logs, actions=True, successors=True) + logs.present("sample_weight")
    with Batches(logs, columns) as batches:
        buffer, tally = ReplayBuffer(batches.scratch), Tally()
        for batch in batches.map(_checked, "Counting transitions"):
            buffer.record(coded(batch, buffer.numbering, True, batch.numbers(REWARD), NOTHING))
            tally += Tally.of(batch)
        buffer.seal(pool_unexplored=False)
        if not buffer.complete.any():
            raise without_transitions(logs)
        counts = count_transitions(buffer)
        starts = np.zeros(len(buffer.visits))
        for steps in buffer:
            weights = steps.sample_weight if len(steps.sample_weight) else 1.0
            np.add.at(starts, steps.code[steps.bounds[:-1]], weights)
    is_lost, visits = counts.after == UNKNOWN, buffer.visits.copy()
    visits[counts.pair[is_lost]] = buffer.complete[counts.pair[is_lost]]
    pair, after, weight, earned = (x[~is_lost] for x in counts) if is_lost.any() else counts
    states = buffer.states()
    # A last row of nulls, at the position ENDED.
    successors = pl.concat([states, states.clear(1)]).rename(next_name)
    table = buffer.pairs[pair].with_columns(
        *successors[after],
        pl.Series(PROBABILITY, weight / sum_by(pair, weight, len(visits))[pair]),
        pl.Series(REWARD, earned / weight),
    )
    if buffer.unexplored:
        table = table.sort(pl.nth(range(table.width - 2)))
    starts = sum_by(buffer.pair_state, starts * (visits > 0), states.height)
    start = states.with_columns(pl.Series(PROBABILITY, starts / starts.sum()))
    return Fit(table, start, visits[visits > 0], tally)


def _checked(batch: Batch) -> Batch:
    require_matching_successors(batch)
    return batch
