"""What `values` returns."""

from dataclasses import dataclass

import polars as pl

from offpolicy.errors import counted
from offpolicy.result import Result

FEW = 30
"""Fewer effective visits than this are little data."""


@dataclass(frozen=True, repr=False)
class Values(Result):
    """The value of each state, or of each state and action.

    Attributes:
        values: The keys, `value` and `visits`, and what else the method can tell about each row.
        curve: The learning curve of an online method, if one was asked for.
        of: 'state' or 'action'.
        off_policy: Whether the values are a target's, and not the logger's.
        truncated: The number of episodes that were cut off.
        dropped_returns: The steps that Monte Carlo left out, as their returns were incomplete.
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

    def summary(self) -> str:
        noun = "state" if self.of == "state" else "state–action pair"
        whose = "the given policy" if self.off_policy else "the logging policy"
        lines = [
            f"Values of {counted(self.values.height, noun)} under {whose}, by {self.method}, from "
            f"{counted(self.episodes, 'episode')} and {counted(self.steps, 'step')} "
            f"(γ = {self.gamma:g})."
        ]
        return "\n".join(lines + self._doubts(noun))

    def shown(self) -> dict[str, pl.DataFrame]:
        return {"values": self.values} | ({} if self.curve is None else {"curve": self.curve})

    def _doubts(self, noun: str) -> list[str]:
        table, doubts = self.values, []
        if self.dropped_returns:
            doubts.append(
                f"Left out {counted(self.dropped_returns, 'incomplete return')} of "
                f"{counted(self.truncated, 'truncated episode')}, which favours short episodes."
            )
        elif self.truncated and "mc" not in self.method:
            doubts.append(f"Bootstrapped past {counted(self.truncated, 'truncated episode')}.")
            if self.truncated == self.episodes and self.gamma == 1:
                doubts.append(
                    "No episode ends, so the values may be unbounded: give a lower gamma."
                )
        if unknown := table["value"].null_count():
            doubts.append(f"No value for {counted(unknown, noun)}: no visit carries any weight.")
        size = "ess" if "ess" in table.columns else "visits"
        if few := table.filter(pl.col(size) < FEW, pl.col("value").is_not_null()).height:
            visits = "effective visits" if size == "ess" else "visits"
            doubts.append(f"Fewer than {FEW} {visits} for {counted(few, noun)}.")
        if "unsupported" in table.columns and (blind := int((table["unsupported"] > 0).sum())):
            doubts.append(
                f"In {counted(blind, noun)} the policy takes actions that the log never shows "
                "there. The values are those of the policy without these actions."
            )
        return doubts
