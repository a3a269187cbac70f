"""How many episodes it takes to detect a lift, from how this log's interval would narrow."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from offpolicy.arrays import divide
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.comparisons import Lift
from offpolicy.inference import calibration
from offpolicy.inference.sequential import error_rate_of_one_look
from offpolicy.policy.kinds import LOGGED
from offpolicy.sums.common import episode_counts, is_binary

_GROWTH = 2.0 ** (np.arange(-20 * 64, 40 * 64) / 64)


@dataclass(frozen=True)
class Precision:
    """The reach of a lift's interval toward a loss, in three parts.

    On k times the episodes, `std_error` shrinks as 1/√k, the allowance for one more extreme
    episode as 1/k, and that for `missed` mass or bias not at all.

    Attributes:
        alpha: The comparison's share of the error rate.
        planned: The size that sequential looks are planned for, in episodes.
        rates: If the metric is a rate, whose variance a lift changes: the baseline's and the
            policy's, the sign of a gain, and the share of the variance that follows the policy's.
    """

    episodes: float
    ess: float
    std_error: float
    allowance: float
    missed: float
    alpha: float
    planned: float | None
    rates: tuple[float, float, int, float] | None

    @classmethod
    def of(cls, lift: Lift, comparisons: int) -> Self:
        options, side = lift.new.plan.options, int(lift.new.case.metric.lower_is_better)
        episodes, reach = (
            episode_counts(lift.new.sums).sum(),
            abs(lift.difference - (lift.lower, lift.upper)[side])[0],
        )
        ess = min(policy.ess[0] for policy in (lift.new, lift.old))
        error, missed = lift.std_error[0], lift.missed[side][0]
        missed *= any(map(_misses_for_good, (lift.new, lift.old)))
        if np.any(lift.by_model) or options.bandwidth is not None:
            # What widens a model's or a kernel's interval is the error of its other forms.
            error = (reach - missed) / lift.quantile
        allowance = np.maximum(reach - missed - lift.quantile * error, 0)
        alpha = (1 - options.confidence) / comparisons
        sums, metric, rates = lift.new.sums, lift.new.case.metric, None
        if metric.is_mean and is_binary(sums, metric):
            own = 1.0 if lift.old.name == LOGGED else 0.5
            rates = lift.level[0], lift.level[0] + lift.difference[0], 1 - 2 * side, own
        size = lift.new.plan.size_of(sums)
        planned = (given := options.planned_for(size)) and given * (episodes / size)
        return cls(episodes, ess, error, allowance, missed, alpha, planned, rates)

    def _error_at(self, lift: float) -> float:
        """The standard error on this log, if the gain were of that size."""
        if self.rates is None:
            return self.std_error
        base, seen, sign, own = self.rates
        now, then = (
            own * rate * (1 - rate) + (1 - own) * base * (1 - base)
            for rate in (seen, np.clip(base + sign * lift, 0, 1))
        )
        return float(self.std_error * np.sqrt(divide(then, now, 1.0)))

    def episodes_for(self, lift: float, power: float) -> int | None:
        """None if this log has no interval or shows no noise to go by, or if no number would do."""
        if self.std_error == 0:
            return None
        rates = np.full(len(_GROWTH), self.alpha)
        if self.planned:
            rates = np.array(
                [
                    error_rate_of_one_look(self.alpha, n, self.planned)
                    for n in self.episodes * _GROWTH
                ]
            )
        chance = (ndtri(power) - ndtri(rates / 2)) * self._error_at(lift) / np.sqrt(_GROWTH)
        is_enough = self.missed + chance + self.allowance / _GROWTH <= lift
        is_enough &= self.ess * _GROWTH >= calibration.LEAST_ESS
        return (
            int(np.ceil(self.episodes * _GROWTH[is_enough.argmax()])) if is_enough.any() else None
        )


def _misses_for_good(policy: Appraisal) -> bool:
    """A mean weight that falls short only by chance no longer counts on a larger log."""
    is_off = abs(policy.trust(policy.headline).z[0]) > calibration.Z_LIMIT
    return bool(
        is_off or policy.unseen[0] > 0 or policy.clipped[0] > 0 or policy.plan.has_fitted_logger
    )
