"""The result of `evaluate`."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from offpolicy.errors import counted
from offpolicy.files.tables import FilePath
from offpolicy.policy.kinds import LOGGED
from offpolicy.report.evaluation_tables import EvaluationTables
from offpolicy.report.wording import (
    amount,
    decision_sentence,
    segments_sentence,
    value_sentence,
    verdicts_sentence,
)


@dataclass(frozen=True, repr=False)
class Evaluation(EvaluationTables):
    """What each policy would have earned, and how far that can be trusted.

    Attributes:
        estimates: Each policy's value by each estimator, with its interval and verdict.
        comparisons: Each policy against the logger and against each other policy.
        diagnostics: The size of the log, and each policy's weights in figures.
        ess_by_step: The effective sample size at each step.
        heaviest_episodes: The episodes that carry the most of each policy's weight.
        unsupported_states: Where a policy takes actions that the log cannot speak for.
        by: The names of the segment columns in these tables.
        notes: The assumptions and doubts that apply to the whole result.
        horizon: The number of first steps that the returns are of, if it was stated.
        planned: If the intervals are sequential, the episodes at which they are tightest.
    """

    def report(self, path: FilePath, **options: Any) -> None:
        """Write it as one HTML page, with the options of `offpolicy.render_report`."""
        from offpolicy.report.page import write_report

        write_report(self, path, **options)

    def answers(self) -> list[str]:
        """A paragraph for each policy, its decision first, and then one for the logger."""
        lifts = self.comparisons.filter(baseline=LOGGED)
        if self.by:
            return self._answers_by_segment(lifts)
        values = {
            r["policy"]: value_sentence(r, self.confidence) for r in self.headlines.to_dicts()
        }
        decisions = [f"{decision_sentence(r)} {values[r['policy']]}" for r in lifts.to_dicts()]
        return [*decisions, values[LOGGED]]

    def _answers_by_segment(self, lifts: pl.DataFrame) -> list[str]:
        headlines = self.headlines.partition_by("policy", as_dict=True)
        if lifts.is_empty():
            rows = headlines[LOGGED,].to_dicts()
            values = sorted(row["value"] for row in rows)
            earned = f"earned from {amount(values[0])} to {amount(values[-1])} per episode"
            over = f"Over {counted(len(rows), 'segment')}"
            return [f"{over}, the logged policy {earned}. {verdicts_sentence(rows)}"]
        return [
            f"{segments_sentence(rows.to_dicts(), self.by)} "
            + verdicts_sentence(headlines[name].to_dicts())
            for name, rows in lifts.partition_by("policy", as_dict=True).items()
        ]

    def summary(self) -> str:
        basis = (
            f"From {counted(self.episodes, 'episode')} and {counted(self.steps, 'step')}, "
            f"with gamma = {self.gamma:g}."
        )
        if self.horizon:
            basis += f" Returns are those of the first {counted(self.horizon, 'step')}."
        if self.planned:
            basis += (
                " The intervals are sequential: they hold however often the log is looked at, "
                f"and are planned for {counted(self.planned, 'episode')}."
            )
        return "\n\n".join([*self.answers(), " ".join([basis, *self.notes])])

    def shown(self) -> dict[str, pl.DataFrame]:
        estimates = (self.headlines if self.by else self.estimates).drop("reason")
        tables = {
            "estimates": estimates,
            "comparisons": self.comparisons.drop("std_error", "relative_lower", "relative_upper"),
            "diagnostics": self.diagnostics.drop("truncated_share"),
        }
        return {name: table for name, table in tables.items() if table.height}
