"""Exact policy evaluation: solving (I − γP)V = r."""

from typing import Any

import numpy as np

from offpolicy.arrays import Floats, sum_by
from offpolicy.errors import ModelError
from offpolicy.tabular.models.dynamics import Chain, owners
from offpolicy.tabular.planning.krylov import refine
from offpolicy.tabular.planning.undiscounted import earning_states

_MOST_DENSE = 800
_KRYLOV_ROUNDS, _KRYLOV_STEPS, _RESIDUAL = 5, 500, 1e-13
_TOO_LONG = (
    "Floating point cannot give the values to this tolerance, since episodes almost never end. "
    "Lower gamma, give a horizon, or loosen the tolerance."
)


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
        if not chain.reward.any():
            return np.zeros(size)
        weights = self._gamma * chain.probability
        if self._gamma == 1:
            weights *= earning_states(chain)[rows]
        values = self.solve(chain._replace(probability=weights), guess)
        # Pivoting leaves rounding where nothing is left to earn.
        spent = (chain.reward == 0) & (sum_by(rows, weights, size) == 0)
        return np.where(spent, 0.0, values + 0.0)

    def solve(self, system: Chain, guess: Floats) -> Floats:
        """The x with x = r + Wx, where the chain's probabilities may be any weights W."""
        size = len(system.reward)
        try:
            if size <= _MOST_DENSE:
                cells = owners(system.first_outcome) * size + system.successor
                moves = sum_by(cells, system.probability, size * size).reshape(size, size)
                values: Any = np.linalg.solve(np.eye(size) - moves, system.reward)
            else:
                values = self._sparse(system, guess)
        except (np.linalg.LinAlgError, RuntimeError):
            values = np.full(size, np.inf)
        if not np.isfinite(values).all():
            raise ModelError(_TOO_LONG)
        return np.asarray(values, np.float64)

    def require_accurate(self, chain: Chain, values: Floats, tolerance: float) -> None:
        """Refuse values that rounding may have moved by more than the tolerance.

        Their error is itself a value: that of earning the residual, blurred by rounding, each step.
        """
        if tolerance * (1 - self._gamma) >= _RESIDUAL:
            return
        size = len(values)
        ahead = sum_by(
            owners(chain.first_outcome), chain.probability * values[chain.successor], size
        )
        blur = np.finfo(float).eps * values * np.random.default_rng(0).uniform(-1, 1, size)
        residual = chain.reward + self._gamma * ahead - values + blur
        error = self.values(chain._replace(reward=residual), np.zeros(size))
        if np.abs(error).max() > tolerance * np.abs(values).max():
            raise ModelError(_TOO_LONG)

    def _sparse(self, chain: Chain, guess: Floats) -> Any:
        if self._krylov and (values := self._iterated(chain, guess)) is not None:
            return values
        self._krylov = False
        return _factorised(chain)

    def _iterated(self, chain: Chain, values: Floats) -> Floats | None:
        """Restarts measure the true residual, and scale the goal to the values found so far."""
        for _ in range(_KRYLOV_ROUNDS):
            goal = _RESIDUAL * (np.abs(values).max() or np.abs(chain.reward).max() * 1e6)
            refined = refine(chain, 1.0, values, goal, _KRYLOV_STEPS)
            if refined is None or np.array_equal(refined, values):
                return refined
            values = refined
        return None


def as_matrix(chain: Chain) -> Any:
    """The chain's probabilities as a SciPy sparse matrix."""
    from scipy import sparse

    size = len(chain.reward)
    layout = (
        chain.probability,
        chain.successor.astype(np.int32),
        chain.first_outcome.astype(np.int32),
    )
    return sparse.csr_array(layout, (size, size))


def as_chain(matrix: Any, reward: Floats) -> Chain:
    """The reverse of `as_matrix`."""
    rows = matrix.tocsr()
    return Chain(rows.indptr.astype(np.uint32), rows.indices.astype(np.uint32), rows.data, reward)


def _factorised(chain: Chain) -> Any:
    from scipy import sparse
    from scipy.sparse.linalg import splu

    system = sparse.eye_array(len(chain.reward), format="csr") - as_matrix(chain)
    return splu(system.tocsc()).solve(chain.reward)
