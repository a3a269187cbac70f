"""The options resolved against a log: which columns are read, and which statistics are wanted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from offpolicy.audits import AUDITS, CUTS, Objection, Setting
from offpolicy.errors import OptionError, listed
from offpolicy.estimators import ESTIMATORS, WDR, WIS, WPDIS, Estimator
from offpolicy.evaluation.open_episodes import activity
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.users import weight_spread
from offpolicy.inference.choices import choice_statistics
from offpolicy.inference.ranges import range_statistics
from offpolicy.inference.support import support_statistics
from offpolicy.learners.base import Learner
from offpolicy.learners.given import GivenPredictions
from offpolicy.learners.state_means import StateMeans
from offpolicy.learners.tabular import MOST_PAIRS, MOST_STATES, TabularQ
from offpolicy.logs import Column, Logs
from offpolicy.logs.hints import Hints
from offpolicy.policy.kinds import LOGGED
from offpolicy.policy.weighting import TargetSource, Weighting
from offpolicy.sums.common import log_statistics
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

    @classmethod
    def of(
        cls,
        logs: Logs,
        targets: Mapping[str, TargetSource],
        options: Options,
        executor: Executor | None,
    ) -> "Plan":
        logs.structure()
        rewards = logs.columns("reward")
        columns = rewards + logs.present("sample_weight")
        clusters = logs.assign("cluster", options.cluster or ())
        columns += logs.assign("by", options.by) + clusters
        _refuse_outcomes_as_segments(logs, columns)
        flags = [] if logs.bandit else logs.present("terminated", "truncated")
        asked = [estimator.name for estimator in options.estimators if estimator.needs_model]
        wants_q = bool(asked) or not options.estimators
        weighting = Weighting.of(logs, targets, executor, MOST_STATES * wants_q)
        columns += [*flags, *weighting.columns]
        hints = Hints.of(
            logs, [*logs.structure(), *columns, *(logs.window.columns if logs.window else ())]
        )
        learners = _given(logs, options) if wants_q else {}
        if wants_q:
            learners |= _tabular(logs, weighting, bool(asked), skip=options.predictions)
        if hints.state and not options.estimators:
            learners = dict.fromkeys(weighting.targets, StateMeans(hints.state)) | learners
        if asked and targets and not learners and weighting.tables.keys() <= {LOGGED}:
            raise OptionError(
                f"{listed(sorted(asked))} need a policy table to fit Q, or your own predictions "
                "in --q-hat and --v-hat (q_hat=, v_hat=)."
            )
        if options.cluster is None and hints.user:
            clusters = [hints.user]
        needs_time = logs.estimated or not (logs.bandit or flags)
        audited = (
            [hints.action, hints.time if needs_time else None, *hints.state]
            if targets or options.horizon
            else []
        )
        columns += [*clusters, *filter(None, audited)]
        columns += [column for learner in learners.values() for column in learner.columns]
        return cls(
            options=options,
            weighting=weighting,
            columns=columns,
            metrics=[Metric(c.label, c.name, options.reward_range) for c in rewards],
            learners=learners,
            setting=Setting(
                weighting,
                hints,
                logs.density,
                options.horizon,
                bool(flags),
                logs.has("sample_weight"),
            ),
            clusters=clusters,
            bandit=logs.bandit,
            estimated=logs.estimated and bool(targets),
            has_window=logs.window is not None,
        )

    @property
    def guesses_users(self) -> bool:
        """Whether the clusters are those of a column that only has a name like `user_id`."""
        return self.options.cluster is None and bool(self.clusters)

    def cases(self, steps: int, one_step: bool, modelled: Iterable[str] = ()) -> list[Case]:
        """Every policy under every metric, the logger first, on a log of about so many steps."""
        policies, options = (LOGGED, *self.weighting.targets), self.options
        shared = tuple(modelled), options.gamma, one_step, bool(self.clusters), steps
        return [Case(p, metric, policies, *shared) for p in policies for metric in self.metrics]

    def defaults(self, case: Case) -> list[Estimator]:
        """The estimators that suit the log, for when none is named."""
        suited = ("all",) if case.one_step else ("all", "multi-step")
        return [each for each in ESTIMATORS.values() if each.by_default in suited]

    def estimators(self, case: Case) -> list[Estimator]:
        """All that the policy may be shown or compared by."""
        wanted = list(self.options.estimators) or self.defaults(case)
        # A policy that gets no model falls back on `wpdis`.
        needs_steps = any(each.needs_model or each is WPDIS for each in wanted)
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
        return [wanted for estimator in fitted for wanted in estimator.statistics(case)]

    def objections(self, sums: Sums, case: Case) -> list[Objection]:
        # The logger's own value rests on nothing but being followed to the horizon.
        audits = AUDITS if case.policy != LOGGED else (CUTS,) * (self.options.horizon is not None)
        return [found for audit in audits for found in audit.objections(sums, self.setting, case)]

    def in_order(self, statistics: Iterable[Statistic[Any]]) -> list[Statistic[Any]]:
        """Each once, and policy by policy, so that a policy's weights are computed once."""
        places = {name: place for place, name in enumerate((LOGGED, *self.weighting.targets))}

        def place(wanted: Statistic[Any]) -> int:
            policy = wanted.arguments[0] if wanted.arguments else None
            return places[policy] if isinstance(policy, str) and policy in places else len(places)

        return sorted(dict.fromkeys(statistics), key=place)

    def _unfitted(self, case: Case) -> Iterator[Statistic[Any]]:
        yield from log_statistics(case) + range_statistics(case)
        for estimator in self.estimators(case):
            if not estimator.needs_model:
                yield from estimator.statistics(case)
            if case.policy != LOGGED:
                yield from estimator.trust.statistics(case)
        if learner := self.learners.get(case.policy):
            yield from learner.statistics(case)
        if case.policy == LOGGED and self.options.horizon:
            yield from CUTS.statistics(self.setting, case)
        if case.policy != LOGGED:
            yield heaviest(case.policy, self.metrics[0])
            cap, setting = self.options.clip, self.setting
            yield from support_statistics(self.weighting, case.policy, cap, setting.density)
            yield from [weight_spread(case.policy)] * self.guesses_users
            yield from choice_statistics(self.weighting, case)
            yield from (wanted for audit in AUDITS for wanted in audit.statistics(setting, case))


