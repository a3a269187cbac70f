"""Reading a log once for control, which then passes over it many times."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.errors import LogError, ModelError, described
from offpolicy.logs import Batch, Batches, Logs
from offpolicy.logs.fingerprint import Fingerprint
from offpolicy.logs.ordering import in_order
from offpolicy.logs.scratch import Scratch
from offpolicy.parallel import ordered_map
from offpolicy.policy.kinds import LOGGED
from offpolicy.policy.probabilities import Probabilities
from offpolicy.policy.weighting import Weighting, is_counted
from offpolicy.tabular.experience.reading import (
    Tally,
    require_matching_successors,
    step_columns,
    without_transitions,
)
from offpolicy.tabular.experience.replay_buffer import ReplayBuffer
from offpolicy.tabular.experience.steps import NOTHING, Steps, coded
from offpolicy.tabular.learning.control.logger import Logger
from offpolicy.tabular.learning.wording import FEW
from offpolicy.tabular.planning.undiscounted import EndlessError

_PROPENSITY = "logger's probability"
_MOST_IN_NEW_STATES = 0.5


@dataclass(frozen=True)
class TrainingLog:
    """A log's steps in order, its logger and size, and the record by which `evaluate` knows it."""

    buffer: ReplayBuffer
    logger: Logger
    tally: Tally
    trained_on: str

    def unbounded(self, error: EndlessError) -> ModelError:
        """The error for a value that has no bound."""
        state = self.buffer.pairs[:, :-1].row(int(self.buffer.first_pair[error.state]), named=True)
        return error.explained(described(state), "the policy", from_log=True)


@contextmanager
def training_log(logs: Logs, *, propensities: bool) -> Iterator[TrainingLog]:
    """The log in a buffer. The steps' `factor` is their propensity, if it is required or given."""
    is_given = logs.behavior is not None or logs.has("propensity") or logs.has("log_propensity")
    weighting = Weighting.of(logs, {"any": pl.lit(1.0)}) if propensities or is_given else None
    columns = step_columns(logs, actions=True, successors=True)
    columns += logs.present("time", "sample_weight") + (weighting.columns if weighting else [])
    with Batches(logs, columns) as batches:
        prepare = partial(_prepare, weighting=weighting)
        record = partial(_record, scratch=batches.scratch)
        buffer, tally, trained_on = in_order(batches, prepare, record, "Reading episodes")
        if not buffer.complete.any():
            raise without_transitions(logs)
        given = None if is_counted(logs) else weighting
        logger = Logger.of(
            buffer, exact=given is not None, table=given.tables.get(LOGGED) if given else None
        )
        _require_recurring_states(logs, buffer, logger)
        yield TrainingLog(buffer, logger, tally, trained_on)


def _require_recurring_states(logs: Logs, buffer: ReplayBuffer, logger: Logger) -> None:
    """The share of steps in states that are entered once is the chance to meet a new state."""
    if len(logger.visits) < FEW:
        return

    def add_entries(steps: Steps, entries: Floats) -> None:
        state = logger.state.take(steps.code)
        enters = np.append(True, state[1:] != state[:-1])
        enters[steps.bounds[:-1]] = True
        np.add.at(entries[:, 0], steps.code, enters.astype(np.float64))

    entries = logger.total(buffer.summed(add_entries, 1)[:, 0])
    share = logger.visits[entries == 1].sum() / logger.visits.sum()
    if share > _MOST_IN_NEW_STATES:
        name = logs.labels("state")[0]
        raise LogError(
            f"{logs.label}: its states hardly repeat. {share:.0%} of the steps are in a state that "
            "is met only once, so a table learned from them would not apply to new episodes. Leave "
            "ids and times out of the state, and bin numbers with an expression, such as "
            f"state=pl.col({name!r}).round(1) in op.scan_logs."
        )


def _prepare(batch: Batch, weighting: Weighting | None) -> list[pl.Series]:
    require_matching_successors(batch)
    return [pl.Series(_PROPENSITY, Probabilities(batch, weighting).propensity)] if weighting else []


def _record(batches: Iterator[Batch], scratch: Scratch) -> tuple[ReplayBuffer, Tally, str]:
    buffer, tally, record = ReplayBuffer(scratch), Tally(), None
    # Only `count` tells the map that there may be several.
    for batch, own in ordered_map(lambda each: (each, Fingerprint.of(each)), batches, count=2):
        factor = batch.numbers(_PROPENSITY) if _PROPENSITY in batch.frame.columns else NOTHING
        buffer.record(coded(batch, buffer.numbering, True, batch.numbers("reward"), factor))
        tally += Tally.of(batch)
        record = record.merge(own) if record else own
    assert record is not None, "a log without episodes is refused when it is read"
    buffer.seal()
    return buffer, replace(tally, unexplored=buffer.unexplored), record.text()
