"""A policy's weights at each step, in which finished episodes keep their last weight."""

from dataclasses import dataclass

import numpy as np

from offpolicy.arrays import Flags, Floats
from offpolicy.sums.episodes import Grouping
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Sums, derived, statistic
from offpolicy.sums.totals import Scaled, rescaling


@dataclass(frozen=True)
class StepWeights:
    """By segment and step: the logarithms of Wₜ = Σw, of Σw² and of Σw³.

    `shares` holds each bucket's share of Wₜ.
    """

    log_total: Floats
    log_squares: Floats
    log_cubes: Floats
    shares: Floats

    @property
    def alive(self) -> Flags:
        """Where any episode has weight."""
        return self.log_total > -np.inf

    def inverse_ess(self) -> Floats:
        """Σw² / (Σw)², and 1 where Wₜ = 0."""
        return np.where(self.alive, rescaling(self.log_squares, 2 * self.log_total), 1.0)

    def leverage(self) -> Floats:
        """h = Σw³ / (Σw · Σw²), and 1 where Wₜ = 0."""
        return np.where(
            self.alive, rescaling(self.log_cubes, self.log_total + self.log_squares), 1.0
        )

    def means(self, weighted: Scaled, discounts: Floats) -> tuple[Floats, Floats]:
        """μₜ = γᵗ Σ wₜdₜ / Wₜ, and each bucket's influence on it: γᵗ Σ wₜ(dₜ − μₜ) / Wₜ."""
        scale = rescaling(weighted.shift, self.log_total) * discounts
        parts = weighted.sums * scale[..., None]
        means = parts.sum(axis=2)
        return means, parts - means[..., None] * self.shares


@statistic
def weight_powers(rows: Rows, policy: str) -> tuple[tuple[Scaled, ...], tuple[Scaled, ...]]:
    """Σw by bucket, Σw² and Σw³: of the rows at each step, and of the episodes that end there."""
    episodes, weights = rows.episodes, rows.weights(policy)
    final = weights.last.shifted(episodes.by_last_step)
    return _powers(episodes.by_step, *weights.by_step), _powers(episodes.by_last_step, *final)


@derived
def step_weights(sums: Sums, policy: str) -> StepWeights:
    totals, squares, cubes = map(_with_finished, *sums[weight_powers(policy)])
    peak = totals.max(axis=2, keepdims=True)
    relative = rescaling(totals, peak)
    size = np.maximum(relative.sum(axis=2, keepdims=True), 1.0)
    return StepWeights(
        (peak + np.log(size))[..., 0], squares[..., 0], cubes[..., 0], relative / size
    )


def _powers(grouping: Grouping, shift: Floats, weights: Floats) -> tuple[Scaled, ...]:
    powers = weights * weights
    squares = grouping.by_cell(2 * shift, powers)
    powers *= weights
    return grouping.by_bucket(shift, weights), squares, grouping.by_cell(3 * shift, powers)


def _with_finished(running: Scaled, ended: Scaled) -> Floats:
    logs = running.logarithms()
    if np.isfinite(ended.shift[:, :-1]).any():
        finished = np.logaddexp.accumulate(ended.logarithms()[:, :-1], axis=1)
        logs[:, 1:] = np.logaddexp(logs[:, 1:], finished)
    return logs
