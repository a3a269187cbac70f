"""The result of `evaluate`."""

import math
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import polars as pl

from offpolicy.errors import OptionError, counted
from offpolicy.evaluation.results.power import Precision
from offpolicy.files.tables import FilePath
from offpolicy.report import story
from offpolicy.report.evaluation_tables import EvaluationTables
from offpolicy.report.wording import Terms


@dataclass(frozen=True, repr=False)
class Evaluation(EvaluationTables):
    """What each policy would have earned, and how far that can be trusted.

    Attributes:
        estimates: Each policy's value by each estimator, with its interval and verdict.
        comparisons: Each policy against the baseline and against each other policy. `no_worse`
            says whether any harm is shown to lie within the metric's margin.
        decisions: For each policy, better, worse or undecided over all metrics. `held_by` names
            the first metric that keeps it from being better.
        metrics: What each metric is. The first is to be improved; the others are guardrails.
        ranking: For more than five candidates, their order, and each lift corrected for luck.
        overall: With `by`, the evaluation of the whole log.
        heterogeneity: With `by`, whether each lift differs between the segments.
        sensitivity: With estimated propensities, the least hidden confounding that overturns
            each decision, as a factor on the odds of an action.
        models: With features, how well each model predicts.
        overlap: With features, how much of each policy lies on actions that the logger seldom
            takes.
        diagnostics: The size of the log, and statistics of each policy's importance weights.
        ess_by_step: The effective sample size at each step.
        heaviest_episodes: The episodes that carry the most of each policy's weight.
        unsupported_states: The states in which a policy takes actions that the log lacks.
        unit: What an episode is called: episode, row or list.
        by: The names of the segment columns in these tables.
        notes: The assumptions and doubts that apply to the whole result.
        horizon: The number of steps that a return covers, if it was given.
        planned: If the intervals are sequential, the number of episodes that they are planned for.
        assume, objective, gamma_per: As they were given.
    """

    precision: dict[str, Precision] = field(kw_only=True)
    assume: str | None = field(default=None, kw_only=True)
    objective: str = field(default="return", kw_only=True)
    gamma_per: str | None = field(default=None, kw_only=True)

    @property
    def terms(self) -> Terms:
        return replace(super().terms, unit="step") if self.objective == "average" else super().terms

    def plan(self, lift: float, power: float = 0.8) -> pl.DataFrame:
        """Calculate how many episodes it takes to detect a gain over the baseline.

        Args:
            lift: The size of the true gain in the first metric, in its own units.
            power: The chance of detecting it.

        Returns:
            For each policy, the `episodes` that are needed from the same logger, and how many
            `more` that is than the log has. Null if this log gives no interval, or no noise.
        """
        are_numbers = isinstance(lift, Real) and isinstance(power, Real)
        if not (are_numbers and 0 < abs(lift) < math.inf and 0 < power < 1):
            raise OptionError(
                f"Give a lift other than 0 and a power in (0, 1), not {lift!r} and {power!r}."
            )
        whole = self.overall or self
        rows = [(name, own.episodes_for(abs(lift), power)) for name, own in whole.precision.items()]
        table = pl.DataFrame(rows, {"policy": pl.String, "episodes": pl.Int64}, orient="row")
        return table.with_columns(more=(pl.col("episodes") - whole.episodes).clip(0))

    def report(self, path: FilePath, **options: Any) -> None:
        """Write it as one HTML page, with the options of `offpolicy.render_report`."""
        from offpolicy.report.page import write_report

        write_report(self, path, **options)

    def answers(self) -> list[str]:
        """A paragraph for each policy, its decision first, and then one for the baseline."""
        return story.answers(self)

    def summary(self) -> str:
        basis = f"From {counted(self.episodes, self.unit)}"
        steps = counted(self.steps, "slot" if self.unit == "list" else "step")
        basis += "." if self.unit == "row" else f" and {steps}{self._discounting}."
        if self.horizon:
            basis += f" Returns are those of the first {counted(self.horizon, 'step')}."
        if self.planned:
            basis += (
                " The intervals are sequential: they hold however often the log is looked at, "
                f"and are planned for {counted(self.planned, self.terms.unit)}."
            )
        return "\n\n".join([*self.answers(), " ".join([basis, *self.notes])])

    @property
    def _discounting(self) -> str:
        if self.objective == "average":
            return "; values are long-run rewards per step"
        return f", with gamma = {self.gamma:g}" + (
            f" per {self.gamma_per}" if self.gamma_per else ""
        )

    def shown(self) -> dict[str, pl.DataFrame]:
        is_long = self.by or self.metrics.height > 1
        unsaid = ["metric", "no_worse"] * (self.metrics.height == 1)
        hidden = "std_error", "relative_lower", "relative_upper", "reason", *unsaid
        tables = {
            "estimates": (self.headlines if is_long else self.estimates).drop(
                "reason", *unsaid[:1]
            ),
            "comparisons": self.lifts if is_long else self.comparisons,
            "diagnostics": self.diagnostics.drop("truncated_share"),
        }
        tables["comparisons"] = tables["comparisons"].drop(hidden, strict=False)
        if (ranking := (self.overall or self).ranking) is not None:
            tables = {"ranking": ranking.select("rank", pl.exclude("rank", "baseline", *unsaid))}
        return {name: table for name, table in tables.items() if table.height}
