"""A log's episodes in the order in which online methods take them, in bounded memory.

Episodes go by the `time` of their first step if the log has one, and otherwise, or where times
tie, by the row in which they first appear.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl

from offpolicy.arrays import run_starts
from offpolicy.logs.batch import Batch
from offpolicy.logs.batches import Batches
from offpolicy.logs.columns import ROW
from offpolicy.logs.shuffle.spill import Bundle, deal, gathered
from offpolicy.parallel import ordered_map
from offpolicy.progress import tracked

Outcome = TypeVar("Outcome")
Prepare: TypeAlias = Callable[[Batch], list[pl.Series]]

_TIME, _FIRST_ROW = "first time", "first row"
_SAMPLES_PER_BATCH = 64


class _OutOfOrderError(Exception):
    """A batch holds an episode that comes before one of an earlier batch."""


def in_order(
    batches: Batches,
    prepare: Prepare,
    consume: Callable[[Iterator[Batch]], Outcome],
    activity: str,
) -> Outcome:
    """`consume` of the ordered batches, each with the columns that `prepare` gives it.

    Most logs are written in order, so that is tried first. If a log is not, it is sorted on disk
    and `consume` is called again, and must then start afresh.
    """
    if not batches.tasks.homes.is_shuffled:
        with suppress(_OutOfOrderError):
            return consume(_verified(batches.map(partial(_prepared, prepare=prepare), activity)))
    return consume(_sorted_on_disk(batches, prepare, activity))


def _places(batch: Batch) -> pl.DataFrame:
    """What each episode is sorted by.

    Times are as stored: Python's would round nanoseconds away, and Polars' search within structs
    misplaces decimals.
    """
    stored = [batch.frame["time"].to_physical().alias(_TIME)] if batch.has("time") else []
    time = [times.gather(batch.starts) for times in stored]
    rows = batch.frame[ROW].to_numpy()
    # Only a batch that had to be sorted has an episode whose first step is not its first row.
    in_file_order = batch.frame[ROW].is_sorted()
    first = rows[batch.starts] if in_file_order else np.minimum.reduceat(rows, batch.starts)
    return pl.DataFrame([*time, pl.Series(_FIRST_ROW, first)])


def _prepared(batch: Batch, prepare: Prepare) -> tuple[Batch, pl.DataFrame]:
    if added := prepare(batch):
        batch = Batch(batch.frame.hstack(added), batch.columns, batch.starts)
    return _sorted(batch, _places(batch))


def _sorted(batch: Batch, places: pl.DataFrame) -> tuple[Batch, pl.DataFrame]:
    if all(column.is_sorted() for column in places):
        return batch, places
    order = places.select(pl.arg_sort_by(places.columns)).to_series().to_numpy()
    lengths = batch.lengths[order]
    starts = lengths.cumsum() - lengths
    rows = np.arange(len(batch)) + np.repeat(batch.starts[order] - starts, lengths)
    return Batch(batch.frame[rows], batch.columns, starts), places[order]


def _verified(parts: Iterable[tuple[Batch, pl.DataFrame]]) -> Iterator[Batch]:
    last: tuple[Any, ...] | None = None
    for batch, places in parts:
        edges = places[[0, -1]].rows()
        if last is not None and edges[0] < last:
            raise _OutOfOrderError
        last = edges[1]
        yield batch


def _sorted_on_disk(batches: Batches, prepare: Prepare, activity: str) -> Iterator[Batch]:
    """A sample sort: sampled places cut the order into ranges of about one batch each."""
    stride = max(1, batches.tasks.size // _SAMPLES_PER_BATCH)
    sample = pl.concat(batches.map(partial(_sample, stride=stride), "Ordering episodes"))
    cuts = sample.sort(pl.all()).gather_every(_SAMPLES_PER_BATCH, _SAMPLES_PER_BATCH)
    folder = batches.scratch.folder

    def spill(batch: Batch) -> Bundle:
        places = _places(batch)
        episodes = np.repeat(np.arange(places.height), batch.lengths)
        rows = batch.frame.hstack([*prepare(batch), *places[episodes]])
        ranges = cuts.to_struct().search_sorted(places.to_struct(), side="right").to_numpy()
        return deal(rows, ranges[episodes], cuts.height + 1, folder)

    def collect(number: int) -> Batch | None:
        rows = gathered(bundle.only(number) for bundle in bundles)
        if rows.is_empty():
            return None
        starts = run_starts(rows[_FIRST_ROW].to_numpy())
        batch = Batch(rows.drop(cuts.columns), batches.columns, starts)
        return _sorted(batch, rows.select(cuts.columns)[starts])[0]

    bundles = list(batches.map(spill, "Sorting episodes"))
    numbers = range(cuts.height + 1)
    return filter(None, tracked(ordered_map(collect, numbers), activity, len(numbers)))


def _sample(batch: Batch, stride: int) -> pl.DataFrame:
    rows = np.arange(0, len(batch), stride)
    return _places(batch)[batch.starts.searchsorted(rows, side="right") - 1]
