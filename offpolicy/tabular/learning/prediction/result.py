"""What `values` returns."""

from dataclasses import dataclass

import polars as pl

from offpolicy.errors import counted
from offpolicy.report.plotted import Plotted
from offpolicy.tabular.learning.wording import FEW, basis, little_data

_NOUNS = {"state": "state", "action": "state–action pair"}


@dataclass(frozen=True, repr=False)
class Values(Plotted):
    """The value of each state, or of each state and action.

    Attributes:
        values: The state (and action), `value` and `visits`. Monte Carlo adds 95% bounds, `lower`
            and `upper`. `unsupported` is the chance of meeting an action that the log lacks.
        curve: The learning curve of an online method, if one was asked for.
        of: 'state' or 'action'.
        off_policy: Whether the values are another policy's, and not the logger's.
        truncated: The number of episodes that were cut off.
        dropped_returns: The steps that Monte Carlo left out, as their returns were incomplete.
        notes: Warnings about the table, in sentences.
    """

    values: pl.DataFrame
    curve: pl.DataFrame | None
    method: str
    of: str
    gamma: float
    off_policy: bool
    episodes: int
    steps: int
    truncated: int
    dropped_returns: int
    notes: tuple[str, ...]

    def summary(self) -> str:
        whose = "the given policy" if self.off_policy else "the logged policy"
        answer = (
            f"Values of {counted(self.values.height, _NOUNS[self.of])} under {whose}, "
            f"{basis(self.method, self.episodes, self.steps, self.gamma)}."
        )
        return "\n".join([answer, *self.notes])

    def shown(self) -> dict[str, pl.DataFrame]:
        return {"values": self.values} | ({} if self.curve is None else {"curve": self.curve})


def value_doubts(table: pl.DataFrame, of: str) -> list[str]:
    """The rows of a table of values that should not be taken at their word."""
    noun, notes = _NOUNS[of], []
    if unknown := table["value"].null_count():
        notes.append(f"No value for {counted(unknown, noun)}: nothing in the log bears it out.")
    size = "ess" if "ess" in table.columns else "visits"
    few = table.filter(pl.col(size) < FEW, pl.col("value").is_not_null()).height
    notes += little_data(few, noun, FEW, weighted=size == "ess")
    if "unsupported" in table.columns and (blind := int((table["unsupported"] > 0).sum())):
        notes.append(
            f"For {counted(blind, noun)} the policy can meet an action or a state that the log "
            "never shows, now or later. `unsupported` is the chance of that, and the values leave "
            "it out."
        )
    return notes
