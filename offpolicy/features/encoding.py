"""Feature columns as models take them: in bins for trees, and as a matrix for linear fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Ints, divide
from offpolicy.errors import LogError
from offpolicy.features.values import (
    MOST_WIDTH,
    as_labels,
    as_numbers,
    holds_codes,
    holds_labels,
    look_like_amounts,
    look_like_lists,
    unparsed,
    width_of,
)
from offpolicy.keys import KeyIndex

Bins: TypeAlias = NDArray[np.uint8]

MOST_LABELS, EDGES = 254, 63
_INDICATED_LABELS = 64
_FIT_ROWS = 50_000
_MOST_LOST = 0.1
# A linear fit sees a number within these quantiles, so that no outlier has much leverage.
_TAILS = 0.001, 0.999


@dataclass(frozen=True)
class Numbers:
    """A column of numbers, or of lists of them. Bin 0 is for a missing one.

    Attributes:
        edges: By place in the list, the 63 upper edges of its bins.
        scaling: By place, the lowest and highest value that count, the mean and 1 / deviation.
        gaps: The places at which values were missing, which get an indicator of that.
    """

    edges: Floats
    scaling: Floats
    gaps: Ints

    @classmethod
    def of(cls, column: pl.Series) -> Self:
        numbers = as_numbers(column, width_of(column)).T
        missing = np.isnan(numbers)
        known = [
            own[~gaps] if not gaps.all() else np.zeros(1)
            for own, gaps in zip(numbers, missing, strict=True)
        ]
        edges = np.array([_edges(own) for own in known]).reshape(-1, EDGES)
        scaling = np.array([_scaling(own) for own in known]).reshape(-1, 4)
        return cls(edges, scaling, np.flatnonzero(missing.any(axis=1)))

    @property
    def sizes(self) -> list[int]:
        return [EDGES + 1] * len(self.edges)

    def encoded(self, column: pl.Series) -> tuple[Bins, Floats]:
        from offpolicy.features.kernels import binned

        numbers = as_numbers(column, len(self.edges))
        low, high, mean, scale = self.scaling.T
        scaled = (np.clip(numbers, low, high) - mean) * scale
        missing = np.isnan(numbers)
        scaled[missing] = 0.0
        return binned(numbers, self.edges), np.hstack([scaled, missing[:, self.gaps]])


@dataclass(frozen=True)
class Labels:
    """The most frequent labels, which have the bins from 2 on. 0 is for null and 1 for others."""

    known: list[str]

    @classmethod
    def of(cls, column: pl.Series) -> Self:
        counts = as_labels(column).drop_nulls().alias("label").value_counts()
        ranked = counts.filter(pl.col("count") > 1).sort("count", "label", descending=[True, False])
        known = ranked["label"].head(MOST_LABELS).to_list()
        if column.dtype == pl.String and column.null_count() < len(column):
            _refuse_lost_amounts(column, known)
        return cls(known)

    @property
    def sizes(self) -> list[int]:
        return [len(self.known) + 2]

    def encoded(self, column: pl.Series) -> tuple[Bins, Floats]:
        places = as_labels(column).cast(pl.Enum(self.known), strict=False).to_physical()
        bins = ((places.cast(pl.Int16) + 2).fill_null(1) * column.is_not_null()).to_numpy()[:, None]
        indicators = bins == np.arange(min(self.sizes[0], _INDICATED_LABELS))
        return bins.astype(np.uint8), indicators.astype(np.float64)


@dataclass(frozen=True)
class Encoded:
    """Rows of features. The first column of `design` is all ones."""

    bins: Bins
    design: Floats

    def __len__(self) -> int:
        return len(self.bins)

    def __getitem__(self, rows: Ints | slice) -> "Encoded":
        return Encoded(self.bins[rows], self.design[rows])


@dataclass(frozen=True)
class Encoding:
    """How each column is encoded, by its position. Text that holds only numbers is numbers."""

    columns: tuple[Numbers | Labels, ...]

    @classmethod
    def of(cls, features: pl.DataFrame) -> Self:
        """Fitted to rows that are in a random order, and to nothing that came after them."""
        head = features.head(_FIT_ROWS)
        if (width := sum(map(width_of, head))) > MOST_WIDTH:
            raise LogError(
                f"The features hold {width:,} numbers a row, and {MOST_WIDTH:,} is the limit. "
                "Leave some out, or reduce their dimension first."
            )
        return cls(tuple((Labels if holds_labels(c) else Numbers).of(c) for c in head))

    @cached_property
    def sizes(self) -> Ints:
        """How many bins each column of `Encoded.bins` has."""
        return np.array([size for column in self.columns for size in column.sizes], np.int64)

    @property
    def unordered(self) -> list[int]:
        """The columns of `Encoded.bins` that hold labels."""
        kinds = [isinstance(column, Labels) for column in self.columns for _ in column.sizes]
        return np.flatnonzero(kinds).tolist()

    def encoded(self, features: pl.DataFrame) -> Encoded:
        parts = [own.encoded(column) for own, column in zip(self.columns, features, strict=True)]
        bins, design = zip(*parts, strict=True)
        return Encoded(np.hstack(bins), np.hstack([np.ones((features.height, 1)), *design]))


@dataclass(frozen=True)
class ActionCodes:
    """The actions that a model tells apart, as the one column of `keys`. Others share a code."""

    keys: pl.DataFrame

    @classmethod
    def of(cls, actions: pl.Series, most: int = MOST_LABELS) -> Self:
        counts = actions.alias("action").value_counts()
        ranked = counts.sort("count", "action", descending=[True, False]).head(most)
        return cls(ranked.select("action").sort("action"))

    @property
    def size(self) -> int:
        return self.keys.height + 1

    def codes(self, actions: pl.Series) -> Ints:
        codes = self._index.codes(actions.to_frame())
        return np.where(codes < 0, self.size - 1, codes)

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys)


def _refuse_lost_amounts(text: pl.Series, known: list[str]) -> None:
    """As labels, amounts that seldom repeat would all count as one, and no model could use them."""
    rare = text.filter(~text.is_in(known))
    most = _MOST_LOST * len(text)
    if len(rare) <= most:
        return
    if look_like_amounts(rare).sum() > most and not holds_codes(text):
        raise LogError(
            f"A feature holds amounts or dates, but its text {unparsed(text).first()!r} cannot be "
            "read as one. Write plain numbers or ISO dates, and leave a missing one empty. If "
            "the values are labels, cast the column to a category, or leave it out."
        )
    if len(lists := rare.filter(look_like_lists(rare))) > most:
        raise LogError(
            f"A feature holds lists of numbers, such as {lists[0][:40]!r}, but not all can be "
            "read. Write each in full as [0.1, 2], and leave a missing one empty. If the values "
            "are labels, cast the column to a category, or leave it out."
        )


def _edges(numbers: Floats) -> Floats:
    """Every value if there are few, and else quantiles. The last edge is always infinite."""
    ordered = np.sort(numbers)
    if len(distinct := np.unique(ordered)) > EDGES:
        distinct = np.unique(ordered[np.arange(1, EDGES + 1) * (len(ordered) - 1) // EDGES])
    return np.append(distinct[:-1], np.full(EDGES + 1 - len(distinct), np.inf))


def _scaling(numbers: Floats) -> list[float]:
    low, high = np.quantile(numbers, _TAILS)
    if low == high:
        low, high = numbers.min(), numbers.max()
    within = np.clip(numbers, low, high)
    return [low, high, within.mean(), float(divide(float(low < high), within.std()))]
