"""BiCGSTAB (van der Vorst, 1992) for (I − γP)V = r.

On a chain that mixes slowly it needs a fraction of the products that plain sweeps do. Products
run on all cores; inner products run on one, so that no result depends on the number of cores.
"""

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.compiled import compiled, in_blocks, vectorised
from offpolicy.tabular.models.dynamics import Chain
from offpolicy.tabular.planning.backups import expectation


def refine(chain: Chain, gamma: float, values: Floats, goal: float, steps: int) -> Floats | None:
    """Values whose residual is within `goal` in every state, or None if `steps` do not do."""
    values = values.copy()
    residual, direction, shadow, moved, turned = np.empty((5, len(values)))

    def multiply(vector: Floats, out: Floats) -> None:
        in_blocks(_multiply, len(vector), len(chain.successor), chain, gamma, vector, out)

    multiply(values, residual)
    np.subtract(chain.reward, residual, out=residual)
    if np.abs(residual).max() <= goal:
        return values
    direction[:] = shadow[:] = residual
    rho = _dot(shadow, residual)
    for _ in range(steps):
        multiply(direction, moved)
        alpha = _advance(rho, shadow, moved, residual)
        multiply(residual, turned)
        rho, above = _stabilise(
            alpha, rho, goal, values, residual, direction, shadow, moved, turned
        )
        if not above:
            return values
        if not np.isfinite(rho):
            break
    return None


@compiled
def _multiply(
    begin: int, end: int, chain: Chain, gamma: float, vector: Floats, out: Floats
) -> None:
    for state in range(np.uint64(begin), np.uint64(end)):
        out[state] = vector[state] - gamma * expectation(chain, state, vector)


@vectorised
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for state in range(len(left)):
        total += left[state] * right[state]
    return total


@vectorised
def _advance(rho: float, shadow: Floats, moved: Floats, residual: Floats) -> float:
    """The step along the search direction; returns its length α."""
    alpha = rho / _dot(shadow, moved)
    for state in range(len(residual)):
        residual[state] -= alpha * moved[state]
    return alpha


@vectorised
def _stabilise(
    alpha: float,
    rho: float,
    goal: float,
    values: Floats,
    residual: Floats,
    direction: Floats,
    shadow: Floats,
    moved: Floats,
    turned: Floats,
) -> tuple[float, int]:
    """The step that minimises the residual. Returns ρ, and how many states miss the goal."""
    along = square = 0.0
    for state in range(len(values)):
        along += turned[state] * residual[state]
        square += turned[state] * turned[state]
    omega = along / square if square else 0.0
    following, above = 0.0, 0
    for state in range(len(values)):
        values[state] += alpha * direction[state] + omega * residual[state]
        residual[state] -= omega * turned[state]
        following += shadow[state] * residual[state]
        above += not abs(residual[state]) <= goal
    beta = following / rho * alpha / omega
    for state in range(len(values)):
        direction[state] = residual[state] + beta * (direction[state] - omega * moved[state])
    return following, above
