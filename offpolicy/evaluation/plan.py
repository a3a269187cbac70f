"""The plan of an evaluation: its cases, and the estimators and statistics that each needs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from offpolicy.audits import AUDITS, CUTS, Objection, Setting
from offpolicy.audits.propensities import for_the_whole_log
from offpolicy.estimators import ESTIMATORS, WDR, WIS, WPDIS, Estimator
from offpolicy.estimators.distribution import QUANTILE, TAIL_MEAN
from offpolicy.estimators.dr import DR
from offpolicy.estimators.pdis import PDIS
from offpolicy.estimators.pseudo_inverse import PI, WPI
from offpolicy.estimators.ratio import RATIO
from offpolicy.evaluation.assumption import Assumption
from offpolicy.evaluation.open_episodes import activity
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.users import weight_spread
from offpolicy.inference.choices import choice_statistics
from offpolicy.inference.leftover import leftover
from offpolicy.inference.overlap import overlap
from offpolicy.inference.ranges import range_statistics
from offpolicy.inference.smoothing import smoothing_statistics
from offpolicy.inference.support import support_statistics
from offpolicy.learners.base import Learner
from offpolicy.logs import Column
from offpolicy.logs.elapsed import Timing
from offpolicy.policy.fitted_logger import FittedLogger
from offpolicy.policy.kinds import LOGGED
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.common import episode_counts, log_statistics, step_counts, time_discounts
from offpolicy.sums.heaviest import heaviest
from offpolicy.sums.rows import Metric
from offpolicy.sums.statistic import Case, Statistic, Sums


@dataclass(frozen=True, eq=False)
class Plan:
    """What an evaluation reads and adds up.

    Attributes:
        columns: Every column that is read.
        learners: By policy, what gives it a Q̂. If the logger's table allows it, the logger has
            one too, so that it can be compared by `wdr`.
        setting: What the audits go by.
        clusters: The columns whose values tie episodes together.
        estimated: Whether the propensities are estimates.
        timing: What discounts the rows by their time, if γ is not for each step.
        assumption: The Markov models, if they are wanted.
        segmented: False to look at the whole log, though it has `by` columns.
        inherited: For that look, by policy, what its segments have shown against it.
    """

    options: Options
    weighting: Weighting
    columns: list[Column]
    metrics: list[Metric]
    learners: dict[str, Learner]
    setting: Setting
    clusters: list[Column]
    bandit: bool
    estimated: bool
    has_window: bool
    has_features: bool
    timing: Timing | None
    assumption: Assumption | None
    segmented: bool = True
    inherited: Mapping[str, Sequence[Objection]] = field(default_factory=dict)

    @property
    def guesses_users(self) -> bool:
        """Whether the clusters are those of a column that only has a name like `user_id`."""
        return self.options.cluster is None and bool(self.clusters)

    @property
    def has_fitted_logger(self) -> bool:
        return isinstance(self.weighting.logger, FittedLogger)

    @property
    def has_later_passes(self) -> bool:
        """Whether models or quantiles are likely to need the rows of longer episodes again."""
        are_means = all(metric.level is None for metric in self.metrics)
        has_models = any(learner.fits_several_steps for learner in self.learners.values())
        return has_models or self.assumption is not None or not are_means

    @property
    def reads_batches(self) -> bool:
        """Whether those passes need more of a batch than can be kept, such as its features."""
        by_learners = any(learner.reads_batches for learner in self.learners.values())
        return by_learners or self.has_fitted_logger

    def cases(self, steps: int, one_step: bool, modelled: Iterable[str] = ()) -> list[Case]:
        """Every policy under every metric, the logger first, on a log of about so many steps."""
        policies, options, fitted = (LOGGED, *self.weighting.targets), self.options, tuple(modelled)
        controlled = self.has_features and not self.estimated and options.clip is None
        shared = options.step_discount, one_step, bool(self.clusters), steps, controlled
        return [
            Case(policy, metric, policies, fitted * metric.is_mean, *shared)
            for policy in policies
            for metric in self.metrics
        ]

    def size_of(self, sums: Sums) -> int:
        """What grows from one look to the next: the episodes, or the steps of endless streams."""
        return int((step_counts if self.options.is_average else episode_counts)(sums).sum())

    def learner(self, case: Case) -> Learner | None:
        """Models are of means."""
        return self.learners.get(case.policy) if case.metric.is_mean else None

    def own_estimators(self, case: Case) -> list[Estimator]:
        """Those of a question that the usual ones cannot answer, the headline last."""
        metric = case.metric
        if not metric.is_mean:
            return [RATIO if metric.per else TAIL_MEAN if metric.tail else QUANTILE]
        return [PI, WPI] if self.options.slate == "additive" and case.policy != LOGGED else []

    def defaults(self, case: Case) -> list[Estimator]:
        """The estimators that suit the log, for when none is named."""
        if self.options.by_slot:
            return [PDIS, WPDIS, DR, WDR]
        suited = ("all",) if case.one_step else ("all", "multi-step")
        return [each for each in ESTIMATORS.values() if each.by_default in suited]

    def estimators(self, case: Case) -> list[Estimator]:
        """All that the policy may be shown or compared by."""
        if own := self.own_estimators(case):
            return [*own, WIS, *[WPDIS] * case.metric.is_mean]
        if self.options.is_average:
            return [WIS]
        wanted = list(self.options.estimators) or self.defaults(case)
        # A policy that gets no model falls back on `wpdis`.
        needs_steps = self.options.by_slot or any(e.needs_model or e is WPDIS for e in wanted)
        if case.policy == LOGGED:
            wanted = [WDR] if WDR in wanted else []
        return list(dict.fromkeys([*wanted, WIS, *[WPDIS] * needs_steps]))

    def first_statistics(self, cases: Sequence[Case]) -> list[Statistic[Any]]:
        """What needs no fit, each statistic once."""
        wanted = [each for case in cases for each in self._unfitted(case)]
        return self.in_order([*wanted, *[activity()] * self.has_window])

    def model_statistics(self, case: Case) -> list[Statistic[Any]]:
        """What needs the policy's predictor."""
        fitted = (each for each in self.estimators(case) if each.needs_model)
        own = [wanted for estimator in fitted for wanted in estimator.statistics(case)]
        return [
            *own,
            *[leftover(case.policy, case.metric)] * (self.has_fitted_logger and case.one_step),
        ]

    def later_statistics(self, sums: Sums, case: Case) -> list[Statistic[Any]]:
        """What depends on the sums so far, and is not among them yet."""
        wanted = (
            each for estimator in self.estimators(case) for each in estimator.later(sums, case)
        )
        return [each for each in wanted if each not in sums]

    def objections(self, sums: Sums, case: Case) -> list[Objection]:
        # The logger's own value rests on nothing but being followed to the horizon.
        audits = AUDITS if case.policy != LOGGED else (CUTS,) * self._asks_beyond_cuts
        own = [found for audit in audits for found in audit.objections(sums, self.setting, case)]
        return [*own, *self.inherited.get(case.policy, ())]

    def unsegmented(self, objections: Mapping[str, Sequence[Objection]]) -> "Plan":
        """The plan for the whole log, given each policy's objections by segment."""
        inherited = {name: for_the_whole_log(own) for name, own in objections.items()}
        return replace(self, segmented=False, inherited=inherited)

    def in_order(self, statistics: Iterable[Statistic[Any]]) -> list[Statistic[Any]]:
        """Each once, and policy by policy, so that a policy's weights are computed once."""
        places = {name: place for place, name in enumerate((LOGGED, *self.weighting.targets))}

        def place(wanted: Statistic[Any]) -> int:
            policy = wanted.arguments[0] if wanted.arguments else None
            return places[policy] if isinstance(policy, str) and policy in places else len(places)

        return sorted(dict.fromkeys(statistics), key=place)

    @property
    def _asks_beyond_cuts(self) -> bool:
        return self.options.horizon is not None or self.assumption is not None

    def _unfitted(self, case: Case) -> Iterator[Statistic[Any]]:
        yield from log_statistics(case) + range_statistics(case)
        yield from [time_discounts()] * (self.timing is not None)
        yield from self.assumption.first_statistics(case) if self.assumption else ()
        for estimator in self.estimators(case):
            if not estimator.needs_model:
                yield from estimator.statistics(case)
            if case.policy != LOGGED:
                yield from estimator.trust.statistics(case)
        if learner := self.learner(case):
            yield from learner.statistics(case)
        if case.policy == LOGGED and self._asks_beyond_cuts:
            yield from CUTS.statistics(self.setting, case)
        if case.policy != LOGGED:
            yield heaviest(case.policy, self.metrics[0])
            cap, setting = self.options.clip, self.setting
            yield from support_statistics(self.weighting, case.policy, cap, setting.density)
            yield from [weight_spread(case.policy)] * self.guesses_users
            yield from smoothing_statistics(self.weighting, case)
            yield from [overlap(case.policy)] * (self.has_features and not setting.density)
            yield from choice_statistics(self.weighting, case)
            yield from (wanted for audit in AUDITS for wanted in audit.statistics(setting, case))
