"""MAGIC: the blend of model and `wdr` with the least estimated error (Thomas & Brunskill, 2016)."""

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.estimators.base import Estimator
from offpolicy.estimators.wdr import WDR, wdr_parts
from offpolicy.inference.estimate import Estimate
from offpolicy.inference.trust import STEP_WEIGHTS
from offpolicy.sums.statistic import Case, Sums

_MOST_CANDIDATES = 12
_Z_90 = 1.645


def _estimate(sums: Sums, case: Case) -> Estimate:
    """Blends the j-step returns, which trust the weights for j steps and the model after that.

    A return's bias is taken as its distance from `wdr`'s 90% interval.
    """
    parts = wdr_parts(sums, case)
    count = parts.values.shape[1]
    chosen = np.unique(np.geomspace(1, count, _MOST_CANDIDATES).round().astype(int)) - 1
    values = parts.values.cumsum(axis=1)[:, chosen]
    influences = parts.influences.cumsum(axis=1)[:, chosen]
    margin = _Z_90 * parts.total().std_error[:, None]
    biases = np.maximum(np.abs(values - values[:, -1:]) - margin, 0)
    blends = np.array([_least_error(*segment) for segment in zip(influences, biases, strict=True)])
    blended = np.einsum("gj,gjb->gb", blends, influences)
    return Estimate((blends * values).sum(axis=1), blended, parts.freedom)


def _least_error(influences: Floats, biases: Floats) -> Floats:
    """The x ≥ 0 with Σx = 1 that minimises variance + bias².

    For a sum of squares without a constant, that is the normalised solution of non-negative
    least squares with one more row that asks for Σx = 1.
    """
    from scipy.optimize import nnls

    errors = np.vstack([influences.T, biases])
    size = np.abs(errors).max()
    if not (np.isfinite(size) and size > 0):
        return np.append(np.zeros(len(biases) - 1), 1.0)
    wanted = np.append(np.zeros(len(errors)), 1.0)
    blend: Floats = nnls(np.vstack([errors / size, np.ones(len(biases))]), wanted, maxiter=1000)[0]
    return blend / float(blend.sum())


MAGIC = Estimator(
    "magic", WDR.statistics, _estimate, STEP_WEIGHTS, needs_model=True, by_default="none"
)
