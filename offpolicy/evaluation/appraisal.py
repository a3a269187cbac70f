"""One policy's estimates, which of them leads, and the verdict on it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from offpolicy.arrays import Flags, Floats, divide
from offpolicy.estimators import MEAN, WDR, WIS, WPDIS, Estimator
from offpolicy.evaluation.plan import Plan
from offpolicy.inference import calibration
from offpolicy.inference.estimate import Estimate
from offpolicy.inference.interval import Interval, normal_width
from offpolicy.inference.support import Unseen, lost_by_clipping, unseen_mass
from offpolicy.inference.training import was_learned_here
from offpolicy.inference.trust import Trust, TrustKind, logged_trust, plain_trust
from offpolicy.inference.verdict import Evidence, Verdict, judge
from offpolicy.policy.kinds import LOGGED
from offpolicy.sums import common
from offpolicy.sums.statistic import Case, Sums


class Appraisal:
    """What the sums of a whole log say about one case. Every array is by segment.

    Attributes:
        unseen_actions: The policy's probability on unseen actions, if it has any in a logged state.
        shown: The estimators that the policy is reported by.
        headline: The one of them to read.
        sampling: The one by which it is compared with a policy that has no model.
    """

    def __init__(self, sums: Sums, case: Case, plan: Plan, unseen: Unseen | None) -> None:
        self.sums, self.case, self.plan, self.unseen_actions = sums, case, plan, unseen
        self.name, self.alpha = case.policy, 1 - plan.options.confidence
        self.returns = common.observed_range(sums, case.metric)
        self._estimates: dict[Estimator, Estimate | None] = {}
        self._trusts: dict[TrustKind, Trust] = {}
        self._intervals: dict[tuple[Estimator, float], Interval] = {}
        self._verdicts: dict[Estimator, list[tuple[Verdict, str | None]]] = {}
        self.shown, self.headline, self.sampling = self._route()

    def estimate(self, estimator: Estimator) -> Estimate | None:
        """None if the estimator cannot serve this policy."""
        if estimator not in self._estimates:
            lacks_model = estimator.needs_model and self.name not in self.case.modelled
            found = None if lacks_model else estimator.estimate(self.sums, self.case)
            self._estimates[estimator] = found
        return self._estimates[estimator]

    def trust(self, estimator: Estimator) -> Trust:
        if self.name == LOGGED:
            return logged_trust(self.sums, self.case)
        if estimator.trust not in self._trusts:
            own = estimator.trust.of(self.sums, self.case, self._z_floor)
            miss = np.max([own.miss, np.nan_to_num(self.unseen), self.clipped], axis=0)
            self._trusts[estimator.trust] = replace(own, miss=miss)
        return self._trusts[estimator.trust]

    def interval(self, estimator: Estimator, alpha: float) -> Interval:
        if (estimator, alpha) not in self._intervals:
            estimate = self.estimate(estimator)
            assert estimate
            interval = Interval.of(estimate, self.trust(estimator), self.returns, alpha)
            self._intervals[estimator, alpha] = interval
        return self._intervals[estimator, alpha]

    def bounds(self, estimator: Estimator) -> tuple[Floats, Floats]:
        """The hull of the estimator's own interval and the headline's, which alone is proven."""
        own, leading = (self.interval(each, self.alpha) for each in (estimator, self.headline))
        ends = [own.estimate.value, leading.estimate.value]
        lower = np.fmin.reduce([own.lower, leading.lower, *ends])
        upper = np.fmax.reduce([own.upper, leading.upper, *ends])
        known = self.answered(self.headline) & np.isfinite(own.estimate.value)
        return np.where(known, lower, np.nan), np.where(known, upper, np.nan)

    def answered(self, estimator: Estimator) -> Flags:
        return np.array([verdict != "insufficient" for verdict, _ in self.verdicts(estimator)])

    def verdicts(self, estimator: Estimator) -> list[tuple[Verdict, str | None]]:
        if estimator not in self._verdicts:
            self._verdicts[estimator] = self._judged(estimator)
        return self._verdicts[estimator]

    @cached_property
    def unseen(self) -> Floats:
        """The chance that an episode meets an unseen action; NaN if that cannot be known."""
        if self.unseen_actions:
            met = self.sums[unseen_mass(self.name, self.unseen_actions)].values
            return np.minimum(met / common.sample_size(self.sums, self.case), 1.0)
        is_known = self.name != LOGGED and self.name in self.plan.weighting.tables
        return np.full(len(self.sums), 0.0 if is_known else np.nan)

    @cached_property
    def clipped(self) -> Floats:
        """The share of the weight that clipping removed."""
        if self.plan.options.clip is None or self.name == LOGGED:
            return np.zeros(len(self.sums))
        lost = self.sums[lost_by_clipping(self.name)].values
        lost = lost / common.sample_size(self.sums, self.case)
        return divide(lost, lost + plain_trust(self.sums, self.case, lost).mean_weight)

    @property
    def _z_floor(self) -> Floats:
        """The z below which a mean weight under 1 counts as missed; any does after clipping."""
        knows_support = self.name in self.plan.weighting.tables
        limit = calibration.Z_LIMIT_WITH_SUPPORT if knows_support else calibration.Z_LIMIT
        return np.where(self.clipped > 0, np.inf, -limit)

    def _judged(self, estimator: Estimator) -> list[tuple[Verdict, str | None]]:
        sums, case, plan = self.sums, self.case, self.plan
        trust, interval = self.trust(estimator), self.interval(estimator, self.alpha)
        width, (lowest, highest) = interval.upper - interval.lower, self.returns
        mismatched = np.zeros(len(sums), dtype=bool)
        if estimator.needs_model:
            mismatched = plan.learners[self.name].contradicted(sums, case)
        columns = {
            "units": common.final_ratios(sums, case).units,
            "ess": trust.ess,
            "miss": trust.miss,
            "z": trust.z,
            "mean_weight": trust.mean_weight,
            "widening": divide(width, normal_width(interval.estimate, self.alpha), np.inf),
            "unseen": np.nan_to_num(self.unseen),
            "clipped": self.clipped,
            "weightless": self.trust(WIS).ess == 0,
            "mismatched": mismatched,
            "constant": highest - lowest <= 1e-14 * np.abs(highest) + 1e-100,
        }
        unit = "cluster" if case.clustered else "episode"
        learned_here = was_learned_here(sums, plan.weighting, self.name)
        estimated = plan.estimated and self.name != LOGGED
        return [
            judge(
                Evidence(
                    **dict(zip(columns, row, strict=True)),
                    unit=unit,
                    learned_here=learned_here,
                    estimated=estimated,
                )
            )
            for row in zip(*(column.tolist() for column in columns.values()), strict=True)
        ]

    def _route(self) -> tuple[list[Estimator], Estimator, Estimator]:
        """The estimators to show, the headline, and the best one that needs no model."""
        natural = WIS if common.rewards_come_last(self.sums, self.case) else WPDIS
        if self.name == LOGGED:
            return [MEAN], MEAN, natural
        shown = list(self.plan.options.estimators)
        if not shown:
            suited = self.plan.defaults(self.case)
            shown = [estimator for estimator in suited if self.estimate(estimator)]
        sampling = next((each for each in (natural, WPDIS, WIS) if each in shown), None)
        if WDR in shown and self.estimate(WDR):
            return shown, WDR, sampling or natural
        if sampling is None:
            # In place of a `wdr` that cannot be had, the best that can.
            shown.append(sampling := natural if WDR in shown else WIS)
        return shown, sampling, sampling
