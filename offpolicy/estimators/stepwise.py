"""A policy's weights at each step, in which finished episodes keep their last weight."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from offpolicy.arrays import Flags, Floats
from offpolicy.estimators.sums import Scaled, rescaling


@dataclass(frozen=True)
class StepWeights:
    """By segment and step: the logarithms of Wₜ = Σw, of Σw² and of Σw³.

    `shares` holds each bucket's share of Wₜ.
    """

    log_total: Floats
    log_squares: Floats
    log_cubes: Floats
    shares: Floats

    @classmethod
    def of(cls, sums: Mapping[str, Scaled]) -> Self:
        logs = [_with_finished(sums[f"running {k}"], sums[f"ended {k}"]) for k in (1, 2, 3)]
        peak = logs[0].max(axis=2, keepdims=True)
        relative = rescaling(logs[0], peak)
        totals = np.maximum(relative.sum(axis=2, keepdims=True), 1.0)
        return cls(
            (peak + np.log(totals))[..., 0], logs[1][..., 0], logs[2][..., 0], relative / totals
        )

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


def _with_finished(running: Scaled, ended: Scaled) -> Floats:
    logs = running.logarithms()
    if np.isfinite(ended.shift[:, :-1]).any():
        finished = np.logaddexp.accumulate(ended.logarithms()[:, :-1], axis=1)
        logs[:, 1:] = np.logaddexp(logs[:, 1:], finished)
    return logs
