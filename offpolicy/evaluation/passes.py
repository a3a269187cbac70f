"""The passes of an evaluation over a log: the same on threads or a cluster, with a cache or not."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import call
from typing import Any, TypeAlias

from offpolicy.audits import Objection
from offpolicy.audits.cuts import CONTINUED_BY_A_MODEL, FollowUp, follow_up
from offpolicy.audits.strata import time_sample
from offpolicy.cache.memo import Reuse
from offpolicy.errors import OptionError, PolicyError
from offpolicy.estimators import WIS
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.kept import Held
from offpolicy.evaluation.measures import appraisal_of
from offpolicy.evaluation.open_episodes import activity
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.results.conclusion import conclude
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.evaluation.results.sensitivity import exposure_statistics
from offpolicy.evaluation.users import Placeholders
from offpolicy.evaluation.work import Work
from offpolicy.inference import calibration
from offpolicy.inference.support import unseen_actions, unseen_mass
from offpolicy.learners.fates import FATES, Fates
from offpolicy.learners.slots import BySlot
from offpolicy.logs import Batches, Logs
from offpolicy.logs.columns import ROW
from offpolicy.markov.answer import MarkovFit, ModelAnswer
from offpolicy.markov.question import Question
from offpolicy.parallel import ordered_map
from offpolicy.policy.kinds import LOGGED
from offpolicy.policy.weighting import TargetSource, is_counted
from offpolicy.sums.common import observed_range, step_counts
from offpolicy.sums.heaviest import Heaviest
from offpolicy.sums.rows import Metric, Predictor
from offpolicy.sums.statistic import Case, Statistic, Summary, Sums

# Predictors that hold more numbers than this together are applied in several passes.
_MOST_PREDICTOR_SIZE = 1 << 25
_STEPS_WORTH_A_THREAD = 20_000

Fitted: TypeAlias = tuple[Case, Predictor | MarkovFit]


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
    """The evaluation. One by segment comes with that of the whole log."""
    plan = Plan.of(logs, targets, options, executor)
    with Batches(logs, plan.columns, executor) as batches:
        found, objections = _assessed(batches, plan)
        if not options.by:
            return found
        overall = _assessed(batches, plan.unsegmented(objections))[0].evaluation
        return replace(found, evaluation=replace(found.evaluation, overall=overall))


def _assessed(batches: Batches, plan: Plan) -> tuple[Assessment, dict[str, list[Objection]]]:
    """Add up what needs no fit, fit, add up the rest, and conclude. Objections are by policy."""
    plan, work, sums, steps, reused = _unfitted(batches, plan)
    objections: dict[str, list[Objection]] = {}
    for case in plan.cases(steps, sums.horizon == 1):
        objections[case.policy] = plan.objections(sums, case)
        _refuse_bad_input(sums, case, objections[case.policy])
    evaluation = conclude(
        plan, _appraised(batches, work, plan, sums, steps), batches.reader.file_of
    )
    running = sums[activity()].running(batches.tasks.newest) if plan.has_window else None
    return Assessment(evaluation, running, len(batches.tasks), reused), objections


def audit(logs: Logs, targets: Mapping[str, TargetSource]) -> list[Objection]:
    """Every objection that an evaluation of these policies would meet, each once."""
    plan = Plan.of(logs, targets, Options(estimators=[WIS]), None)
    with Batches(logs, plan.columns) as batches:
        plan, _, sums, steps, _ = _unfitted(batches, plan)
    cases = plan.cases(steps, sums.horizon == 1)
    found = (objection for case in cases for objection in plan.objections(sums, case))
    return list({objection.message: objection for objection in found}.values())


def _unfitted(batches: Batches, plan: Plan) -> tuple[Plan, Work, Sums, int, int]:
    """The sums that need no fit, the log's rows, and the batches that a cache has spared."""
    plan, work = _surveyed(batches, plan, Work.of(plan))
    steps = sum(task.rows for task in batches.tasks) if plan.has_window else batches.reader.rows
    by_position = any(clock.name == ROW for clock in plan.setting.clocks)
    cases = plan.cases(steps, plan.bandit)
    wanted = plan.first_statistics(cases)
    if plan.has_later_passes and not plan.reads_batches:
        work = replace(work, held=Held.of(batches, steps, work.kept_columns))
    sums, reused = _first_pass(batches, work, wanted, by_position)
    # Only now is it known how many rows a window holds, which sets the size of samples.
    steps = int(step_counts(sums).sum()) if plan.has_window else steps
    placeholders = Placeholders.of(sums, cases) if plan.guesses_users else None
    if placeholders and placeholders.share > 1 - calibration.LARGEST_USER:
        plan, work = replace(plan, clusters=[]), replace(work, clusters=[])
    elif placeholders:
        work = replace(work, placeholders=placeholders)
    wanted = plan.first_statistics(plan.cases(steps, plan.bandit))
    if placeholders or not all(each in sums for each in wanted):
        sums, reused = _first_pass(batches, work, wanted, by_position)
    return plan, work, sums, steps, reused