def _refuse_outcomes_as_segments(logs: Logs, columns: list[Column]) -> None:
    segments = {c.source for c in columns if c.role == "by" and isinstance(c.source, str)}
    for outcome in logs.present("action", "reward"):
        if isinstance(outcome.source, str) and outcome.source in segments:
            raise OptionError(
                f"--by {outcome.label} names the {outcome.role}, which a new policy would change. "
                "A segment must be known before the first action."
            )


def _given(logs: Logs, options: Options) -> dict[str, Learner]:
    q_hat, v_hat = (
        logs.assign(role, [pair[side] for pair in options.predictions.values()])
        for side, role in enumerate(("q_hat", "v_hat"))
    )
    return dict(zip(options.predictions, map(GivenPredictions, q_hat, v_hat), strict=True))


def _tabular(
    logs: Logs, weighting: Weighting, is_asked_for: bool, skip: Iterable[str]
) -> dict[str, Learner]:
    state = tuple(logs.labels("state")) if weighting.tables and logs.has("state") else ()
    learners = {
        index: TabularQ(weighting, place, is_asked_for)
        for place, index in enumerate(weighting.indexes)
        # Without the log's whole state a model is poor, and is fitted only when asked for.
        if (is_asked_for or (state and index.state == state))
        and len(index.states) <= MOST_STATES
        and len(index) <= MOST_PAIRS
    }
    tables = {name: table for name, table in weighting.tables.items() if name not in skip}
    served = {name: learners[t.index] for name, t in tables.items() if t.index in learners}
    return {} if served.keys() == {LOGGED} else dict(served)
