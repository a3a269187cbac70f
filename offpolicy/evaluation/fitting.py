"""Fitting the models to the first pass's sums, and the passes that apply them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import call
from typing import TypeAlias

from offpolicy.audits.cuts import CONTINUED_BY_A_MODEL
from offpolicy.errors import OptionError
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.measures import appraisal_of
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.results.sensitivity import exposure_statistics
from offpolicy.evaluation.summing import first_pass, with_statistics
from offpolicy.evaluation.work import Work
from offpolicy.inference.support import unseen_actions, unseen_mass
from offpolicy.learners.fates import FATES, Fates
from offpolicy.learners.slots import BySlot
from offpolicy.logs import Batches
from offpolicy.markov.answer import MarkovFit, ModelAnswer
from offpolicy.markov.question import Question
from offpolicy.parallel import ordered_map
from offpolicy.policy.kinds import LOGGED
from offpolicy.sums.rows import Metric, Predictor
from offpolicy.sums.statistic import Case, Sums

# Predictors that hold more numbers than this together are applied in several passes.
_MOST_PREDICTOR_SIZE = 1 << 25
_STEPS_WORTH_A_THREAD = 20_000

Fitted: TypeAlias = tuple[Case, Predictor | MarkovFit]


def appraised(batches: Batches, work: Work, plan: Plan, sums: Sums, steps: int) -> list[Appraisal]:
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
        sums = with_statistics(
            batches, replace(work, predictors=predictors), plan, sums, wanted + waiting
        )
        answers |= {case: model.answer(sums) for case, model in models.items()}
        sums = sums.without(each for model in models.values() for each in model.statistics)
    while wanted := [each for case in cases for each in plan.later_statistics(sums, case)]:
        sums = with_statistics(batches, work, plan, sums, wanted)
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
        sums |= first_pass(batches, work, wanted, by_position=False)[0]

    def fit(case: Case) -> tuple[Case, MarkovFit]:
        return case, models[case].fit(sums, case, question)

    return work, sums, question, [partial(fit, case) for case in models]


def _groups(fitted: Iterator[Fitted]) -> Iterator[list[Fitted]]:
    """The predictors, as many at a time as fit in memory. There is always at least one group."""
    group: list[Fitted] = []
    for case, predictor in fitted:
        if sum(held.size for _, held in group) + predictor.size > _MOST_PREDICTOR_SIZE and group:
            yield group
            group = []
        group.append((case, predictor))
    yield group
