"""Reading a log once for control, which then passes over it many times."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from offpolicy.logs import Batch, Batches, Logs
from offpolicy.logs.fingerprint import Fingerprint
from offpolicy.logs.ordering import in_order
from offpolicy.logs.probabilities import Probabilities
from offpolicy.logs.scratch import Scratch
from offpolicy.logs.weighting import Weighting
from offpolicy.tabular.learning.steps import NOTHING, coded
from offpolicy.tabular.learning.tape import Tape
from offpolicy.tabular.transitions import Tally, require_matching_successors, step_columns

_PROPENSITY = "logger's probability"


@dataclass(frozen=True)
class Recording:
    """A log's steps in order, its size, and the record by which `evaluate` will know it."""

    tape: Tape
    tally: Tally
    trained_on: str


@contextmanager
def recorded(logs: Logs, *, propensities: bool) -> Iterator[Recording]:
    """The log on tape, with the propensities as the steps' `factor` if asked."""
    weighting = logger_of(logs) if propensities else None
    columns = step_columns(logs, actions=True, successors=True)
    columns += logs.present("time", "sample_weight") + (weighting.columns if weighting else [])
    with Batches(logs, columns) as batches:
        prepare = partial(_prepare, weighting=weighting)
        record = partial(_record, scratch=batches.scratch)
        yield in_order(batches, prepare, record, "Reading episodes")


def logger_of(logs: Logs) -> Weighting:
    """The logger's probabilities, however they are given, before there is any target."""
    return Weighting.of(logs, {"any": pl.lit(1.0)})


def _prepare(batch: Batch, weighting: Weighting | None) -> list[pl.Series]:
    require_matching_successors(batch)
    return [pl.Series(_PROPENSITY, Probabilities(batch, weighting).propensity)] if weighting else []


def _record(batches: Iterator[Batch], scratch: Scratch) -> Recording:
    tape, tally, record = Tape(scratch), Tally(), None
    for batch in batches:
        factor = batch.numbers(_PROPENSITY) if _PROPENSITY in batch.frame.columns else NOTHING
        tape.record(coded(batch, tape.numbering, True, batch.numbers("reward"), factor))
        tally, own = tally + Tally.of(batch), Fingerprint.of(batch)
        record = record.merge(own) if record else own
    assert record is not None, "a log without episodes is refused when it is read"
    tape.seal()
    return Recording(tape, replace(tally, unexplored=tape.unexplored), record.text())
