"""The tables and figures of an evaluation: all that its page is made from."""

from dataclasses import dataclass, field

import polars as pl

from offpolicy.report.plotted import Plotted


@dataclass(frozen=True, repr=False)
class EvaluationTables(Plotted):
    """The base of `Evaluation`, which describes these fields."""

    estimates: pl.DataFrame
    comparisons: pl.DataFrame
    diagnostics: pl.DataFrame
    ess_by_step: pl.DataFrame
    heaviest_episodes: pl.DataFrame
    unsupported_states: pl.DataFrame
    gamma: float
    confidence: float
    episodes: int
    steps: int
    truncated_share: float
    by: tuple[str, ...]
    notes: tuple[str, ...]
    horizon: int | None = field(default=None, kw_only=True)
    planned: int | None = field(default=None, kw_only=True)

    @property
    def headlines(self) -> pl.DataFrame:
        """The one estimate to read for each policy and segment."""
        return self.estimates.filter("headline")
