"""When a method may stop, and the record of how it got there."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats
from offpolicy.errors import ModelError, counted
from offpolicy.tabular.models.dynamics import Dynamics, Indices, filled
from offpolicy.tabular.planning.backups import Change


class Solved(NamedTuple):
    """What a method found: values, the pair to take in each state, and where both hold."""

    values: Floats
    choice: Indices
    known: Flags | None = None


@dataclass
class Trace:
    """One row for each iteration, up to a cap."""

    most: int
    rows: list[tuple[int, float, int]] = field(default_factory=list)

    def add(self, change: Change) -> None:
        self.rows.append((len(self.rows) + 1, change.residual, change.switched))

    def require_room(self) -> None:
        """Refuse to go on past the cap."""
        if len(self.rows) >= self.most:
            raise ModelError(
                f"The values had not converged after {counted(len(self.rows), 'iteration')}: the "
                f"Bellman residual was still {self.rows[-1][1]:.3g}. Raise max_iterations, loosen "
                "the tolerance, or use the method 'policy-iteration'."
            )

    def frame(self) -> pl.DataFrame:
        schema = {"iteration": pl.Int64, "residual": pl.Float64, "policy_changes": pl.Int64}
        return pl.DataFrame(self.rows, schema, orient="row")


class SpanRule:
    """The stopping rule for γ < 1 (MacQueen's bounds). With δ = TV − V:

        TV + γ min δ / (1 − γ)  ≤  V*  ≤  TV + γ max δ / (1 − γ)

    The middle of that band is returned once the band is narrow enough.
    """

    def __init__(self, dynamics: Dynamics, gamma: float, tolerance: float) -> None:
        self._acting = filled(dynamics.first_pair)
        self.ends = not self._acting[:-1].all() or dynamics.successor.max() == len(self._acting) - 1
        self._reach, self._tolerance = gamma / (1 - gamma), tolerance

    def band(self, change: Change) -> tuple[float, float]:
        """The range of δ. It is 0 in terminal states."""
        if self.ends:
            return min(change.low, 0.0), max(change.high, 0.0)
        return change.low, change.high

    def enough(self, change: Change) -> float:
        """The width of δ's range that meets the tolerance."""
        shift = self._reach * sum(self.band(change)) / 2
        largest = max(abs(change.least + shift), abs(change.most + shift))
        allowed = self._tolerance * largest / (1 + self._tolerance)
        return 2 * allowed / self._reach if self._reach else np.inf

    def settled(self, backed: Floats, change: Change) -> Floats | None:
        low, high = self.band(change)
        if high - low > self.enough(change):
            return None
        return backed + self._reach * (low + high) / 2 * self._acting


class ExactRule:
    """The stopping rule for γ = 1, where a small residual proves nothing: nearness to the truth.

    The exact values are then returned, since no residual could tell how accurate the others are.
    """

    def __init__(self, exact: Floats, initial: Floats, tolerance: float) -> None:
        self._exact = exact
        # Values that are all exactly 0 can only be approached.
        self._allowed = tolerance * float(np.abs(exact).max() or 1e-9 * np.abs(initial).max())

    def settled(self, backed: Floats, change: Change) -> Floats | None:
        return self._exact if np.abs(backed - self._exact).max() <= self._allowed else None
