"""Paired comparisons of each policy with the logger and with every other policy."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from offpolicy.arrays import Floats, divide
from offpolicy.estimators import WDR
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.inference.interval import difference_bounds
from offpolicy.sums.common import final_ratios

# Propensities stored in 32 bits make equal policies differ by about this much.
_ROUNDING = 1e-6


def compare_all(policies: Sequence[Appraisal]) -> list[dict[str, Any]]:
    """A block of rows, one for each segment, for every pair; the logger is the first policy.

    The error rate is divided among all of them (Bonferroni), so the intervals hold together.
    """
    pairs = list(combinations(policies, 2))
    alpha = policies[0].alpha / max(1, len(pairs) * len(policies[0].sums))
    return [_compare(new, old, alpha) for old, new in pairs]


def _disagreement(one: Appraisal, other: Appraisal, difference: Floats) -> Floats:
    """How much two policies' shares of the weight differ, from 0 for equal ones up to 1."""
    a, b = one.case.position, other.case.position
    shares = final_ratios(one.sums, one.case).share_products
    size = shares[:, a, a] + shares[:, b, b]
    distance = np.sqrt(np.maximum(1 - divide(2 * shares[:, a, b], size), 0))
    lowest, highest = one.returns
    negligible = _ROUNDING * (highest - lowest) + _ROUNDING**2 * np.abs(highest)
    equal = (distance <= _ROUNDING) & (np.abs(difference) <= negligible)
    return np.where(equal, 0.0, np.maximum(distance, _ROUNDING))


def _compare(new: Appraisal, old: Appraisal, alpha: float) -> dict[str, Any]:
    estimator = WDR if new.headline is WDR and old.estimate(WDR) else new.sampling
    ours, theirs = new.interval(estimator, alpha), old.interval(estimator, alpha)
    holds = np.all([p.answered(e) for p in (new, old) for e in (estimator, p.headline)], axis=0)
    paired = ours.estimate.minus(theirs.estimate)
    disagreement = _disagreement(new, old, paired.value)
    difference, error = np.where(disagreement > 0, [paired.value, paired.std_error], 0.0)
    lower, upper = np.where(holds, difference_bounds(ours, theirs, disagreement), np.nan)
    # Relative to the baseline's size, so that a gain on negative returns is positive too.
    sizes = np.abs([theirs.lower, theirs.upper])
    sizes[:, ~(theirs.lower * theirs.upper > 0)] = np.nan
    return {
        "policy": new.name,
        "baseline": old.name,
        "estimator": estimator.name,
        "difference": difference,
        "std_error": np.where(np.isfinite(difference), error, np.nan),
        "lower": lower,
        "upper": upper,
        "relative": divide(difference, np.abs(theirs.estimate.value), np.nan),
        "relative_lower": (lower / sizes).min(axis=0),
        "relative_upper": (upper / sizes).max(axis=0),
        "decision": np.where(
            lower > 0, "better", np.where(upper < 0, "worse", "undecided")
        ).tolist(),
    }
