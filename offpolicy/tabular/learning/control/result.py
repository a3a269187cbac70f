"""What `learn` returns."""

from dataclasses import dataclass

import polars as pl

from offpolicy.errors import counted
from offpolicy.result import Result


@dataclass(frozen=True, repr=False)
class Learned(Result):
    """A learned policy, and what it rests on.

    Attributes:
        policy: A policy table. Learned from a log, its column `trained_on` records that log. None
            if the method 'safe' could show no improvement.
        comparisons: For 'safe', the candidate against the logger on the held-out episodes.
        action_values: Q as the method left it, with the visits of each state and action.
        curve: With a simulator, the mean return and length of the episodes as learning went on.
        passes: The passes over a log, for the methods that make several.
        thin_states: The states whose best action rests on fewer than `min_visits` visits.
        seed: The seed of a simulator, or of the split that 'safe' makes.
        notes: What else the user should know, in sentences.
    """

    policy: pl.DataFrame | None
    comparisons: pl.DataFrame | None
    action_values: pl.DataFrame
    curve: pl.DataFrame | None
    method: str
    gamma: float
    episodes: int
    steps: int
    truncated: int
    passes: int | None
    states: int
    thin_states: int
    min_visits: int
    seed: int | None
    notes: tuple[str, ...]

    def summary(self) -> str:
        basis = (
            f"by {self.method} from {counted(self.episodes, 'episode')} and "
            f"{counted(self.steps, 'step')} (γ = {self.gamma:g})"
        )
        what = "a candidate" if self.policy is None else "a policy"
        lines = [
            f"Learned {what} for {counted(self.states, 'state')} {basis}.",
            f"Little data in {counted(self.thin_states, 'state')}: the best action has fewer than "
            f"{self.min_visits:,} effective visits there.",
        ]
        if self.truncated:
            lines.append(f"Bootstrapped past {counted(self.truncated, 'truncated episode')}.")
        return "\n".join([*lines, *self.notes])

    def shown(self) -> dict[str, pl.DataFrame]:
        tables = {} if self.comparisons is None else {"comparisons": self.comparisons}
        if self.policy is not None:
            tables["policy"] = self.policy.drop("trained_on", strict=False)
        return tables
