"""A log's own rows made batch by batch, for commands that write logs."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from offpolicy.logs import Batch, Batches, Column, Logs
from offpolicy.logs.columns import ROW
from offpolicy.roles import KEPT


@dataclass(frozen=True)
class LogRows:
    """Rows that have been checked: all of them if they are one batch, or else how to make them."""

    schema: pl.Schema
    source: pl.DataFrame | Callable[[], Iterator[pl.DataFrame]]

    def batches(self) -> Generator[pl.DataFrame, None, None]:
        yield from [self.source] if isinstance(self.source, pl.DataFrame) else self.source()

    def lazy(self) -> pl.LazyFrame:
        if isinstance(self.source, pl.DataFrame):
            return self.source.lazy()
        return register_io_source(self._scan, schema=self.schema)

    def _scan(
        self, wanted: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for rows in self.batches():
            if limit is not None:
                rows, limit = rows.head(limit), max(0, limit - rows.height)
            rows = rows if predicate is None else rows.filter(predicate)
            yield rows if wanted is None else rows[wanted]
            if limit == 0:
                return


def rows_with(
    logs: Logs,
    columns: Sequence[Column],
    added: Callable[[Batch], list[pl.Series]],
    activity: str,
    check: Callable[[Batch], object] = len,
) -> LogRows:
    """All the log's columns and those that `added` computes.

    A column of the log that has one of those names gets the suffix `_in_log`.
    The log is checked now, also by `check`. Rows keep their order, except that the rows of an
    episode that is scattered over several batches are moved into one.
    """
    kept = logs.assign(KEPT, logs.names)
    work = partial(_rows, added=added)
    with Batches(logs, [*columns, *kept]) as batches:
        if len(batches.tasks) == 1:
            (rows,) = batches.map(work, activity)
            return LogRows(rows.schema, rows)
        schema, *_ = batches.map(partial(_schema, work=work, check=check), "Checking")

    def source() -> Iterator[pl.DataFrame]:
        with Batches(logs, [*columns, *kept]) as batches:
            yield from batches.map(work, activity)

    return LogRows(schema, source)


def _schema(
    batch: Batch, work: Callable[[Batch], pl.DataFrame], check: Callable[[Batch], object]
) -> pl.Schema:
    check(batch)
    return work(batch.only(batch.starts == 0)).schema


def _rows(batch: Batch, added: Callable[[Batch], list[pl.Series]]) -> pl.DataFrame:
    rows, new, numbers = batch.keys(KEPT), added(batch), batch.frame[ROW]
    for name in (column.name for column in new if column.name in rows):
        free = f"{name}_in_log"
        while free in rows:
            free += "_"
        rows = rows.rename({name: free})
    rows = rows.hstack(new)
    return rows if numbers.is_sorted() else rows[np.argsort(numbers.to_numpy())]
