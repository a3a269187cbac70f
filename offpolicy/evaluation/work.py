"""The work on one batch: from its rows to a summary of the statistics that are wanted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints
from offpolicy.hashing import stable_hash
from offpolicy.keys import KeyIndex
from offpolicy.logs import Batch
from offpolicy.policy.probabilities import Probabilities
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.episodes import Episodes
from offpolicy.sums.rows import Metric, Predictor, Rows
from offpolicy.sums.statistic import Statistic, Summary, buckets_for, segment_codes

# Comparisons need every policy's weight for every episode at once.
_MOST_WEIGHTS = 1 << 22


@dataclass(frozen=True)
class Kept:
    """All that statistics with a fit need of a batch, as plain data in the fewest bytes."""

    episodes: Episodes
    segments: pl.DataFrame
    numbers: dict[str, Floats]
    pairs: list[Ints]
    log_weights: dict[str, Floats]


@dataclass(frozen=True)
class Work:
    """A pass over the log. It travels to workers.

    Attributes:
        numbers: The names of the columns that metrics and predictors read.
        statistics: What is added up.
    """

    weighting: Weighting
    gamma: float
    cap: float | None
    numbers: Sequence[str]
    statistics: Sequence[Statistic[Any]] = ()
    predictors: Mapping[tuple[str, Metric], Predictor] = field(default_factory=dict)

    @property
    def facts(self) -> object:
        """All that a batch's rows depend on besides the batch, as plain data."""
        return self.weighting.facts, self.gamma, self.cap, self.numbers

    def summary(self, batch: Batch) -> Summary:
        return reduce(Summary.merge, map(self._summary, map(self._rows, self._parts(batch))))

    def kept(self, batch: Batch, policies: Sequence[str]) -> list[Kept]:
        return [
            Kept(
                rows.episodes,
                rows.segments,
                dict(rows.numbers),
                [codes.astype(np.min_scalar_type(codes.max())) for codes in rows.pairs],
                {n: rows.weights(n).uncapped for n in policies if n in self.weighting.targets},
            )
            for rows in map(self._rows, self._parts(batch))
        ]

    def summary_of_kept(self, parts: list[Kept]) -> Summary:
        def summary(kept: Kept) -> Summary:
            pairs = [codes.astype(np.int64) for codes in kept.pairs]
            rows = Rows(kept.episodes, kept.segments, kept.numbers, pairs, self.cap, None)
            return self._summary(replace(rows, log_weights=kept.log_weights))

        return reduce(Summary.merge, map(summary, parts))

    def _summary(self, rows: Rows) -> Summary:
        rows.predictors = self.predictors
        return Summary.of(rows, self.statistics, len(self.weighting.targets))

    def _parts(self, batch: Batch) -> Iterator[Batch]:
        size = _MOST_WEIGHTS // (1 + len(self.weighting.targets))
        if len(batch.starts) > size:
            # Broken rules are to be counted over the whole batch.
            Probabilities(batch, self.weighting)
        return (batch.part(first, first + size) for first in range(0, len(batch.starts), size))

    def _rows(self, batch: Batch) -> Rows:
        probabilities = Probabilities(batch, self.weighting)
        by = batch.firsts(batch.keys("by")) if batch.has("by") else pl.DataFrame()
        segments = KeyIndex.of(by).keys
        unit = batch.hashes if batch.has("episode") else None
        if batch.has("cluster"):
            unit = stable_hash(batch.firsts(batch.keys("cluster")))
        weighted = batch.has("sample_weight")
        episodes = Episodes(
            starts=batch.starts,
            size=len(batch),
            gamma=self.gamma,
            buckets=buckets_for(segments.height, batch.longest, len(self.weighting.targets)),
            segment=segment_codes(by, segments, len(batch.starts)),
            segments=max(1, segments.height),
            unit=unit,
            clustered=batch.has("cluster"),
            sample_weight=batch.first(batch.numbers("sample_weight")) if weighted else None,
        )
        numbers = {name: batch.numbers(name) for name in self.numbers}
        pairs = [batch.once(index.codes_of).pairs for index in self.weighting.indexes]
        return Rows(episodes, segments, numbers, pairs, self.cap, probabilities)
