"""Paired comparisons of each policy with the logger and with every other policy."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from offpolicy.arrays import Flags, Floats, divide
from offpolicy.estimators.interval import Interval, difference_bounds
from offpolicy.evaluation.judging import Judge, Judged

# Propensities stored in 32 bits make equal policies differ by about this much.
_ROUNDING = 1e-6


def compare_all(policies: Sequence[Judged], judge: Judge) -> list[dict[str, Any]]:
    """A block of rows, one for each segment, for every pair; the logger is the first policy.

    The error rate is divided among all of them (Bonferroni), so the intervals hold together.
    """
    pairs = list(combinations(policies, 2))
    sides = _Sides(judge, judge.alpha / max(1, len(pairs) * judge.totals.segments))
    return [_compare(new, old, sides) for old, new in pairs]


class _Sides:
    """Each policy's interval at the corrected level, made once for all its comparisons."""

    def __init__(self, judge: Judge, alpha: float) -> None:
        self._judge, self._alpha = judge, alpha
        self._made: dict[tuple[str, str], tuple[Interval, Flags]] = {}
        self._shares = judge.totals.paired.share_products()

    def of(self, policy: Judged, estimator: str) -> tuple[Interval, Flags]:
        """The interval, and the segments in which it can be trusted."""
        if (policy.name, estimator) not in self._made:
            answered = policy.answered
            if estimator != policy.headline:
                verdicts = self._judge.verdicts(policy.own, estimator)
                answered &= [verdict != "insufficient" for verdict, _ in verdicts]
            interval = self._judge.interval(policy.own, estimator, self._alpha)
            self._made[policy.name, estimator] = interval, answered
        return self._made[policy.name, estimator]

    def disagreement(self, one: Judged, other: Judged, difference: Floats) -> Floats:
        """How much two policies' shares of the weight differ, from 0 for equal ones up to 1."""
        a, b, shares = one.own.position, other.own.position, self._shares
        size = shares[:, a, a] + shares[:, b, b]
        distance = np.sqrt(np.maximum(1 - divide(2 * shares[:, a, b], size), 0))
        lowest, highest = self._judge.totals.returns
        negligible = _ROUNDING * (highest - lowest) + _ROUNDING**2 * np.abs(highest)
        equal = (distance <= _ROUNDING) & (np.abs(difference) <= negligible)
        return np.where(equal, 0.0, np.maximum(distance, _ROUNDING))


def _compare(new: Judged, old: Judged, sides: _Sides) -> dict[str, Any]:
    both_robust = new.headline == "wdr" and "wdr" in old.own.estimates
    estimator = "wdr" if both_robust else new.sampling
    if estimator not in old.own.estimates:
        estimator = "wis"
    (ours, ours_holds), (theirs, theirs_holds) = sides.of(new, estimator), sides.of(old, estimator)
    paired = ours.estimate.minus(theirs.estimate)
    disagreement = sides.disagreement(new, old, paired.value)
    difference, error = np.where(disagreement > 0, [paired.value, paired.std_error], 0.0)
    lower, upper = difference_bounds(ours, theirs, disagreement)
    lower, upper = (np.where(ours_holds & theirs_holds, bound, np.nan) for bound in (lower, upper))
    # Relative to the baseline's size, so that a gain on negative returns is positive too.
    sizes = np.abs([theirs.lower, theirs.upper])
    sizes[:, ~(theirs.lower * theirs.upper > 0)] = np.nan
    return {
        "policy": new.name,
        "baseline": old.name,
        "estimator": estimator,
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
