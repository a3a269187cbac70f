"""`split`: holding out whole episodes, by a hash that never changes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Literal

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Hashes
from offpolicy.commands.log_rows import rows_with
from offpolicy.errors import OptionError
from offpolicy.hashing import mix, stable_hash
from offpolicy.logs.batch import Batch
from offpolicy.logs.columns import Column
from offpolicy.logs.hints import hint
from offpolicy.logs.log import Logs
from offpolicy.logs.missing import naming_all_missing
from offpolicy.logs.scan import LogSource, Sources, as_list, as_logs


@dataclass(frozen=True)
class Side:
    """The filter of one side of a split. `columns` name the clusters that stay together."""

    columns: Sequence[Column]
    holdout: float
    seed: int
    held_out: bool

    def __call__(self, batch: Batch) -> Flags:
        hashes = self._of_clusters(batch) if self.columns else batch.hashes
        salt = mix(np.array([self.seed % 2**64], dtype=np.uint64))
        is_held_out: Flags = mix(hashes ^ salt) / 2.0**64 < self.holdout
        keep: Flags = is_held_out == self.held_out
        return keep

    def _of_clusters(self, batch: Batch) -> Hashes:
        """An episode without a cluster goes by its own hash."""
        keys = batch.firsts(pl.DataFrame([hint(batch, column.name) for column in self.columns]))
        hashes, unknown = stable_hash(keys), keys.to_series().is_null()
        return np.where(unknown.to_numpy(), batch.hashes, hashes) if unknown.any() else hashes


class LogPart(Logs):
    """One side of a split. Commands take it as a log, and its rows can train a model of yours."""

    def lazy(self) -> pl.LazyFrame:
        """Its rows, with all the log's columns. They are read batch by batch."""
        return rows_with(self, [], lambda _: [], "Splitting").lazy()

    def collect(self) -> pl.DataFrame:
        """Its rows, in memory."""
        return self.lazy().collect()


def split(
    logs: LogSource,
    holdout: float = 0.3,
    *,
    seed: int = 0,
    cluster: Sources | Literal[False] | None = None,
) -> tuple[LogPart, LogPart]:
    """Split a log into episodes to learn from and episodes to evaluate on, in that order.

    An episode's side depends only on its id and `seed`, so it stays the same as the log grows.
    The rows of a bandit log have no id, and go by their position.

    Args:
        logs: The result of `scan_logs`, or anything that it takes.
        holdout: The share of the episodes to evaluate on.
        seed: Another seed gives another split.
        cluster: Columns, such as a user's id. Episodes with the same values stay on one side.
    """
    logs = as_logs(logs)
    with naming_all_missing(logs, lambda: (("cluster", source) for source in as_list(cluster))):
        clusters = logs.assign("cluster", as_list(cluster))
    return sides(logs, [replace(column, role="group") for column in clusters], holdout, seed)


def sides(
    logs: Logs, clusters: Sequence[Column], holdout: float, seed: int
) -> tuple[LogPart, LogPart]:
    """`split`, with the clusters' columns in a role that says which rules they keep."""
    if not (isinstance(holdout, Real) and 0 < holdout < 1):
        raise OptionError(f"holdout must be between 0 and 1, such as 0.3, not {holdout!r}.")
    if not isinstance(seed, Integral):
        raise OptionError(f"seed must be a whole number, not {seed!r}.")
    # A split must neither share the columns of a question or an earlier split, nor repeat its draw.
    first = 1000 * (len(logs.filters) + 1)
    columns = [replace(column, index=first + column.index) for column in clusters]
    seed = int(seed) + (len(logs.filters) << 32)
    whole = LogPart(**{field.name: getattr(logs, field.name) for field in fields(logs)})
    train, test = (
        replace(whole, filters=(*logs.filters, Side(columns, holdout, seed, held_out)))
        for held_out in (False, True)
    )
    return train, test
