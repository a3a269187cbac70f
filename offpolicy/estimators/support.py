"""The target's probability on actions that the log cannot speak for.

Those are the actions whose ratio π/μ would exceed the largest that the log shows. Their outcomes
are missing from the estimate, and no diagnostic of the logged weights can reveal that.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from offpolicy.arrays import Flags, Floats, Ints, divide, sum_by
from offpolicy.estimators.episodes import Episodes
from offpolicy.estimators.sums import Total
from offpolicy.estimators.terms import bounded_exp

_ROUNDING = 1e-5
_MOST_CELLS = 1 << 23


def implied_ratios(
    target: Floats, visits: Floats, bounds: Floats, state_of: Ints, is_other: Flags
) -> Floats:
    """π/μ for each pair, as far as logged propensities tell it, and 0 where they do not.

    If they are constant for each pair, a state's unlogged actions share at most 1 − Σ logged
    propensities. If not, an action missing from n visits has at most log(20 · states) / n, with
    95% confidence over all states. `is_other` marks the pairs that pool unlisted actions.
    """
    states, propensity = int(state_of[-1]) + 1, np.maximum(bounds[0], 0)
    varies = propensity > -bounds[1] * (1 + _ROUNDING)
    is_constant = not (varies & ~is_other).any()
    room = 1 - sum_by(state_of, propensity, states) if is_constant else np.ones(states)
    if not is_constant or visits[is_other].any():
        room = np.minimum(room, divide(np.log(20 * states), sum_by(state_of, visits, states), 1.0))
    unlogged = sum_by(state_of, np.where(visits == 0, target, 0.0), states)
    shared = divide(unlogged, np.maximum(room, 0) + _ROUNDING).take(state_of)
    # Whatever their mass, actions for which there is no room at all are unsupported.
    shared[(room <= _ROUNDING).take(state_of)] = np.inf
    return np.where(visits == 0, shared, divide(target, propensity) * is_constant)


@dataclass(frozen=True)
class Unseen:
    """The target's probability in each state on unseen actions: `mass[level[segment], state]`."""

    level: Ints
    mass: Floats

    @classmethod
    def of(cls, target: Floats, ratios: Floats, state_of: Ints, largest: Floats) -> Self:
        """`largest` is each segment's largest logged ratio; with many, they are rounded down."""
        states = int(state_of[-1]) + 1
        levels = np.unique(largest)
        levels = levels[:: -(-len(levels) // max(1, _MOST_CELLS // len(target)))]
        beyond = np.flatnonzero((ratios > levels[0] * (1 + _ROUNDING)) & (target > 0))
        mass = [
            np.bincount(
                state_of[beyond],
                target[beyond] * (ratios[beyond] > level * (1 + _ROUNDING)),
                states,
            )
            for level in levels
        ]
        return cls(levels.searchsorted(largest, side="right") - 1, np.array(mass, dtype=np.float64))

    def sums(
        self, episodes: Episodes, segment: Ints, states: Ints, log_weights: Floats, stakes: Floats
    ) -> Total:
        """Σₜ stakeₜ · wₜ₋₁ · mass(sₜ), whose mean is the chance of meeting an unseen action.

        `segment` is each episode's among those of the whole log.
        """
        row_segment = episodes.each_row(segment)
        at_risk = self.mass[self.level[row_segment], states] * stakes[row_segment, episodes.steps]
        reach = bounded_exp(np.roll(log_weights, 1))
        reach[episodes.starts] = 1.0
        return Total(episodes.by_segment(episodes.total(at_risk * reach) * episodes.counts))