def _surveyed(batches: Batches, plan: Plan, work: Work) -> tuple[Plan, Work]:
    """The same, knowing what only some questions need first: the cuts, and the span of time."""
    setting = plan.setting
    clocks = [setting.hints.time.name] if plan.estimated and setting.hints.time else []
    # The order of the rows stands in for time where a counted logger has no time role.
    is_table = is_counted(batches.logs) and not plan.has_fitted_logger
    clocks += [ROW] * (plan.estimated and is_table and not batches.logs.has("time"))
    is_cut = setting.horizon is not None and setting.has_end_flags
    wanted: list[Statistic[Any]] = [*map(time_sample, clocks), *[follow_up()] * is_cut]
    if not wanted:
        return plan, work
    sums, _ = _first_pass(batches, work, wanted, by_position=ROW in clocks)
    found = tuple(filter(None, (sums[time_sample(name)].clock(name) for name in clocks)))
    plan = replace(plan, setting=replace(setting, clocks=found))
    return plan, replace(work, follow_up=FollowUp.of(sums) if is_cut else None)


def _refuse_bad_input(sums: Sums, case: Case, objections: list[Objection]) -> None:
    lowest, highest = observed_range(sums, case.metric)
    (low, high), slack = case.metric.bounds, 1e-9 * max(-lowest.min(), highest.max())
    if lowest.min() < low - slack or highest.max() > high + slack:
        raise OptionError(
            f"The log has returns from {lowest.min():.6g} to {highest.max():.6g}, outside the "
            f"reward_range of {low:g} to {high:g}. Give the bounds of a whole episode's return."
        )
    if case.metric.per and (least := observed_range(sums, case.metric.per)[0].min()) < 0:
        raise OptionError(
            f"Metric {case.metric.name!r} is per {case.metric.per.name!r}, which is {least:.6g} "
            "for some episode. Divide by a count or an amount that is never negative."
        )
    for objection in objections:
        if objection.kind == "ambiguous":
            raise PolicyError(objection.message)


def _first_pass(
    batches: Batches, work: Work, wanted: list[Statistic[Any]], by_position: bool
) -> tuple[Sums, int]:
    facts = "first pass", work.facts, [each.facts for each in wanted]
    # A bandit's likeness to the log that a policy was learned from goes by its row numbers.
    by_position |= batches.logs.bandit and any(t.training for t in work.weighting.everyone)
    if work.held:
        work.held.clear()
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
    shared = {(plan.learner(case), case.metric): case for case in cases}
    fits = {key: key[0].fit(sums, case) for key, case in shared.items() if key[0]}

    def modelled_in(metric: Metric) -> tuple[str, ...]:
        return tuple(
            c.policy for c in cases if c.metric == metric and fits.get((plan.learner(c), metric))
        )

    by_metric = {metric: modelled_in(metric) for metric in plan.metrics}
    cases = [replace(case, modelled=by_metric[case.metric]) for case in cases]

    def fitted(case: Case) -> tuple[Case, Predictor]:
        fit = fits[plan.learner(case), case.metric]
        assert fit
        page = case.metric if plan.options.slate == "additive" else None
        return case, BySlot(fit(case.policy), page) if plan.options.by_slot else fit(case.policy)

    work, sums, question, markov = _with_markov(batches, work, plan, sums, cases)
    unseen = {case: unseen_actions(sums, case, plan.weighting) for case in cases}
    waiting = [unseen_mass(case.policy, found) for case, found in unseen.items() if found]
    modelled = [case for case in cases if case.policy in case.modelled]
    mapped = ordered_map if steps > _STEPS_WORTH_A_THREAD else map
    answers: dict[Case, ModelAnswer] = {}
    jobs: list[Callable[[], Fitted]] = [*(partial(fitted, c) for c in modelled), *markov]
    for group in _groups(mapped(call, jobs)):
        predictors = {(c.policy, c.metric): p for c, p in group if not isinstance(p, MarkovFit)}
        models = {c: model for c, model in group if isinstance(model, MarkovFit)}
        ready = [c for c in cases if (c.policy, c.metric) in predictors or c not in modelled]
        wanted = [e for c in modelled if c in ready for e in plan.model_statistics(c)]
        wanted += [each for model in models.values() for each in model.statistics]
        wanted += [each for case in ready for each in exposure_statistics(sums, plan, case)]
        wanted += [each for case in cases for each in plan.later_statistics(sums, case)]
        sums = _added(batches, replace(work, predictors=predictors), plan, sums, wanted + waiting)
        answers |= {case: model.answer(sums) for case, model in models.items()}
        sums = sums.without(each for model in models.values() for each in model.statistics)
    while wanted := [each for case in cases for each in plan.later_statistics(sums, case)]:
        sums = _added(batches, work, plan, sums, wanted)
    appraisals = [appraisal_of(sums, case, plan, unseen[case]) for case in cases]
    for appraisal in (each for each in appraisals if each.case in answers):
        assert question
        appraisal.take(answers[appraisal.case], question)
    return appraisals


