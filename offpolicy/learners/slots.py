"""Predictions of single slots, in the form of the Q̂ and V̂ that the estimators take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.learners.base import Learner
from offpolicy.logs import Batch
from offpolicy.logs.rules.findings import BrokenRulesError, Rule, violations
from offpolicy.sums.common import final_ratios
from offpolicy.sums.rows import Metric, Predictor, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums

_SEVERAL_REWARDS = Rule(
    "several_page_rewards",
    "is other than 0 in several slots of one page",
    "slate='additive' takes one reward for the page, which a repeated value would multiply. Put it "
    "in one row, and 0 in the others. Rewards of single slots suit 'independent' or 'cascade'.",
)


@dataclass(frozen=True, eq=False)
class BySlot:
    """V̂ₜ = Σ γᵘ⁻ᵗ v̂ᵤ over the slots from t on, so that a slot's error is its own r − q̂.

    With one reward G for the page, its error is G − q̂, and V̂₀ lacks (L − 1) · G.
    """

    own: Predictor
    page: Metric | None

    @property
    def size(self) -> int:
        return self.own.size

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        episodes, (q_hat, v_hat) = rows.episodes, self.own.predict(rows)
        if self.page:
            elsewhere = episodes.each_row(rows.returns(self.page)) - rows.rewards(self.page)
            q_hat, v_hat = q_hat - elsewhere, v_hat - elsewhere
        to_go = episodes.running_sum(v_hat, episodes.gamma, reverse=True)
        return q_hat - v_hat + to_go, to_go

    def start_values(self, rows: Rows) -> None:
        return None


class MeanReturn(Learner):
    """The model of a page's reward where there are no features: the logged mean."""

    known_before = ""

    def statistics(self, case: Case) -> list[Statistic[Any]]:
        return []

    def fit(self, sums: Sums, case: Case) -> Callable[[str], Predictor]:
        ratios = final_ratios(sums, case)
        mean = float(np.average(ratios.values()[:, 0], weights=ratios.total[:, 0]))
        return lambda _: _Constant(mean)


@dataclass(frozen=True)
class _Constant:
    value: float
    size = 0

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        return (values := np.full(len(rows.episodes), self.value)), values

    def start_values(self, rows: Rows) -> None:
        return None


def page_rewards(batch: Batch, name: str) -> Floats:
    """Each page's one reward, in its last row, where every slot's weight bears on it."""
    given, rewards = batch.numbers(name), np.zeros(len(batch))
    broken = batch.each_row(batch.total((given != 0).astype(np.float64)) > 1)
    if found := violations(batch, _SEVERAL_REWARDS, name, broken & (given != 0)):
        raise BrokenRulesError(found)
    rewards[batch.ends] = batch.total(given)
    return rewards
