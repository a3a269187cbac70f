"""The options resolved against a log: which columns are read, and what is fitted to them."""

from collections.abc import Mapping
from concurrent.futures import Executor

from offpolicy.audits import Setting
from offpolicy.errors import OptionError
from offpolicy.evaluation.assumption import Assumption
from offpolicy.evaluation.combinations import refuse_meaningless
from offpolicy.evaluation.learners import action_coding, learners_for, wants_q
from offpolicy.evaluation.metrics import bound_metrics
from offpolicy.evaluation.options import Bandwidth, Options
from offpolicy.evaluation.plan import Plan
from offpolicy.features.sample import feature_columns
from offpolicy.learners.tabular import MOST_STATES
from offpolicy.logs import Column, Logs
from offpolicy.logs.columns import names_in, reveals
from offpolicy.logs.elapsed import Elapsed, Timing
from offpolicy.logs.hints import Hints
from offpolicy.policy.deterministic import Chosen
from offpolicy.policy.hindsight import refuse_hindsight
from offpolicy.policy.kernel import Smoothed
from offpolicy.policy.weighting import TargetSource, Weighting


def plan_for(
    logs: Logs, targets: Mapping[str, TargetSource], options: Options, executor: Executor | None
) -> Plan:
    """Binds the metrics, policies and models to the log, or refuses what does not fit it."""
    logs.structure()
    refuse_meaningless(logs, targets, options)
    metrics, columns = bound_metrics(logs, options.metrics, options.reward_range)
    refuse_hindsight(targets.values(), [*logs.present("action"), *columns])
    targets = _smoothed(targets, options.bandwidth, columns)
    clusters = logs.assign("cluster", options.cluster or ())
    columns += logs.present("sample_weight") + logs.assign("by", options.by) + clusters
    _refuse_outcomes_as_segments(logs, columns)
    flags, timing = [] if logs.bandit else logs.present("terminated", "truncated"), None
    if options.gamma_per is not None:
        timing = Timing(Elapsed.of(logs, options.gamma_per), options.gamma)
        columns.append(timing.elapsed.column)
    known = [*logs.structure(), *columns, *flags, *(logs.window.columns if logs.window else ())]

    weighting = _weighting(logs, targets, options, known, executor)
    columns += [*flags, *weighting.columns]
    if any(target.training for target in weighting.everyone):
        columns += logs.present("reward")
    hints = Hints.of(logs, known + weighting.columns)
    if options.cluster is None and hints.user:
        clusters = [hints.user]

    coding, assumption = action_coding(logs, options, weighting, executor), None
    learners = learners_for(logs, options, weighting, hints.state, clusters, coding)
    if options.wants_markov:
        clock = hints.time if flags or options.is_average else None
        assumption = Assumption.of(logs, options, weighting, coding, clock, executor)
        columns += assumption.columns

    columns += clusters
    if targets or options.horizon or assumption:
        needs_time = logs.estimated or not (logs.bandit or flags)
        columns += filter(None, [hints.action, hints.time if needs_time else None, *hints.state])
    is_testable = targets and logs.has("action") and not (logs.estimated or logs.density)
    if tested := feature_columns(logs) if is_testable else []:
        columns += tested + logs.present("action")
    columns += [column for learner in learners.values() for column in learner.columns]
    return Plan(
        options=options,
        weighting=weighting,
        columns=columns,
        metrics=metrics,
        learners=learners,
        setting=Setting(
            weighting,
            hints,
            logs.density,
            options.horizon,
            bool(flags),
            logs.has("sample_weight"),
            slate=options.slate,
            features=tuple(column.label for column in tested),
            clusters=tuple(column.name for column in clusters),
        ),
        clusters=clusters,
        bandit=logs.bandit,
        estimated=logs.estimated and bool(targets),
        has_window=logs.window is not None,
        has_features=logs.has("features"),
        timing=timing,
        assumption=assumption,
    )


def _weighting(
    logs: Logs,
    targets: Mapping[str, TargetSource],
    options: Options,
    known: list[Column],
    executor: Executor | None,
) -> Weighting:
    """A logger that is fitted to features needs the clusters first, since those share a fold."""
    clusters, has_features = options.cluster or (), logs.has("features")
    if options.cluster is None and has_features:
        user = Hints.of(logs, known + logs.present("action")).user
        clusters = [user.source] if user else []
    counts_states = (wants_q(options) or options.wants_markov) and not has_features
    return Weighting.of(logs, targets, executor, MOST_STATES * counts_states, clusters, options.by)


def _smoothed(
    targets: Mapping[str, TargetSource], bandwidth: Bandwidth | None, rewards: list[Column]
) -> Mapping[str, TargetSource]:
    if bandwidth is None:
        return targets
    width = None if isinstance(bandwidth, str) else float(bandwidth)
    return {
        n: Smoothed(t.column, width, tuple(rewards)) if isinstance(t, Chosen) else t
        for n, t in targets.items()
    }


def _refuse_outcomes_as_segments(logs: Logs, columns: list[Column]) -> None:
    segments = [c.source for c in columns if c.role == "by"]
    for outcome in [*logs.present("action", "reward"), *(c for c in columns if c.role == "metric")]:
        if any(reveals(segment, outcome.source) for segment in segments):
            raise OptionError(
                f"--by {names_in(outcome.source)[0]} names the {outcome.role}, which a new policy "
                "would change. A segment must be known before the first action."
            )
