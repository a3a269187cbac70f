"""Fitted Q iteration (Ernst, Geurts & Wehenkel, 2005), linear in the leaves of a few trees.

    Qₖ₊₁ = the regression of r + γ max Qₖ(x′, ·), less a multiple of its standard error

A maximum seeks out the errors of actions that the log seldom shows at such features. Taking off
their error keeps the policy to what the log bears out (Jin, Yang & Wang, 2021).
"""

import math

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.features.encoding import Encoding
from offpolicy.features.folds import FOLDS, fold_of
from offpolicy.features.scorer import Scorer
from offpolicy.inference import calibration
from offpolicy.learners.episode_sample import EpisodeSample
from offpolicy.learners.fitted_q import MOST_BACKUPS
from offpolicy.learners.linear_q import Experience, Regression, leaf_basis, return_bounds
from offpolicy.parallel import ordered_map

_ERRORS_TAKEN_OFF = 2.0
_ROWS_FOR_ERRORS = 20_000
_NEGLIGIBLE = 0.01


def lookahead(gamma: float, longest: int) -> int:
    """The steps that count: until little is left of the discount, or else the longest episode's."""
    if longest == 1 or gamma == 0:
        return 1
    steps = longest if gamma == 1 else math.ceil(math.log(_NEGLIGIBLE) / math.log(gamma))
    return min(steps, MOST_BACKUPS)


def best_q(sample: EpisodeSample, encoding: Encoding, actions: int, gamma: float) -> Scorer:
    """The mean of the fits that each leave out a fold, whose errors partly cancel."""
    fold, steps = fold_of(sample.keys), lookahead(gamma, sample.longest)
    parts = [sample.only(fold != own) for own in range(FOLDS) if (fold != own).any()]
    fits = list(ordered_map(lambda part: _iterated(part, encoding, actions, gamma, steps), parts))
    return sum(fits[1:], fits[0]) * (1 / len(fits))


def _iterated(
    sample: EpisodeSample, encoding: Encoding, actions: int, gamma: float, steps: int
) -> Scorer:
    from scipy.sparse import csr_array

    rows = encoding.encoded(sample.features)
    basis, action = leaf_basis(sample, encoding, rows), sample.numbers["action"]
    logged = Experience.of(sample, "", gamma, last_step(sample))
    weight, own = logged.pooled_weight, (np.arange(len(action)), action)
    regression = Regression(dense := basis(rows), action, actions, weight)
    errors, phi = _standard_errors(dense, regression), csr_array(dense)
    ruled_out = np.where(sample.numbers.get("available", True), 0.0, -np.inf)
    outcome, spread = logged.reward, np.zeros((len(action), actions))
    for low, high in return_bounds(logged.reward, gamma, steps):
        spread[own] = weight * outcome
        coefficients = regression.solved((phi.T @ spread).T)
        squares = weight @ (outcome - (phi @ coefficients.T)[own]) ** 2
        coefficients -= _ERRORS_TAKEN_OFF * np.sqrt(squares / max(weight.sum(), 1.0)) * errors
        best = np.clip((phi @ coefficients.T + ruled_out).max(axis=1), low, high)
        outcome = logged.reward + logged.discount * np.roll(best, -1)
    return basis.scorer(coefficients)


def last_step(sample: EpisodeSample) -> int:
    """The step at which a time limit stops many episodes, or -1 if there is none."""
    at_the_limit = np.count_nonzero(sample.lengths == sample.longest)
    is_limit = sample.longest > 1 and at_the_limit >= min(
        calibration.AT_A_HORIZON, len(sample.starts)
    )
    return sample.longest - 1 if is_limit else -1


def _standard_errors(phi: Floats, regression: Regression) -> Floats:
    """By action, √(φᵀ(ΦᵀΦ + λ)⁻¹φ) as a linear function of φ, so that a `Scorer` can hold it."""
    some = phi[:: -(-len(phi) // _ROWS_FOR_ERRORS)]
    everywhere = Regression(some, np.zeros(len(some), np.int64), 1, np.ones(len(some)))
    errors = (np.sqrt(((some @ own) * some).sum(axis=1).clip(0)) for own in regression.inverse)
    return np.vstack([everywhere(own) for own in errors])
