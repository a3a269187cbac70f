"""How many episodes it takes to detect a lift, from how this log's interval would narrow."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from offpolicy.evaluation.comparisons import Lift
from offpolicy.inference import calibration
from offpolicy.inference.sequential import error_rate_of_one_look
from offpolicy.sums.common import episode_counts

_GROWTH = 2.0 ** (np.arange(-20 * 64, 40 * 64) / 64)


@dataclass(frozen=True)
class Precision:
    """The reach of a lift's interval toward a loss, in three parts.

    On k times the episodes, `std_error` shrinks as 1/√k, the allowance for one more extreme
    episode as 1/k, and that for `missed` mass or bias not at all.

    Attributes:
        alpha: The comparison's share of the error rate, and `planned` the size of sequential looks.
    """

    episodes: float
    ess: float
    std_error: float
    allowance: float
    missed: float
    alpha: float
    planned: int | None

    @classmethod
    def of(cls, lift: Lift, comparisons: int) -> Self:
        options, side = lift.new.plan.options, int(lift.new.case.metric.lower_is_better)
        episodes, reach = (
            episode_counts(lift.new.sums).sum(),
            abs(lift.difference - (lift.lower, lift.upper)[side])[0],
        )
        ess = min(policy.ess[0] for policy in (lift.new, lift.old))
        error, missed = lift.std_error[0], lift.missed[side][0]
        if np.any(lift.by_model):
            # What widens a model's interval is the error of its other forms.
            error = (reach - missed) / lift.quantile
        allowance = np.maximum(reach - missed - lift.quantile * error, 0)
        alpha = (1 - options.confidence) / comparisons
        return cls(
            episodes, ess, error, allowance, missed, alpha, options.planned_for(int(episodes))
        )

    def episodes_for(self, lift: float, power: float) -> int | None:
        """None if this log has no interval, or if no number would do."""
        rates = np.full(len(_GROWTH), self.alpha)
        if self.planned:
            rates = np.array(
                [
                    error_rate_of_one_look(self.alpha, n, self.planned)
                    for n in self.episodes * _GROWTH
                ]
            )
        chance = (ndtri(power) - ndtri(rates / 2)) * self.std_error / np.sqrt(_GROWTH)
        is_enough = self.missed + chance + self.allowance / _GROWTH <= lift
        is_enough &= self.ess * _GROWTH >= calibration.LEAST_ESS
        return (
            int(np.ceil(self.episodes * _GROWTH[is_enough.argmax()])) if is_enough.any() else None
        )
