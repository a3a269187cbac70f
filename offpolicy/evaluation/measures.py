"""The appraisals of metrics that are no means: ratios, quantiles and the means of tails."""

from dataclasses import replace

import numpy as np

from offpolicy.arrays import Floats, divide
from offpolicy.audits import Objection
from offpolicy.estimators import WIS, Estimator
from offpolicy.estimators.distribution import (
    Grid,
    at_threshold,
    distribution,
    grid_of,
    place_of,
    tail_share,
    thresholds,
)
from offpolicy.estimators.ratio import RATIO, ratio_terms
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.plan import Plan
from offpolicy.inference import calibration
from offpolicy.inference.estimate import Estimate
from offpolicy.inference.interval import Interval, Reach
from offpolicy.inference.ranges import plausible_range
from offpolicy.inference.support import Unseen
from offpolicy.sums.common import observed_range, sample_size
from offpolicy.sums.statistic import Case, Sums

_Ranges = tuple[tuple[Floats, Floats], tuple[Floats, Floats]]
# A point of the grid that holds this share of an interval's probability makes it jump.
_ATOM = 0.25


def appraisal_of(sums: Sums, case: Case, plan: Plan, unseen: Unseen | None) -> Appraisal:
    if (metric := case.metric).is_mean:
        return Appraisal(sums, case, plan, unseen)
    kind = _Ratio if metric.per else _TailMean if metric.tail else _Quantile
    return kind(sums, case, plan, unseen)


class _Measure(Appraisal):
    """It has one estimator, by which the logger is measured too, and rests on a part of the log."""

    def beside_logger(self, logged: Appraisal, alpha: float) -> tuple[Interval, Interval]:
        return self.interval(self.headline, alpha), logged.interval(self.headline, alpha)

    def _objections(self) -> list[Objection]:
        count, where = self._support()
        words = (
            f"Fewer than {calibration.LEAST_IN_TAIL} effective episodes {where}, which is too few "
            "to measure it. Log more."
        )
        is_thin = (count < calibration.LEAST_IN_TAIL) & (
            self.trust(WIS).ess >= calibration.LEAST_ESS
        )
        return [*super()._objections(), Objection("thin_tail", None, words, "suit", is_thin)]

    def _support(self) -> tuple[Floats, str]:
        return self.trust(WIS).ess * tail_share(self.case.metric), "lie in this metric's tail"


class _Ratio(_Measure):
    """An episode moves θ = A / B by (a − θ b) / B, and the interval goes by the range of that."""

    def _ranges(self) -> _Ranges:
        sums, case, per = self.sums, self.case, self.case.metric.per
        assert per
        (low, high), (least, most) = plausible_range(sums, case), observed_range(sums, per)
        ratios, estimate = (
            sums[ratio_terms(case.policies, case.metric)].ratios,
            self.estimate(RATIO),
        )
        assert estimate
        total = ratios.total[:, case.position] * np.exp(
            np.minimum(ratios.b_shift[:, case.position], 500)
        )
        value, scale = np.nan_to_num(estimate.value), divide(sample_size(sums, case), total)
        taken = np.array([value * least, value * most])
        returns = (
            value + (low - taken.max(axis=0)) * scale,
            value + (high - taken.min(axis=0)) * scale,
        )
        return returns, (np.where(low < 0, -np.inf, 0.0), np.where(high > 0, np.inf, 0.0))

    def _support(self) -> tuple[Floats, str]:
        shares, own = (
            self.sums[ratio_terms(self.case.policies, self.case.metric)].ratios.share_products,
            self.case.position,
        )
        return divide(1.0, shares[:, own, own]), "count in this ratio's denominator"


class _TailMean(_Measure):
    """It is the mean of q ± (±(G − q))₊ / share, and the interval goes by the range of that."""

    def _ranges(self) -> _Ranges:
        metric, allowed = self.case.metric, plausible_range(self.sums, self.case)
        cut = thresholds(self.sums, self.case.logged).values[:, self.case.position]
        far = cut + (allowed[metric.tail > 0] - cut) / tail_share(metric)
        # If the whole tail is at one value, the point itself may lie further in.
        near = np.where(far == cut, allowed[metric.tail < 0], cut)
        return (np.minimum(near, far), np.maximum(near, far)), allowed


class _Quantile(_Measure):
    """The interval of F at the quantile, read back through F (Woodruff, 1952)."""

    def _ranges(self) -> _Ranges:
        return plausible_range(self.sums, self.case), plausible_range(self.sums, self.case)

    def interval_around(self, estimate: Estimate, estimator: Estimator, alpha: float) -> Interval:
        sums, case, level = self.sums, self.case, self.case.metric.level
        assert level
        grid, shares = grid_of(sums, case.metric, len(case.policies)), distribution(sums, case)
        unit = np.zeros(len(sums)), np.ones(len(sums))
        band = Interval.of(
            at_threshold(sums, case), self.least_trust(estimator, alpha), unit, alpha
        )
        jumps = np.diff(shares, axis=1, prepend=0)

        def reach(of_share: Reach, side: int) -> Reach:
            by_chance, in_all = (
                self._point(shares, level + side * x, side, grid)
                for x in (of_share.chance, of_share.total)
            )
            between = (
                np.abs(
                    np.sign(grid.points - estimate.value[:, None])
                    + np.sign(grid.points - in_all[:, None])
                )
                < 2
            )
            # A jump does not cancel against another policy's, as a smooth error does.
            is_smooth = (jumps * between).max(axis=1) < _ATOM * of_share.total
            chance = side * (by_chance - estimate.value) * is_smooth
            return Reach(chance, side * (in_all - estimate.value) - chance)

        below, above = reach(band.above, -1), reach(band.below, 1)
        return replace(band, estimate=estimate, below=below, above=above, pseudo_episode=unit[0])

    def _point(self, shares: Floats, level: Floats, side: int, grid: Grid) -> Floats:
        """The return at a level of F, rounded outward; past the log's ends, the plausible one."""
        place = place_of(shares, np.nan_to_num(level)) - (side < 0 and not grid.is_whole)
        inside = grid.points[np.maximum(place, 0)]
        return np.where(level <= 0, self.returns[0], np.where(level >= 1, self.returns[1], inside))
