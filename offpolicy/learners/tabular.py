"""Q̂ as a table over the state-action pairs of policy tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offpolicy.learners.base import Learner
from offpolicy.learners.fitted_q import LoggedModel
from offpolicy.learners.reward_means import RewardMeans, reward_totals
from offpolicy.learners.transitions import halvings_for, transitions
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.rows import Predictor
from offpolicy.sums.statistic import Case, Statistic, Sums

MOST_STATES, MOST_PAIRS = 1 << 16, 1 << 18


@dataclass(frozen=True, eq=False)
class TabularQ(Learner):
    """Serves the tables whose index has this place.

    On one step it fits only if that `is_asked_for`, or if the state predicts the reward.
    """

    weighting: Weighting
    place: int
    is_asked_for: bool

    def statistics(self, case: Case) -> list[Statistic[Any]]:
        return [self._totals(case), *[self._transitions(case)] * (not case.one_step)]

    def fit(self, sums: Sums, case: Case) -> Callable[[str], Predictor] | None:
        state_of, tables = self.weighting.indexes[self.place].state_of, self.weighting.tables
        model: LoggedModel | RewardMeans
        if not case.one_step:
            model = LoggedModel(sums[self._transitions(case)], state_of, sums.horizon, case.gamma)
        else:
            model = RewardMeans(sums[self._totals(case)], state_of, case.metric)
            if not (self.is_asked_for or model.state_predicts()):
                return None
        return lambda policy: model.under(tables[policy].probabilities, self.place)

    def markov_sample(self, case: Case) -> float:
        return 1.0 if case.one_step else 0.5 ** self._halvings(case)

    def _totals(self, case: Case) -> Statistic[Any]:
        return reward_totals(self.place, len(self.weighting.indexes[self.place]), case.metric)

    def _halvings(self, case: Case) -> int:
        return halvings_for(case.steps, len(self.weighting.indexes[self.place]))

    def _transitions(self, case: Case) -> Statistic[Any]:
        return transitions(self.place, case.metric, self._halvings(case))
