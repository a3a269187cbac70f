"""Paired comparisons of each policy with the logger and with every other policy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from offpolicy.arrays import Flags, Floats, divide
from offpolicy.estimators import MODEL, Estimator
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.leading import hull
from offpolicy.inference import calibration
from offpolicy.inference.interval import Interval, difference_bounds
from offpolicy.policy.kinds import LOGGED
from offpolicy.sums.common import final_ratios

# Propensities stored in 32 bits make equal policies differ by about this much.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Lift:
    """One policy's value less another's, by segment. Without an interval, the bounds are NaN.

    Attributes:
        baselines: The bounds of the other's value, and `level` its estimate.
        quantile: The standard errors that the textbook interval reaches.
        missed: By side, the part of the interval that a larger log would not narrow.
        by_model: Where it is that of Markov models, and not of the `estimator`.
    """

    new: Appraisal
    old: Appraisal
    estimator: Estimator
    difference: Floats
    std_error: Floats
    lower: Floats
    upper: Floats
    level: Floats
    baselines: Floats
    quantile: float
    missed: Floats
    by_model: Flags | bool = False

    @property
    def gains(self) -> tuple[Floats, Floats]:
        """The bounds, with their sign turned where lower is better."""
        is_turned = self.new.case.metric.lower_is_better
        return (-self.upper, -self.lower) if is_turned else (self.lower, self.upper)

    @property
    def is_beyond_margin(self) -> Flags:
        return self.gains[1] < -self.new.case.metric.margin

    def row(self) -> dict[str, Any]:
        """Its columns in `comparisons`."""
        metric, (low, high), baselines = self.new.case.metric, self.new.allowed, self.baselines
        if self.new.lead:
            low, high = np.where(self.by_model, self.new.lead.allowed, self.new.allowed)
        # Relative to the baseline's size, so that a gain on negative returns is positive too.
        sizes = np.where(baselines[0] * baselines[1] > 0, np.abs(baselines), np.nan)
        least, most = self.gains
        return {
            "policy": self.new.name,
            "baseline": self.old.name,
            "estimator": np.where(self.by_model, MODEL.name, self.estimator.name),
            "difference": self.difference,
            "std_error": np.where(np.isfinite(self.difference), self.std_error, np.nan),
            "lower": self.lower,
            "upper": self.upper,
            "relative": divide(self.difference, np.abs(self.level), np.nan),
            "relative_lower": (np.maximum(self.lower, low - baselines) / sizes).min(axis=0),
            "relative_upper": (np.minimum(self.upper, high - baselines) / sizes).max(axis=0),
            "decision": np.where(least > 0, "better", np.where(most < 0, "worse", "undecided")),
            "metric": metric.name,
            "no_worse": least >= -metric.margin,
        }


def compare_all(policies: Sequence[Appraisal]) -> list[Lift]:
    """Every pair under one metric, those with the baseline first; the logger is the first policy.

    The comparisons with the baseline share one error rate (Bonferroni), so they hold together.
    Those among the other policies share another.
    """
    logged, *targets = policies
    (baseline,) = (policy for policy in policies if policy.name == logged.plan.options.baseline)
    others = [policy for policy in policies if policy is not baseline]
    lifted = [policy for policy in (*targets, logged) if policy is not baseline]
    lifts = []
    for pairs in ([(baseline, new) for new in lifted], list(combinations(others, 2))):
        alpha = logged.error_rate(max(1, len(pairs) * len(logged.sums)))
        lifts += [_with_models(_compare(new, old, alpha), alpha) for old, new in pairs]
    return lifts


def _compare(new: Appraisal, old: Appraisal, alpha: float) -> Lift:
    if new.name == LOGGED:
        lift = _compare(old, new, alpha)
        own = old.interval(old.headline, alpha)
        turned = replace(
            lift,
            difference=-lift.difference,
            lower=-lift.upper,
            upper=-lift.lower,
            missed=lift.missed[::-1],
        )
        baselines = np.clip([own.lower, own.upper], *old.allowed)
        return replace(turned, new=new, old=old, level=own.estimate.value, baselines=baselines)
    estimator, (ours, theirs) = _sides(new, old, alpha)
    holds = new.answered(estimator) & new.answered(new.headline) & old.answered(old.headline)
    if old.name != LOGGED:
        holds &= old.answered(estimator)
    paired = ours.estimate.minus(theirs.estimate)
    disagreement, gap, gap_error = _weights_apart(new, old, paired.value)
    difference, error = np.where(disagreement > 0, [paired.value, paired.std_error], 0.0)
    bounds = np.array(difference_bounds(ours, theirs, disagreement))
    bounds = _allowing_for_gap(bounds, error, ours.quantile, gap, gap_error, new, old, estimator)
    # No difference can take the policy out of what the rewards allow.
    (low, high), level = new.allowed, theirs.estimate.value
    baselines = np.clip([theirs.lower, theirs.upper], *old.allowed)
    difference = np.clip(difference, low - level, high - level)
    lower, upper = np.where(holds, np.clip(bounds, low - baselines[1], high - baselines[0]), np.nan)
    missed = np.array(
        [ours.below.missed + theirs.above.missed, ours.above.missed + theirs.below.missed]
    )
    return Lift(
        new,
        old,
        estimator,
        difference,
        error,
        lower,
        upper,
        level,
        baselines,
        ours.quantile,
        missed,
    )


def _with_models(lift: Lift, alpha: float) -> Lift:
    """Where either side's Markov model leads, the lift is by both sides' models.

    Its interval holds the lift by each of their forms. A logger whose episodes all reach the
    horizon needs no model, and has its mean return.
    """
    new, old = lift.new, lift.old
    leads = [policy.lead for policy in (new, old) if policy.lead]
    if not (by_model := new.model_leads | old.model_leads).any():
        return lift
    sides, stands = [], np.ones(len(by_model), dtype=bool)
    for policy in (new, old):
        if policy.lead:
            sides.append(policy.lead.answer.intervals(alpha))
        else:
            mean = policy.interval_around(leads[0].answer.logged, policy.headline, alpha)
            sides.append([mean] * len(leads[0].answer.forms))
        stands &= policy.lead.stands if policy.lead else policy.answered(policy.headline)
    (ours, *_), (theirs, *_) = sides
    paired, level = ours.estimate.minus(theirs.estimate), theirs.estimate.value
    unrelated = np.ones(len(level))
    ends = np.array([difference_bounds(a, b, unrelated) for a, b in zip(*sides, strict=True)])
    (low, high), baselines = leads[0].allowed, hull(sides[1], leads[0].allowed)
    bounds = ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)
    lower, upper = np.where(
        stands, np.clip(bounds, low - baselines[1], high - baselines[0]), np.nan
    )
    own = {
        "difference": np.clip(paired.value, low - level, high - level),
        "std_error": paired.std_error,
        "lower": lower,
        "upper": upper,
        "level": level,
        "baselines": baselines,
        "missed": ours.below.missed + theirs.above.missed,
    }
    # Where the other side's model is withheld, the weights may still compare the two.
    by_model &= stands | np.isnan(lift.lower) | leads[0].question.average
    chosen: dict[str, Any] = {n: np.where(by_model, x, getattr(lift, n)) for n, x in own.items()}
    return replace(lift, by_model=by_model, **chosen)


def _sides(
    new: Appraisal, old: Appraisal, alpha: float
) -> tuple[Estimator, tuple[Interval, Interval]]:
    """The estimator that both sides can use, and their intervals by it."""
    if old.name == LOGGED:
        return new.headline, new.beside_logger(old, alpha)
    estimator = new.headline if new.headline is old.headline else new.sampling
    return estimator, (new.interval(estimator, alpha), old.interval(estimator, alpha))


def _weights_apart(one: Appraisal, other: Appraisal, difference: Floats) -> tuple[Floats, ...]:
    """How two policies' weights differ.

    First their shares' distance, from 0 for equal ones up to 1. Then the logarithm of the first's
    mean weight over the other's, which is 0 for policies that the log supports, and its error.
    """
    a, b, ratios = one.case.position, other.case.position, final_ratios(one.sums, one.case)
    shares = ratios.share_products
    size = shares[:, a, a] + shares[:, b, b]
    apart = np.maximum(size - 2 * shares[:, a, b], 0)
    distance = np.sqrt(divide(apart, size, 1.0))
    lowest, highest = one.returns
    negligible = _ROUNDING * (highest - lowest) + _ROUNDING**2 * np.abs(highest)
    equal = (distance <= _ROUNDING) & (np.abs(difference) <= negligible)
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = np.log(ratios.total[:, [a, b]]) + ratios.b_shift[:, [a, b]]
        gap = np.nan_to_num(totals[:, 0] - totals[:, 1], posinf=0, neginf=0)
    return np.where(equal, 0.0, np.maximum(distance, _ROUNDING)), gap, np.sqrt(apart)


def _allowing_for_gap(
    bounds: Floats,
    error: Floats,
    quantile: float,
    gap: Floats,
    gap_error: Floats,
    new: Appraisal,
    old: Appraisal,
    estimator: Estimator,
) -> Floats:
    """The bounds, widened for the mass that the policy with the lower mean weight may miss.

    A gap between the two can be plain where neither mean is plainly off 1, and then it counts.
    If that policy's support cannot be checked, no decision may rest even on a slight one, unless
    the mean weight is too noisy to say anything about a lift of this size.
    """
    for policy, sign in ((new, 1), (old, -1)):
        if policy.name == LOGGED:
            continue
        estimate = policy.estimate(estimator)
        assert estimate
        share = -np.expm1(-np.abs(gap))
        z = np.where(share > calibration.ROUNDED_PROPENSITIES, divide(share, gap_error), 0.0)
        is_short = sign * gap < 0
        # How far the difference would fall, and rise, if that mass lay at an end of the range.
        ends = np.array(policy.returns)[::sign] - estimate.value
        reach = np.maximum(share - policy.trust(estimator).miss, 0) * sign * ends
        if old.name != LOGGED:
            bounds = bounds + np.where(is_short & (z > policy.z_limit), reach, 0.0)
        if not policy.has_checked_support:
            is_evidence = np.abs(reach) <= calibration.SHORTFALL_REACH * z * error
            is_evidence &= is_short | ((z > calibration.Z_EXCESS) & (old.name == LOGGED))
            # The gap is an estimate too. Its error counts for no more than the gap itself.
            noise = quantile * (np.hypot(error, gap_error * ends) - error)
            reach = reach + np.sign(reach) * np.minimum(np.abs(reach), noise)
            bounds = np.where(is_evidence & (bounds * (bounds + reach) < 0), bounds + reach, bounds)
    return bounds
