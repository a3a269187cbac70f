"""The user's own predictions, which are columns of the log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.arrays import Flags, Floats
from offpolicy.inference import calibration
from offpolicy.inference.estimate import Estimate, ratio_estimates, z_limit
from offpolicy.learners.base import Learner
from offpolicy.logs import Column
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.common import observed_range, return_powers, sample_size
from offpolicy.sums.ratios import Term
from offpolicy.sums.rows import Metric, Predictor, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, statistic
from offpolicy.sums.totals import Total


@statistic
def prediction_means(rows: Rows, policy: str, q_hat: str, v_hat: str) -> UnitSums:
    """Over all rows, the means of Q̂ and V̂² weighted by ρ, each followed by that of V̂ or V̂².

    If V̂ is the policy's mean of Q̂, the first two agree. V̂ was known before the action, so the
    weights ρ change neither its mean, which comes last, nor that of its square.
    """
    episodes, ratios = rows.episodes, rows.ratios(policy)
    q, v, ones = rows.numbers[q_hat], rows.numbers[v_hat], np.ones(len(ratios))
    sides = [
        (ratios * q, ratios),
        (v, ones),
        (ratios * v * v, ratios),
        (v * v, ones),
        (ratios * v, ratios),
    ]
    totals = ([episodes.counted(episodes.total(by_row)) for by_row in side] for side in sides)
    nothing = np.zeros(episodes.segments)
    return episodes.ratios([Term(a, b, nothing, nothing) for a, b in totals])


@statistic
def squared_errors(rows: Rows, metric: Metric, q_hat: str, v_hat: str) -> Total:
    """The sum of (γᵗdₜ)² over all rows."""
    episodes = rows.episodes
    q, v = (rows.timed(rows.numbers[name]) for name in (q_hat, v_hat))
    errors = episodes.errors(rows.rewards(metric), q, v)
    return episodes.by_segment(episodes.counted(episodes.total(episodes.discounted(errors) ** 2)))


@dataclass(frozen=True)
class GivenPredictions(Learner):
    """Nothing is left to fit, so this is its own predictor."""

    q_hat: Column
    v_hat: Column
    size = 0
    is_cross_fitted = False

    @property
    def columns(self) -> Sequence[Column]:
        return self.q_hat, self.v_hat

    def statistics(self, case: Case) -> list[Statistic[Any]]:
        names = self.q_hat.name, self.v_hat.name
        return [prediction_means(case.policy, *names), squared_errors(case.metric, *names)]

    def fit(self, sums: Sums, case: Case) -> Callable[[str], Predictor]:
        return lambda _: self

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        return rows.numbers[self.q_hat.name], rows.numbers[self.v_hat.name]

    def start_values(self, rows: Rows) -> Floats:
        return rows.episodes.first(rows.numbers[self.v_hat.name])

    def contradicted(self, sums: Sums, case: Case) -> Flags:
        """Where V̂ is plainly not the policy's mean of Q̂."""
        wanted = self.statistics(case)[0]
        ratios, (weighted, mean, *_) = sums[wanted].ratios, ratio_estimates(sums, wanted, True)
        gap, (lowest, highest) = weighted.minus(mean), observed_range(sums, case.metric)
        # Heavy ratios that the log lacks, and rounding, could each explain a part of the gap.
        lacking = np.abs(1 - ratios.total[:, 0] / ratios.total[:, 1])
        lacking += calibration.ROUNDED_PREDICTIONS
        explained = calibration.Z_MISMATCH * gap.std_error + lacking * (highest - lowest)
        enough = ratios.share_products[:, 0, 0] < 1 / calibration.LEAST_ESS
        contradicted: Flags = enough & (np.abs(gap.value) > explained)
        return contradicted

    def is_suspect(self, sums: Sums, case: Case) -> bool:
        """Whether they leave too little error, or break an identity of `prediction_means`."""
        n = sample_size(sums, case).sum()
        errors = sums[self.statistics(case)[1]].values.sum() / n
        _, mean, _, square = (each.values.sum() / n for each in sums[return_powers(case.metric)])
        lowest, highest = observed_range(sums, case.metric)
        variance, most = square - mean**2, (highest.max() - mean) * (mean - lowest.min())
        # Only returns of two values have the most variance that their range allows.
        least = calibration.LEAST_ERROR[int(variance > (1 - 1e-6) * most)]
        q, v, weighted_square, square_v, weighted_v = ratio_estimates(
            sums, self.statistics(case)[0], True
        )
        spreads = _variance(weighted_square, weighted_v).minus(_variance(square_v, v))
        rounding = calibration.ROUNDED_PREDICTIONS * np.sqrt(max(variance, 0))
        gaps = (
            (q.minus(v), rounding),
            (weighted_v.minus(v), rounding),
            (spreads, 1e-6 * square_v.value),
        )
        z = z_limit(len(sums))
        is_broken = any(
            (np.abs(gap.value) > z * gap.std_error + slack).any() for gap, slack in gaps
        )
        return bool(errors < least * variance or is_broken)


def _variance(square: Estimate, mean: Estimate) -> Estimate:
    influence = square.influence - 2 * mean.value[:, None] * mean.influence
    return Estimate(square.value - mean.value**2, influence)
