"""One policy's estimates, which of them leads, and the verdict on it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from offpolicy.arrays import Flags, Floats, divide
from offpolicy.audits import Objection
from offpolicy.audits.cuts import CONTINUED_BY_A_MODEL
from offpolicy.audits.fitted_logger import fit_objections
from offpolicy.estimators import MEAN, WDR, WIS, WPDIS, Estimator
from offpolicy.estimators.wdr import misfit
from offpolicy.evaluation.leading import ByWeights, Lead
from offpolicy.evaluation.model_faults import model_fault
from offpolicy.evaluation.plan import Plan
from offpolicy.inference import calibration
from offpolicy.inference.choices import choice_statistics, mass_unseen
from offpolicy.inference.estimate import Estimate
from offpolicy.inference.interval import Interval, normal_width
from offpolicy.inference.ranges import allowed_range, plausible_range
from offpolicy.inference.sequential import error_rate_of_one_look
from offpolicy.inference.smoothing import smoothing_reach, smoothing_statistics
from offpolicy.inference.support import (
    Unseen,
    forgone_share,
    highest_share,
    is_checked,
    lost_by_clipping,
    unseen_mass,
)
from offpolicy.inference.trust import Trust, TrustKind, logged_trust, plain_trust
from offpolicy.inference.verdict import Evidence, Verdict, judge
from offpolicy.markov.answer import ModelAnswer
from offpolicy.markov.question import Question
from offpolicy.policy.distribution import is_full
from offpolicy.policy.kinds import LOGGED
from offpolicy.report.wording import MOST_UNRANKED
from offpolicy.sums import common
from offpolicy.sums.statistic import Case, Sums


class Appraisal:
    """What the sums of a whole log say about one case. Every array is by segment.

    Attributes:
        unseen_actions: The policy's probability on unseen actions, if it has any in a logged state.
        returns: The range of returns that intervals allow for, and `allowed` that of any value.
        model_fault: Why a model does not lead, though there is one.
        lead: Its Markov model's answer, if one is wanted, which may take the headline's place.
        shown: The estimators that the policy is reported by.
        headline: The one of them to read.
        sampling: The one by which it is compared with a policy that has no model.
    """

    def __init__(self, sums: Sums, case: Case, plan: Plan, unseen: Unseen | None) -> None:
        self.sums, self.case, self.plan, self.unseen_actions = sums, case, plan, unseen
        candidates = len(case.policies) - 1
        # The best of many is chosen for its luck too, so their values' intervals hold together.
        together = candidates if candidates > MOST_UNRANKED and case.policy != LOGGED else 1
        self.name, self.alpha = case.policy, self.error_rate(together)
        self._estimates: dict[Estimator, Estimate | None] = {}
        self._trusts: dict[TrustKind, Trust] = {}
        self._intervals: dict[tuple[Estimator, float], Interval] = {}
        self._verdicts: dict[Estimator, list[tuple[Verdict, str | None]]] = {}
        self.returns, self.allowed = self._ranges()
        self.lead: Lead | None = None
        self.model_fault = self._model_fault()
        self.shown, self.headline, self.sampling = self._route()

    def error_rate(self, intervals: int) -> float:
        """The error rate of each of so many intervals that are to hold together."""
        options, episodes = self.plan.options, self.plan.size_of(self.sums)
        alpha, planned = (1 - options.confidence) / intervals, options.planned_for(episodes)
        return error_rate_of_one_look(alpha, episodes, planned) if planned else alpha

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
            # After clipping, any shortfall of the mean weight counts.
            z_floor = np.where(self.clipped > 0, np.inf, -self.z_limit)
            own = estimator.trust.of(self.sums, self.case, z_floor)
            miss = np.max([own.miss, np.nan_to_num(self.unseen), self.clipped], axis=0)
            self._trusts[estimator.trust] = replace(own, miss=miss)
        return self._trusts[estimator.trust]

    def least_trust(self, estimator: Estimator, alpha: float) -> Trust:
        """The trust that an interval goes by: with as much unseen as chance allows."""
        trust, units = self.trust(estimator), logged_trust(self.sums, self.case).ess
        unseen = highest_share(np.nan_to_num(self.unseen), units, alpha)
        return replace(trust, miss=np.maximum(trust.miss, unseen))

    def interval(self, estimator: Estimator, alpha: float) -> Interval:
        if (estimator, alpha) not in self._intervals:
            estimate = self.estimate(estimator)
            assert estimate
            self._intervals[estimator, alpha] = self.interval_around(estimate, estimator, alpha)
        return self._intervals[estimator, alpha]

    def interval_around(self, estimate: Estimate, estimator: Estimator, alpha: float) -> Interval:
        """The interval of an estimate that rests on the estimator's weights and models."""
        # Rewards along the way can take an estimate past every logged return. It needs room there.
        near = (
            np.fmin(estimate.value - 3 * estimate.std_error, self.returns[0]),
            np.fmax(estimate.value + 3 * estimate.std_error, self.returns[1]),
        )
        low, high = np.clip(near, *self.allowed)
        returns = np.minimum(low, self.returns[0]), np.maximum(high, self.returns[1])
        interval = Interval.of(estimate, self.least_trust(estimator, alpha), returns, alpha)
        if smoothing_statistics(self.plan.weighting, self.case):
            return interval.widened(*smoothing_reach(self.sums, self.case, alpha))
        if (misfit := self._misfit) is not None:
            return interval.widened(misfit, misfit)
        return interval

    def beside_logger(self, logged: "Appraisal", alpha: float) -> tuple[Interval, Interval]:
        """Its interval and the logger's, in the forms whose difference is the lift."""
        leader = self.headline
        ours, theirs = self.estimate(leader), logged.estimate(leader)
        if theirs is None and leader.beside_logger:
            forms = leader.beside_logger(self.sums, self.case)
            # Only the doubly robust form is safe from errors in fitted propensities.
            ours, theirs = (
                forms.robust if self.plan.has_fitted_logger else forms.for_lift(),
                forms.logged,
            )
        assert ours
        assert theirs
        # The episodes in which the two differ most may show a tail that the whole log hides.
        old = Interval.of(theirs, logged.least_trust(leader, alpha), self.returns, alpha)
        return self.interval_around(ours, leader, alpha), old

    def bounds(self, estimator: Estimator) -> tuple[Floats, Floats]:
        """The hull of the estimator's own interval and the headline's, which alone is proven."""
        own, leading = (self.interval(each, self.alpha) for each in (estimator, self.headline))
        ends = [own.estimate.value, leading.estimate.value]
        lower = np.fmin.reduce([own.lower, leading.lower, *ends])
        upper = np.fmax.reduce([own.upper, leading.upper, *ends])
        known = self.answered(self.headline) & self.is_allowed(own.estimate.value)
        lower, upper = np.where(known, np.clip([lower, upper], *self.allowed), np.nan)
        return lower, upper

    def is_allowed(self, value: Floats) -> Flags:
        """Where a value is one that the rewards allow, but for rounding."""
        low, high = self.allowed
        slack = 1e-9 * np.abs(self.returns).max(axis=0)
        is_allowed: Flags = (low - slack <= value) & (value <= high + slack)
        return is_allowed

    def take(self, answer: ModelAnswer, question: Question) -> None:
        """Sets a Markov model's answer beside the weights'."""
        weights = self.answered(self.headline), self.bounds(self.headline), self.allowed
        objections = self.plan.objections(self.sums, self.case)
        is_assumed = self.plan.options.assume is not None
        self.lead = Lead(
            answer,
            question,
            self.sums,
            self.case,
            ByWeights(*weights, objections),
            self.alpha,
            is_assumed,
        )

    @property
    def model_leads(self) -> Flags:
        return self.lead.leads if self.lead else np.zeros(len(self.sums), dtype=bool)

    @property
    def ess(self) -> Floats:
        """The effective sample size that the headline's verdict used."""
        own = self.trust(self.headline).ess
        return np.where(self.lead.leads, self.lead.answer.ess, own) if self.lead else own

    def answered(self, estimator: Estimator) -> Flags:
        return np.array([verdict != "insufficient" for verdict, _ in self.verdicts(estimator)])

    def verdicts(self, estimator: Estimator) -> list[tuple[Verdict, str | None]]:
        if estimator not in self._verdicts:
            self._verdicts[estimator] = self._judged(estimator)
        return self._verdicts[estimator]

    @cached_property
    def unseen(self) -> Floats:
        """The chance that an episode meets an unseen action; NaN if that cannot be known."""
        is_table = self.name != LOGGED and self.name in self.plan.weighting.tables
        unseen = np.full(len(self.sums), 0.0 if is_table else np.nan)
        if self.unseen_actions:
            met = self.sums[unseen_mass(self.name, self.unseen_actions)].values
            unseen = np.minimum(met / common.sample_size(self.sums, self.case), 1.0)
        if (by_row := mass_unseen(self.sums, self.case, self.plan.weighting)) is not None:
            unseen = np.fmax(unseen, by_row)
        if self.plan.has_fitted_logger and self.name != LOGGED and self.plan.options.clip is None:
            # A fit smooths over small holes in the overlap, which then show in the mean weight.
            own = plain_trust(self.sums, self.case, np.zeros(len(self.sums)))
            is_short = own.z < -calibration.Z_LIMIT
            unseen = np.where(is_short, np.fmax(unseen, 1 - own.mean_weight), unseen)
        return np.where(self._forgone > 0, np.fmax(unseen, self._forgone), unseen)

    @cached_property
    def has_checked_support(self) -> bool:
        weighting = self.plan.weighting
        return bool(choice_statistics(weighting, self.case)) or is_checked(
            self.sums, self.name, weighting
        )

    @property
    def z_limit(self) -> float:
        """The standard errors past which a mean weight other than 1 counts as missed mass."""
        return calibration.Z_LIMIT_WITH_SUPPORT if self.has_checked_support else calibration.Z_LIMIT

    @cached_property
    def _forgone(self) -> Floats:
        return forgone_share(self.sums, self.case)

    @cached_property
    def clipped(self) -> Floats:
        """The share of the weight that clipping removed."""
        if self.plan.options.clip is None or self.name == LOGGED:
            return np.zeros(len(self.sums))
        lost = self.sums[lost_by_clipping(self.name)].values
        lost = lost / common.sample_size(self.sums, self.case)
        return divide(lost, lost + plain_trust(self.sums, self.case, lost).mean_weight)

    @cached_property
    def _misfit(self) -> Floats | None:
        """The bias that fitted propensities may leave; None without them, or if it is unknown."""
        is_robust = self.headline is WDR and is_full(self.plan.weighting.targets.get(self.name))
        if not (self.plan.has_fitted_logger and self.case.one_step and is_robust):
            return None
        return misfit(self.sums, self.case)

    def _objections(self) -> list[Objection]:
        found = self.plan.objections(self.sums, self.case)
        if not self.plan.has_fitted_logger or self.name == LOGGED:
            return found
        error = None if self._misfit is None else self.interval(WDR, self.alpha).estimate.std_error
        labels = [
            column.label for column in self.plan.weighting.columns if column.role == "features"
        ]
        overlap, *others = fit_objections(self.sums, self.case, self.unseen, error, labels)
        return [overlap, *found, *others]

    def _ranges(self) -> tuple[tuple[Floats, Floats], tuple[Floats, Floats]]:
        return plausible_range(self.sums, self.case), allowed_range(self.sums, self.case)

    def _judged(self, estimator: Estimator) -> list[tuple[Verdict, str | None]]:
        sums, case, plan = self.sums, self.case, self.plan
        trust, interval = self.trust(estimator), self.interval(estimator, self.alpha)
        width, (lowest, highest) = interval.upper - interval.lower, self.returns
        if smoothing_statistics(plan.weighting, case):
            width = width - np.add(*smoothing_reach(sums, case, self.alpha))
        mismatched = np.zeros(len(sums), dtype=bool)
        if estimator.needs_model:
            mismatched = plan.learners[self.name].contradicted(sums, case)
        objections = np.full(len(sums), None)
        for objection in reversed(self._objections()):
            objections[np.broadcast_to(objection.where, len(sums))] = objection.message
        columns = {
            "objection": objections,
            "model_may_help": self._model_may_help(),
            "forgone": self._forgone,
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
        estimated = plan.estimated and self.name != LOGGED
        return [
            judge(
                Evidence(
                    **dict(zip(columns, row, strict=True)),
                    unit=unit,
                    one_step=case.one_step,
                    estimated=estimated,
                )
            )
            for row in zip(*(column.tolist() for column in columns.values()), strict=True)
        ]

    def _model_may_help(self) -> Flags:
        """Where a Markov model could be fitted, and nothing but the weights or the cuts objects."""
        plan, case = self.plan, self.case
        applies = plan.assumption is None and case.metric.is_mean and not case.one_step
        applies &= bool(plan.setting.hints.state or plan.has_features) and not plan.options.slate
        may_help = common.episode_counts(self.sums) >= calibration.LEAST_ESS
        for objection in self._objections():
            may_help &= np.logical_not(objection.where) | (objection.rule in CONTINUED_BY_A_MODEL)
        return may_help & applies & (self.name != LOGGED)

    def _model_fault(self) -> str | None:
        is_wanted = self.name != LOGGED and WDR in self.plan.estimators(self.case)
        if not (is_wanted and self.name in self.case.modelled):
            return None
        ess, span = self.trust(WDR).ess, np.ptp(self.returns, axis=0)
        return model_fault(self.sums, self.case, self.plan, ess, span, self.is_allowed)

    def _route(self) -> tuple[list[Estimator], Estimator, Estimator]:
        """The estimators to show, the headline, and the best one that needs no model."""
        if own := self.plan.own_estimators(self.case):
            return own, own[-1], own[-1]
        is_whole = common.rewards_come_last(self.sums, self.case) and not self.plan.options.by_slot
        natural = WIS if is_whole else WPDIS
        if self.name == LOGGED:
            return [MEAN], MEAN, natural
        if self.plan.options.is_average:
            return [WIS], WIS, WIS
        shown = list(self.plan.options.estimators)
        if not shown:
            suited = self.plan.defaults(self.case)
            shown = [estimator for estimator in suited if self.estimate(estimator)]
        sampling = next((each for each in (natural, WPDIS, WIS) if each in shown), None)
        if WDR in shown and self.estimate(WDR) and not self.model_fault:
            return shown, WDR, sampling or natural
        if sampling is None:
            # In place of a `wdr` that cannot be had, the best that can.
            shown.append(sampling := natural if WDR in shown or self.plan.options.by_slot else WIS)
        return shown, sampling, sampling
