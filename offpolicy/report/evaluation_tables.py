"""The tables and figures of an evaluation: all that its page is made from."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import polars as pl

from offpolicy.errors import require_choice
from offpolicy.report.plotted import Plotted
from offpolicy.report.wording import Terms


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
    _: KW_ONLY
    baseline: str
    unit: str
    names_metrics: bool
    metrics: pl.DataFrame
    decisions: pl.DataFrame
    ranking: pl.DataFrame | None
    heterogeneity: pl.DataFrame | None
    sensitivity: pl.DataFrame | None
    models: pl.DataFrame | None
    overlap: pl.DataFrame | None
    overall: Self | None = None

    @property
    def headlines(self) -> pl.DataFrame:
        """The one estimate to read for each policy, segment and metric."""
        return self.estimates.filter("headline")

    @property
    def lifts(self) -> pl.DataFrame:
        """The comparisons with the baseline."""
        return self.comparisons.filter(baseline=self.baseline)

    @property
    def terms(self) -> Terms:
        """The name, unit and direction of the first metric, as sentences and labels use them."""
        row = self.metrics.row(0, named=True)
        return Terms(**row, unit=self.unit, baseline=self.baseline, is_named=self.names_metrics)

    def of_metric(self, name: str) -> Self:
        """The same result with only this metric's rows, for instance to plot them."""
        require_choice("metric", name, self.metrics["metric"].to_list())
        names = "estimates", "comparisons", "metrics", "heterogeneity", "sensitivity"
        tables: dict[str, Any] = {
            n: t.filter(metric=name) for n in names if (t := getattr(self, n)) is not None
        }
        return replace(self, **tables, overall=self.overall and self.overall.of_metric(name))

    def by_metric(self) -> list[Self]:
        """`of_metric` for each, the leading one first."""
        return (
            [self]
            if self.metrics.height == 1
            else list(map(self.of_metric, self.metrics["metric"]))
        )

    def tables(self) -> dict[str, pl.DataFrame]:
        whole = self.overall.tables() if self.overall else {}
        names = whole.keys() & {"estimates", "comparisons", "decisions", "ranking"}
        return super().tables() | {f"overall_{name}": whole[name] for name in sorted(names)}