def _with_markov(
    batches: Batches, work: Work, plan: Plan, sums: Sums, cases: list[Case]
) -> tuple[Work, Sums, Question | None, list[Callable[[], tuple[Case, MarkovFit]]]]:
    """What the Markov models are asked, the sums that they need, and what fits each.

    If they go on where the log stops, the logger needs one too, and all are counted again without
    the rows that came too near the log's end.
    """
    assumption, options = plan.assumption, plan.options
    if assumption is None or (sums.horizon == 1 and not options.is_average):
        return work, sums, None, []
    if sums.horizon == 1:
        raise OptionError("The average reward needs streams of many steps, and these have one.")
    is_cut = any(o.rule in CONTINUED_BY_A_MODEL for o in plan.objections(sums, cases[0]))
    discount = options.step_discount, plan.timing is not None
    question = Question.of(sums, *discount, options.is_average, options.horizon, is_cut)
    models = {c: assumption.models[c.policy] for c in cases if c.metric.is_mean}
    models = {c: model for c, model in models.items() if question.continued or c.policy != LOGGED}
    wanted = plan.in_order(each for c, model in models.items() for each in model.statistics(c))
    fates = Fates(options.is_average)
    if question.continued and assumption.clock:
        fates = fates.closed_by(sums, assumption.clock.name)
        work = replace(work, inputs={**work.inputs, FATES: fates})
    if wanted := [each for each in wanted if fates.clock or each not in sums]:
        sums |= _first_pass(batches, work, wanted, by_position=False)[0]

    def fit(case: Case) -> tuple[Case, MarkovFit]:
        return case, models[case].fit(sums, case, question)

    return work, sums, question, [partial(fit, case) for case in models]


def _added(
    batches: Batches, work: Work, plan: Plan, sums: Sums, wanted: list[Statistic[Any]]
) -> Sums:
    """The sums with these statistics too, after one more pass if any is new."""
    if not (wanted := plan.in_order(each for each in wanted if each not in sums)):
        return sums
    held, activity = work.held, "Applying the fit"
    work = replace(work, statistics=wanted, held=None)
    if held and held.is_whole:
        summaries = held.map(work.summary_of_kept, activity)
        return sums | Sums.of(wanted, reduce(Summary.merge, summaries))
    if plan.reads_batches:
        return sums | Sums.of(wanted, reduce(Summary.merge, batches.map(work.summary, activity)))
    named = {name for each in wanted for given in each.arguments for name in _names_in(given)}
    policies = [name for name in work.weighting.targets if name in named]
    kept, reuse = partial(work.kept, policies=policies), Reuse[Any](("kept", work.facts, policies))
    summary = batches.reduce_prepared(
        work.summary, kept, work.summary_of_kept, Summary.merge, activity, reuse
    )
    return sums | Sums.of(wanted, summary)


def _names_in(argument: object) -> list[str]:
    return [
        each
        for each in (argument if isinstance(argument, tuple) else (argument,))
        if isinstance(each, str)
    ]


def _groups(fitted: Iterator[Fitted]) -> Iterator[list[Fitted]]:
    """The predictors, as many at a time as fit in memory. There is always at least one group."""
    group: list[Fitted] = []
    for case, predictor in fitted:
        if sum(held.size for _, held in group) + predictor.size > _MOST_PREDICTOR_SIZE and group:
            yield group
            group = []
        group.append((case, predictor))
    yield group
