"""Penalised linear fits on a design matrix whose first column is all ones."""

from itertools import pairwise

import numpy as np
from scipy.special import log_softmax

from offpolicy.arrays import Floats, Ints

_PENALTIES = 10.0 ** np.arange(0, 8, 0.5)
_LOGISTIC_PENALTY, _MOST_ITERATIONS = 1.0, 100


def ridge(design: Floats, action: Ints, actions: int, outcome: Floats, weight: Floats) -> Floats:
    """Coefficients by column and action: a fit that all share, plus each action's deviation."""
    order = np.argsort(action.astype(np.uint16), kind="stable")
    roots = np.sqrt(weight[order])
    design, outcome = design[order] * roots[:, None], outcome[order] * roots
    # An action's own level is taken to matter as much as all its slopes together.
    level = np.sqrt(design.shape[1])
    design[:, 0] *= level
    shared = _evident_ridge([(design, outcome)])
    outcome = outcome - design @ shared[:, 0]
    edges = np.append(0, np.bincount(action, minlength=actions).cumsum())
    coefficients = shared + _evident_ridge(
        [(design[a:b], outcome[a:b]) for a, b in pairwise(edges)]
    )
    coefficients[0] *= level
    return coefficients


def _evident_ridge(groups: list[tuple[Floats, Floats]]) -> Floats:
    """A ridge fit for each group, with the one penalty λ of highest marginal likelihood.

    With eigenvalues s of XᵀX, and b = Xᵀy along their axes, that is the λ which minimises
    n · log(yᵀy − Σ b² / (s + λ)) + Σ log(1 + s / λ) (MacKay, 1992).
    """
    fits, explained, complexity = [], 0.0, 0.0
    for design, outcome in groups:
        strengths, axes = np.linalg.eigh(design.T @ design)
        along, strengths = axes.T @ (design.T @ outcome), np.maximum(strengths, 0)
        shrunk = along[:, None] / (strengths[:, None] + _PENALTIES)
        fits.append(axes @ shrunk)
        explained += along @ shrunk
        complexity += np.log1p(strengths[:, None] / _PENALTIES).sum(axis=0)
    rows, total = sum(len(y) for _, y in groups), sum(float(y @ y) for _, y in groups)
    best = np.argmin(rows * np.log(np.maximum(total - explained, 1e-300)) + complexity)
    return np.column_stack([fit[:, best] for fit in fits])


def logistic(design: Floats, action: Ints, offsets: Floats, weight: Floats) -> Floats:
    """Coefficients by column and action of the multinomial logit, design · them + `offsets`."""
    from scipy.optimize import minimize

    shape, total = (design.shape[1], offsets.shape[1]), max(weight.sum(), 1.0)
    # In these coordinates the loss curves alike in all directions, so few iterations are needed.
    strengths, axes = np.linalg.eigh((design.T * weight) @ design)
    basis = axes * np.sqrt(shape[1] * total / (strengths + shape[1] * _LOGISTIC_PENALTY))

    def loss(flat: Floats) -> tuple[float, Floats]:
        coefficients = basis @ flat.reshape(shape)
        value, slope = log_loss(design @ coefficients + offsets, action, weight)
        value += _LOGISTIC_PENALTY * float((coefficients**2).sum()) / 2
        gradient = basis.T @ (design.T @ slope + _LOGISTIC_PENALTY * coefficients)
        return value / total, gradient.ravel() / total

    options = {"maxiter": _MOST_ITERATIONS, "ftol": 0.01 / total}
    found = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options)
    coefficients: Floats = basis @ found.x.reshape(shape)
    return coefficients


def log_loss(logits: Floats, action: Ints, weight: Floats) -> tuple[float, Floats]:
    """−Σ weight · log softmax(logits)[action], and its gradient in the logits."""
    logarithms, taken = log_softmax(logits, axis=1), (np.arange(len(action)), action)
    slope = np.exp(logarithms)
    slope[taken] -= 1
    slope *= weight[:, None]
    return -float(weight @ logarithms[taken]), slope
