"""The user's own predictions, which are columns of the log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.arrays import Flags, Floats
from offpolicy.inference import calibration
from offpolicy.inference.estimate import ratio_estimates
from offpolicy.learners.base import Learner
from offpolicy.logs import Column
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.common import observed_range
from offpolicy.sums.ratios import Term
from offpolicy.sums.rows import Predictor, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, statistic


@statistic
def prediction_means(rows: Rows, policy: str, q_hat: str, v_hat: str) -> UnitSums:
    """Σ ρQ̂ / Σ ρ and the mean of V̂, over all rows. They agree if V̂ is the policy's mean of Q̂."""
    episodes, ratios = rows.episodes, np.exp(np.minimum(rows.log_ratios(policy), 50.0))
    sides = (ratios * rows.numbers[q_hat], ratios), (rows.numbers[v_hat], np.ones(len(ratios)))
    totals = ([episodes.counted(episodes.total(by_row)) for by_row in side] for side in sides)
    nothing = np.zeros(episodes.segments)
    return episodes.ratios([Term(a, b, nothing, nothing) for a, b in totals])


@dataclass(frozen=True)
class GivenPredictions(Learner):
    """Nothing is left to fit, so this is its own predictor."""

    q_hat: Column
    v_hat: Column
    size = 0

    @property
    def columns(self) -> Sequence[Column]:
        return self.q_hat, self.v_hat

    def statistics(self, case: Case) -> list[Statistic[Any]]:
        return [prediction_means(case.policy, self.q_hat.name, self.v_hat.name)]

    def fit(self, sums: Sums, case: Case) -> Callable[[str], Predictor]:
        return lambda _: self

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        return rows.numbers[self.q_hat.name], rows.numbers[self.v_hat.name]

    def start_values(self, rows: Rows) -> Floats:
        return rows.episodes.first(rows.numbers[self.v_hat.name])

    def contradicted(self, sums: Sums, case: Case) -> Flags:
        """Where V̂ is plainly not the policy's mean of Q̂."""
        (wanted,) = self.statistics(case)
        ratios, (weighted, mean) = sums[wanted].ratios, ratio_estimates(sums, wanted, True)
        gap, (lowest, highest) = weighted.minus(mean), observed_range(sums, case.metric)
        # Heavy ratios that the log lacks, and rounding, could each explain a part of the gap.
        lacking = np.abs(1 - ratios.total[:, 0] / ratios.total[:, 1])
        lacking += calibration.ROUNDED_PREDICTIONS
        explained = calibration.Z_MISMATCH * gap.std_error + lacking * (highest - lowest)
        enough = ratios.share_products[:, 0, 0] < 1 / calibration.LEAST_ESS
        contradicted: Flags = enough & (np.abs(gap.value) > explained)
        return contradicted
