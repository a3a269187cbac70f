"""The passes of an evaluation over a log: the same on threads or a cluster, with a cache or not."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from offpolicy.cache.memo import Reuse
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.open_episodes import activity
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.results.conclusion import conclude
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.evaluation.work import Work
from offpolicy.inference.support import unseen_actions, unseen_mass
from offpolicy.logs import Batches, Logs
from offpolicy.parallel import ordered_map
from offpolicy.policy.weighting import TargetSource
from offpolicy.sums.common import step_counts
from offpolicy.sums.heaviest import Heaviest
from offpolicy.sums.rows import Predictor
from offpolicy.sums.statistic import Case, Statistic, Summary, Sums

# Predictors that hold more numbers than this together are applied in several passes.
_MOST_PREDICTOR_SIZE = 1 << 25
_STEPS_WORTH_A_THREAD = 20_000

Fitted: TypeAlias = list[tuple[Case, Predictor]]


@dataclass(frozen=True)
class Assessment:
    """An evaluation, and what a job tells about how it came to be.

    Attributes:
        running: How many of the episodes are still running; None without a window.
        batches: How many batches were selected.
        reused: How many of those had their summaries in the cache.
    """

    evaluation: Evaluation
    running: int | None
    batches: int
    reused: int


def assess(
    logs: Logs, targets: Mapping[str, TargetSource], options: Options, executor: Executor | None
) -> Assessment:
    """Add up what needs no fit, fit, add up the rest, and conclude."""
    plan = Plan.of(logs, targets, options, executor)
    numbers = [metric.column for metric in plan.metrics]
    numbers += [column.name for learner in plan.learners.values() for column in learner.columns]
    work = Work(plan.weighting, options.gamma, options.clip, numbers)
    with Batches(logs, plan.columns, executor) as batches:
        steps = sum(task.rows for task in batches.tasks) if logs.window else batches.reader.rows
        sums, reused = _first_pass(
            batches, work, plan.first_statistics(plan.cases(steps, plan.bandit))
        )
        if logs.window:
            # Only now is it known how many rows the window holds, which sets the size of samples.
            steps = int(step_counts(sums).sum())
            wanted = plan.first_statistics(plan.cases(steps, plan.bandit))
            if not all(each in sums for each in wanted):
                sums, reused = _first_pass(batches, work, wanted)
        appraisals = _appraised(batches, work, plan, sums, steps)
        evaluation = conclude(plan, appraisals, batches.reader.file_of)
        running = sums[activity()].running(batches.tasks.newest) if logs.window else None
        return Assessment(evaluation, running, len(batches.tasks), reused)


def _first_pass(batches: Batches, work: Work, wanted: list[Statistic[Any]]) -> tuple[Sums, int]:
    facts = "first pass", work.facts, [each.facts for each in wanted]
    # A bandit's likeness to the log that a policy was learned from goes by its row numbers.
    by_position = batches.logs.bandit and any(t.trained_on for t in work.weighting.tables.values())
    summary, reused = batches.reduce(
        replace(work, statistics=wanted).summary,
        Summary.merge,
        "Weighing episodes",
        Reuse(facts, _moved, by_position),
    )
    return Sums.of(wanted, summary), reused


def _moved(summary: Summary, rows: int) -> Summary:
    """The summary of the same batch, if it lay so many rows further on in the log."""
    pooled = (each.moved(rows) if isinstance(each, Heaviest) else each for each in summary.pooled)
    return replace(summary, pooled=tuple(pooled))


def _appraised(batches: Batches, work: Work, plan: Plan, sums: Sums, steps: int) -> list[Appraisal]:
    """Every case, after the passes that apply the predictors and look for unseen actions."""
    cases = plan.cases(steps, sums.horizon == 1)
    shared = {(plan.learners.get(case.policy), case.metric): case for case in cases}
    fits = {key: key[0].fit(sums, case) for key, case in shared.items() if key[0]}
    fit_of = {
        c.policy: fit for c in cases if (fit := fits.get((plan.learners.get(c.policy), c.metric)))
    }
    cases = plan.cases(steps, sums.horizon == 1, fit_of)

    def fitted(case: Case) -> tuple[Case, Predictor]:
        fit = fits[plan.learners[case.policy], case.metric]
        assert fit, "a learner fits for all metrics or for none"
        return case, fit(case.policy)

    unseen = {case: unseen_actions(sums, case, plan.weighting) for case in cases}
    waiting = [unseen_mass(case.policy, found) for case, found in unseen.items() if found]
    modelled = [case for case in cases if case.policy in case.modelled]
    for group in _groups((ordered_map if steps > _STEPS_WORTH_A_THREAD else map)(fitted, modelled)):
        wanted = [each for case, _ in group for each in plan.model_statistics(case)]
        wanted = plan.in_order(each for each in [*wanted, *waiting] if each not in sums)
        if wanted:
            predictors = {(case.policy, case.metric): predictor for case, predictor in group}
            policies = [c.policy for c in cases if (c.policy, c.metric) in predictors or unseen[c]]
            work = replace(work, statistics=wanted, predictors=predictors)
            sums |= Sums.of(wanted, _later_pass(batches, work, policies))
    return [Appraisal(sums, case, plan, unseen[case]) for case in cases]


def _groups(fitted: Iterator[tuple[Case, Predictor]]) -> Iterator[Fitted]:
    """The predictors, as many at a time as fit in memory. There is always at least one group."""
    group: Fitted = []
    for case, predictor in fitted:
        if sum(held.size for _, held in group) + predictor.size > _MOST_PREDICTOR_SIZE and group:
            yield group
            group = []
        group.append((case, predictor))
    yield group


def _later_pass(batches: Batches, work: Work, policies: Sequence[str]) -> Summary:
    return batches.reduce_prepared(
        work.summary,
        partial(work.kept, policies=policies),
        work.summary_of_kept,
        Summary.merge,
        "Applying the fit",
        Reuse(("kept", work.facts, policies)),
    )
