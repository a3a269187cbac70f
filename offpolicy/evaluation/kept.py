"""What later passes need of a batch, kept so that they need not read and weigh the log again."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Floats
from offpolicy.cache.codec import decode, encode
from offpolicy.cache.shelves import FolderShelf
from offpolicy.errors import FileError
from offpolicy.logs import Batch, Batches
from offpolicy.logs.columns import ROW
from offpolicy.parallel import ordered_map
from offpolicy.progress import tracked
from offpolicy.sums.episodes import Episodes
from offpolicy.sums.rows import Rows
from offpolicy.sums.weights import Weights

Outcome = TypeVar("Outcome")

_MOST_NUMBERS_IN_MEMORY, _MOST_NUMBERS = 24 << 20, 1 << 28
# Past this, writing and reading the weights takes as long as working them out again.
_MOST_COLUMNS = 12


@dataclass(frozen=True)
class Kept:
    """All that statistics with a fit need of a batch, as plain data in the fewest bytes."""

    episodes: Episodes
    segments: pl.DataFrame
    numbers: dict[str, NDArray[Any]]
    pairs: list[NDArray[Any]]
    weights: dict[str, Weights]
    ratios: dict[str, Floats]

    @classmethod
    def of(cls, rows: Rows, policies: Sequence[str], with_ratios: bool) -> Self:
        sizes = map(len, rows.source.weighting.indexes)
        return cls(
            replace(rows.episodes),
            rows.segments,
            dict(rows.numbers),
            [x.astype(np.min_scalar_type(n)) for x, n in zip(rows.pairs, sizes, strict=True)],
            {name: rows.kept_weights.get(name) or rows.weights(name).uncapped for name in policies},
            {name: rows.exact_ratios(name) for name in policies if with_ratios},
        )

    def rows(self, cap: float | None, by_slot: bool) -> Rows:
        return Rows(
            replace(self.episodes),
            self.segments,
            self.numbers,
            [codes.astype(np.int64) for codes in self.pairs],
            cap,
            None,
            kept_weights=self.weights,
            kept_ratios=self.ratios,
            by_slot=by_slot,
        )


class Held:
    """The `Kept` of a whole log: in memory if they are few, and else in the scratch folder.

    Attributes:
        is_whole: False once any could not be kept. The log is then read again.
    """

    def __init__(self, store: FolderShelf | None) -> None:
        self._store, self._parts, self.is_whole = store, dict[int, Kept | None](), True

    @classmethod
    def of(cls, batches: Batches, steps: int, columns: int) -> Self | None:
        """A place for so many numbers a step, unless they are too many or a cache has that job."""
        if batches.logs.cache or batches.executor or columns > _MOST_COLUMNS:
            return None
        if steps * columns <= _MOST_NUMBERS_IN_MEMORY:
            return cls(None)
        if steps * columns <= _MOST_NUMBERS:
            with suppress(OSError, FileError):
                return cls(FolderShelf(batches.scratch.new_path()))
        return None

    def clear(self) -> None:
        self._parts.clear()

    def accepts(self, batch: Batch) -> bool:
        """Episodes of one step are as quick to read again, and often get no model."""
        # Threads only ever write False, so that none can undo what another has written.
        if batch.is_one_step:
            self.is_whole = False
        return self.is_whole

    def add(self, batch: Batch, kept: Kept) -> None:
        place = batch.frame[ROW][0]
        self._parts[place] = None if self._store else kept
        if self._store and not self._store.write(str(place), encode(kept)):
            self.is_whole = False

    def map(self, work: Callable[[list[Kept]], Outcome], activity: str) -> Iterator[Outcome]:
        def done(place: int) -> Outcome:
            if kept := self._parts[place]:
                return work([kept])
            if not (self._store and (data := self._store.read(str(place)))):
                raise FileError("A temporary file was lost. Choose a safer folder with scratch=.")
            return work([decode(data)])

        return tracked(ordered_map(done, sorted(self._parts)), activity, len(self._parts))
