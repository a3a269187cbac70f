"""What `learn` returns."""

from dataclasses import dataclass

import polars as pl

from offpolicy.arrays import run_starts
from offpolicy.errors import counted
from offpolicy.policy.columns import TRAINED_ON
from offpolicy.policy.learned import FeaturePolicy
from offpolicy.report.plotted import Plotted
from offpolicy.tabular.experience.reading import Tally
from offpolicy.tabular.learning.control.action_values import ActionValues
from offpolicy.tabular.learning.control.settings import Settings
from offpolicy.tabular.learning.wording import basis, bootstrapping, little_data


@dataclass(frozen=True, repr=False)
class Learned(Plotted):
    """A learned policy, and what it rests on.

    Attributes:
        policy: A policy table. Learned from a log, its column `trained_on` records that log. From
            features, a `FeaturePolicy`. None if the method 'safe' could show no improvement.
        comparisons: For 'safe', the candidate against the logger on the held-out episodes.
        action_values: Q as the method left it, with the visits of each state and action.
        curve: With a simulator, the mean return and length of the episodes as learning went on.
        passes: The passes over a log, for the methods that make several.
        thin_states: The states whose best action rests on fewer than `min_visits` visits.
        seed: The seed of a simulator, or of the split that 'safe' makes.
        notes: What else the user should know, in sentences.
    """

    policy: pl.DataFrame | FeaturePolicy | None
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
        what = "a candidate" if self.policy is None else "a policy"
        answer = (
            f"Learned {what} for {counted(self.states, 'state')} "
            f"{basis(self.method, self.episodes, self.steps, self.gamma)}."
        )
        return "\n".join([answer, *self.notes])

    def shown(self) -> dict[str, pl.DataFrame]:
        tables = {} if self.comparisons is None else {"comparisons": self.comparisons}
        if isinstance(self.policy, pl.DataFrame):
            tables["policy"] = self.policy.drop(TRAINED_ON, strict=False)
        return tables


def learned_from(
    policy: pl.DataFrame | None,
    estimate: ActionValues,
    tally: Tally,
    settings: Settings,
    passes: int | None,
    notes: list[str],
) -> Learned:
    """The result of a method, with the doubts that all share before its own `notes`."""
    few = settings.min_visits
    thin = estimate.thin_states(few)
    doubts = little_data(
        thin, "state", few, weighted=estimate.ess is not None, of="the best action"
    )
    return Learned(
        policy=policy,
        comparisons=None,
        action_values=estimate.table(),
        curve=None,
        method=settings.method,
        gamma=settings.discount,
        episodes=tally.episodes,
        steps=tally.steps,
        truncated=tally.truncated,
        passes=passes,
        states=len(run_starts(estimate.state)),
        thin_states=thin,
        min_visits=few,
        seed=None,
        notes=(*doubts, *bootstrapping(tally, settings.discount), *notes),
    )
