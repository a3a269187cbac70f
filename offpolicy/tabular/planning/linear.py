"""Exact policy evaluation: solving (I − γP)V = r."""

from typing import Any

import numpy as np

from offpolicy.arrays import Floats, sum_by
from offpolicy.errors import ModelError
from offpolicy.tabular.models.dynamics import Chain, owners
from offpolicy.tabular.planning.undiscounted import earning_states

MOST_DENSE = 800
_KRYLOV_ROUNDS, _KRYLOV_STEPS, _RESIDUAL = 4, 100, 1e-13


class LinearSolver:
    """Values of chains that resemble each other, as those of policy iteration do.

    Large chains that mix well fill an LU factorisation in, but suit BiCGSTAB; for those that mix
    slowly it is the other way round. So BiCGSTAB is tried until it first fails.
    """

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._krylov = True

    def values(self, chain: Chain, guess: Floats) -> Floats:
        """The value of each state. With γ = 1, a loop without rewards is worth 0."""
        size, rows = len(chain.reward), owners(chain.first_outcome)
        weights = self._gamma * chain.probability
        if self._gamma == 1:
            weights *= earning_states(chain)[rows]
        try:
            if size <= MOST_DENSE:
                moves = sum_by(rows * size + chain.successor, weights, size * size)
                values = np.linalg.solve(np.eye(size) - moves.reshape(size, size), chain.reward)
            else:
                values = self._sparse(chain, weights, guess)
        except (np.linalg.LinAlgError, RuntimeError):
            values = np.full(size, np.inf)
        if not np.isfinite(values).all():
            raise ModelError(
                "The values are beyond floating point: episodes almost never end, or rewards are "
                "huge. Lower gamma, give a horizon, or scale the rewards down."
            )
        # Pivoting leaves rounding where nothing is left to earn.
        spent = (chain.reward == 0) & (sum_by(rows, weights, size) == 0)
        return np.where(spent, 0.0, values + 0.0)

    def _sparse(self, chain: Chain, weights: Floats, guess: Floats) -> Any:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        size = len(chain.reward)
        layout = (weights, chain.successor.astype(np.int32), chain.first_outcome.astype(np.int32))
        system = sparse.eye_array(size, format="csr") - sparse.csr_array(layout, (size, size))
        if self._krylov and (values := _iterated(system, chain.reward, guess)) is not None:
            return values
        self._krylov = False
        return splu(system.tocsc()).solve(chain.reward)


def _iterated(system: Any, reward: Floats, values: Floats) -> Floats | None:
    """The solution by restarted BiCGSTAB, if its true residual falls to the level of rounding."""
    from scipy.sparse.linalg import bicgstab

    # BiCGSTAB breaks down on a residual with few entries, such as that of a lone goal's reward.
    noise = np.random.default_rng(0).random(len(reward))
    with np.errstate(all="ignore"):
        for attempt in range(_KRYLOV_ROUNDS + 1):
            residual = reward - system @ values
            size = np.abs(residual).max()
            if size <= _RESIDUAL * np.abs(values).max():
                return values
            if attempt < _KRYLOV_ROUNDS:
                step, _ = bicgstab(system, residual / size, noise, rtol=1e-8, maxiter=_KRYLOV_STEPS)
                values = values + size * step
    return None
