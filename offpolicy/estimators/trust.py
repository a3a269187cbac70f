"""How far a policy's weights can be trusted: their concentration, and the mass that they miss."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from offpolicy.arrays import Floats, divide
from offpolicy.estimators.episodes import discounts
from offpolicy.estimators.ratios import Ratios
from offpolicy.estimators.stepwise import StepWeights

Z_LIMIT = 3.0
_Z_LIMIT_WITH_SUPPORT = 5.5
_HEAVY_LEVERAGE = 0.01
# The worst step's weights bear on only a part of the return.
_STEP_SHARE = 0.75
_ROUNDED_PROPENSITIES = 1e-3


@dataclass(frozen=True)
class Trust:
    """By segment. Sums run over units: clusters if there are any, and else episodes.

    Attributes:
        ess: The effective sample size, (Σw)² / Σw².
        leverage: h = Σw³ / (Σw · Σw²), the share of the weight that a heavy unit has.
        mean_weight: Σw / n, whose expectation is 1.
        z: The standard errors by which the mean weight differs from 1.
        miss: The share of the target's probability for which the log shows no outcome.
        stepwise: Whether these are the worst over the steps, and not the final weights' alone.
    """

    ess: Floats
    leverage: Floats
    mean_weight: Floats
    z: Floats
    miss: Floats
    stepwise: bool = False

    @classmethod
    def of_final_weights(cls, paired: Ratios, policy: int, z_floor: Floats) -> Self:
        """From the ratios of `wis`, of which the first is the logger's."""
        shares, total = paired.share_products(), paired.total[:, policy]
        squares = shares[:, policy, policy]
        spread = np.maximum(squares - 2 * shares[:, policy, 0] + shares[:, 0, 0], 0)
        with np.errstate(divide="ignore"):
            log_mean = np.log(total / paired.total[:, 0]) + paired.b_shift[:, policy]
        leverage = divide(paired.cubes[:, policy], total**3 * squares, 1.0)
        mean, z = _mean_and_z(log_mean, spread * divide(paired.units, paired.units - 1))
        return cls(divide(1.0, squares), leverage, mean, z, _missed(mean, z, leverage, z_floor))

    def over_steps(
        self, weights: StepWeights, counts: Floats, stakes: Floats, logged: "Trust", z_floor: Floats
    ) -> Self:
        """The worst over the steps, each scaled by its stake.

        `counts` are the episodes by segment and bucket. Steps know only episodes, so their
        concentration is raised by as much as clusters raise that of the final weights.
        """
        total, buckets = counts.sum(axis=1, keepdims=True), counts.shape[1]
        deviations = weights.shares - (counts / total)[:, None, :]
        spread = np.einsum("gtb,gtb->gt", deviations, deviations) * buckets / (buckets - 1)
        mean, z = _mean_and_z(weights.log_total - np.log(total), spread)

        def by_unit(by_episode: Floats, final: Floats) -> Floats:
            return np.minimum(by_episode * np.maximum(final / by_episode[:, -1], 1.0)[:, None], 1.0)

        leverage = by_unit(weights.leverage(), self.leverage)
        inverse_ess = by_unit(weights.inverse_ess(), divide(1.0, self.ess, 1.0))
        last_matters = stakes[:, -1] * np.abs(self.mean_weight - 1) >= _ROUNDED_PROPENSITIES
        missed = _missed(mean, z, leverage, z_floor[:, None])
        return replace(
            self,
            ess=np.minimum(1 / (stakes * inverse_ess).max(axis=1), logged.ess),
            leverage=np.maximum(_STEP_SHARE * (stakes * leverage).max(axis=1), logged.leverage),
            miss=(stakes * missed).max(axis=1),
            z=np.where(last_matters, self.z, 0.0),
            stepwise=True,
        )

    def with_leverage(self, leverage: Floats) -> Self:
        return replace(self, leverage=np.maximum(self.leverage, leverage))

    def missing_at_least(self, share: Floats) -> Self:
        return replace(self, miss=np.maximum(self.miss, share))


def z_floor_for(knows_support: bool, clipped: Floats) -> Floats:
    """The z below which a mean weight under 1 counts as missed mass; any does after clipping.

    Where unseen actions are looked for directly this is only a backstop, and at −3 it would
    widen one sound interval in 700.
    """
    return np.where(clipped > 0, np.inf, -(_Z_LIMIT_WITH_SUPPORT if knows_support else Z_LIMIT))


def step_stakes(gamma: float, last_rewards: Floats, early_rewards: Floats) -> Floats:
    """How much of the return each step's weight bears on.

    It is γᵗ, or more when rewards come at the end: the share of Σ|γᵗr| that episodes' last steps
    bring from t on. `last_rewards` holds that sum by step, and `early_rewards` all the rest.
    """
    remaining = last_rewards[:, ::-1].cumsum(axis=1)[:, ::-1]
    share = divide(remaining, remaining[:, :1] + early_rewards[:, None])
    return np.maximum(discounts(gamma, last_rewards.shape[1]), share)


def _mean_and_z(log_mean: Floats, relative_variance: Floats) -> tuple[Floats, Floats]:
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        mean = np.exp(log_mean)
        z = -np.expm1(-log_mean) / np.sqrt(relative_variance)
    z[np.abs(mean - 1) < _ROUNDED_PROPENSITIES] = 0.0
    return np.minimum(mean, np.finfo(np.float64).max), z


def _missed(mean: Floats, z: Floats, leverage: Floats, z_floor: Floats) -> Floats:
    """1 − mean weight, where chance does not explain it or heavy weights may be lacking."""
    counts = (z < z_floor) | (leverage > _HEAVY_LEVERAGE)
    return np.where(counts, np.maximum(1 - mean, 0.0), 0.0)
