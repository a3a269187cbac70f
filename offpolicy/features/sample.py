"""The rows that a model is fitted on: those whose keys are lowest, whatever the log's order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Hashes, divide, run_starts
from offpolicy.features.values import joined, row_hashes, width_of, with_lists
from offpolicy.hashing import mix, stable_hash
from offpolicy.logs import Batch, Column, Logs
from offpolicy.logs.hints import hint

MOST_ROWS = 300_000
_MOST_NUMBERS, _LEAST_ROWS = 1 << 24, 10_000
CONTEXT, UNIT = "context", "unit of a fold"


def feature_columns(logs: Logs) -> list[Column]:
    """The features, and then the state's other columns, which were known before the action too."""
    features = logs.present("features")
    states = logs.present("state") if features else []
    named = {column.source for column in features if isinstance(column.source, str)}
    others = [c for c in states if not (isinstance(c.source, str) and c.source in named)]
    return [replace(c, role="features", index=index) for index, c in enumerate(features + others)]


def features_of(batch: Batch) -> pl.DataFrame:
    return with_lists(
        pl.DataFrame([batch.frame[c.name] for c in batch.columns if c.role == "features"])
    )


def with_feature(batch: Batch, values: pl.Series) -> Batch:
    """The batch with one more feature, which comes last."""
    column = Column("features", "", values.name, sum(c.role == "features" for c in batch.columns))
    frame = pl.DataFrame([*batch.frame, values.alias(column.name)])
    return Batch(frame, [*batch.columns, column], batch.starts)


def contexts(batch: Batch) -> Hashes:
    """The hash of each row's features."""
    return row_hashes(features_of(batch))


def units(batch: Batch, clusters: Sequence[str]) -> Hashes:
    """The hash of what each row shares a fold with: its cluster, or else its episode.

    A row that stands alone goes by its features. Its action or reward must not choose its model,
    and its position would tie the result to the order of the rows.
    """
    found = batch.once(contexts)
    if not batch.is_one_step:
        found = np.where(batch.each_row(batch.lengths > 1), batch.each_row(batch.hashes), found)
    if not clusters:
        return found
    keys = batch.firsts(pl.DataFrame([hint(batch, name).alias(name) for name in clusters]))
    is_known = keys.to_series().is_not_null().to_numpy()
    return np.where(batch.each_row(is_known), batch.each_row(stable_hash(keys)), found)


@dataclass(frozen=True)
class Cells:
    """Rows, each of which stands for all with its key.

    Attributes:
        count: How many logged rows it stands for, and `weight` the sum of their sample weights.
        mean: Their mean outcome, and `squares` the sum of the squared distances from it.
    """

    rows: pl.DataFrame
    keys: Hashes
    count: Floats
    weight: Floats
    mean: Floats
    squares: Floats

    def __len__(self) -> int:
        return len(self.keys)

    def lowest(self, most: int) -> "Cells":
        """The cells of the lowest keys, in their order."""
        order = np.argsort(self.keys)
        starts = run_starts(self.keys[order])
        order, starts = order[: starts[most]] if len(starts) > most else order, starts[:most]
        count, weight, mean, squares = (
            x[order] for x in (self.count, self.weight, self.mean, self.squares)
        )
        if len(starts) < len(order):
            sizes, total = np.diff(starts, append=len(order)), np.add.reduceat(weight, starts)
            pooled = divide(np.add.reduceat(weight * mean, starts), total)
            squares = np.add.reduceat(
                squares + weight * (mean - np.repeat(pooled, sizes)) ** 2, starts
            )
            count, weight, mean = np.add.reduceat(count, starts), total, pooled
        first = order[starts]
        return Cells(self.rows[first], self.keys[first], count, weight, mean, squares)


@dataclass(frozen=True)
class Sample:
    """Blocks of cells, which are combined only when that halves them, to keep merging linear."""

    blocks: tuple[Cells, ...]
    most: int

    @classmethod
    def of(
        cls, rows: pl.DataFrame, keys: Hashes, weight: Floats, outcome: Floats, most: int
    ) -> Self:
        """At most `most` cells, and fewer of wide rows."""
        width = sum(map(width_of, rows))
        most = min(most, max(_LEAST_ROWS, _MOST_NUMBERS * most // MOST_ROWS // width))
        cells = Cells(rows, keys, np.ones(len(keys)), weight, outcome, np.zeros(len(keys)))
        return cls((cells.lowest(most),), most)

    @classmethod
    def of_cells(
        cls,
        batch: Batch,
        clusters: Sequence[str],
        others: Sequence[str],
        weight: Floats,
        outcome: Floats,
        most: int | None = None,
    ) -> Self:
        """Rows that agree in unit, features and `others` are one cell.

        So a log with few distinct features is used whole, however long it is. The cells of one
        unit and context have neighbouring keys, and enter the sample together.
        """
        context, unit, rest = (
            batch.once(contexts),
            units(batch, clusters),
            batch.frame.select(others),
        )
        keys = mix(unit + mix(context)) >> np.uint64(1)
        if others:
            keys += stable_hash(rest) >> np.uint64(32)
        rows = features_of(batch).hstack(
            [*rest, pl.Series(CONTEXT, context), pl.Series(UNIT, unit)]
        )
        return cls.of(rows, keys, weight, outcome, most or MOST_ROWS)

    @classmethod
    def none(cls) -> Self:
        """What stands for a batch that no model can be fitted to, and for any log with it."""
        return cls((), 0)

    def merge(self, other: Self) -> Self:
        if not (self.blocks and other.blocks):
            return self.none()
        both = replace(self, blocks=self.blocks + other.blocks, most=min(self.most, other.most))
        is_full = sum(map(len, both.blocks)) >= 2 * max(len(both.blocks[0]), _LEAST_ROWS)
        return replace(both, blocks=(both.whole(),)) if is_full else both

    def whole(self) -> Cells:
        if len(self.blocks) == 1:
            return self.blocks[0]
        rows = joined([block.rows for block in self.blocks])
        names = "keys", "count", "weight", "mean", "squares"
        arrays = (np.concatenate([getattr(block, name) for block in self.blocks]) for name in names)
        return Cells(rows, *arrays).lowest(self.most)
