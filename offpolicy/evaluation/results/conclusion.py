"""From the appraisals of all policies to the result."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from offpolicy.errors import counted, listed
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.comparisons import compare_all
from offpolicy.evaluation.leading import NOT_MARKOV
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.results import across, tables, weak_spots
from offpolicy.evaluation.results.frames import named_apart
from offpolicy.evaluation.results.models import models_table, overlap_table
from offpolicy.evaluation.results.power import Precision
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.evaluation.results.sensitivity import sensitivity_table
from offpolicy.inference.long_episodes import last_steps
from offpolicy.policy.kernel import Kernel
from offpolicy.report.wording import MOST_UNRANKED, amount, overlap_note
from offpolicy.sums.common import cuts, episode_counts, is_binary, observed_range, step_counts
from offpolicy.sums.pair_counts import pair_counts

_CLICK_MODELS = {
    "independent": "a slot's reward depends on its own item alone",
    "cascade": "a slot's reward depends on its item and on those above it",
    "additive": "a page's reward is a sum of what its slots contribute",
}


def conclude(
    plan: Plan, appraisals: Sequence[Appraisal], file_of: Callable[[int], tuple[str, int]]
) -> Evaluation:
    """The result. The appraisals are policy by policy, the logger's first."""
    by_metric = [[each for each in appraisals if each.case.metric == m] for m in plan.metrics]
    everyone, baseline = by_metric[0], plan.options.baseline
    sums, targets = everyone[0].sums, everyone[1:]
    segments, episodes = named_apart(sums.segments), episode_counts(sums).sum()
    estimates = tables.estimates_table([each for own in by_metric for each in own], segments)
    compared = list(map(compare_all, by_metric))
    lifts = [lift for own in compared for lift in own if lift.old.name == baseline]
    leading = lifts[: len(targets)]
    truncated_share = float(sums[cuts()].values.sum() / episodes)
    decisions = across.decisions_table(lifts, segments)
    is_ranked = len(targets) > MOST_UNRANKED and not segments.width
    return Evaluation(
        estimates=estimates,
        comparisons=tables.comparisons_table([each for own in compared for each in own], segments),
        diagnostics=tables.diagnostics_table(everyone, segments),
        ess_by_step=weak_spots.effective_sizes(targets, segments),
        heaviest_episodes=weak_spots.heaviest_episodes(targets, file_of),
        unsupported_states=weak_spots.unsupported_states(targets),
        gamma=float(plan.options.gamma),
        confidence=plan.options.confidence,
        episodes=int(episodes),
        steps=int(step_counts(sums).sum()),
        truncated_share=truncated_share,
        by=tuple(segments.columns),
        notes=tuple(dict.fromkeys(_notes(plan, by_metric, estimates, truncated_share))),
        horizon=plan.options.horizon,
        planned=plan.options.planned_for(plan.size_of(sums)),
        assume=plan.options.assume,
        objective=plan.options.objective,
        gamma_per=None if plan.options.gamma_per is None else str(plan.options.gamma_per),
        baseline=baseline,
        names_metrics=bool(plan.options.metrics),
        unit="list"
        if plan.options.slate
        else "row"
        if sums.horizon == 1 and plan.bandit
        else "episode",
        metrics=tables.metrics_table([own[0] for own in by_metric]),
        decisions=decisions,
        ranking=across.ranking_table(compared[0], decisions) if is_ranked else None,
        heterogeneity=across.heterogeneity_table(lifts, plan.options.confidence)
        if segments.width
        else None,
        sensitivity=sensitivity_table(lifts, segments),
        models=models_table(appraisals),
        overlap=overlap_table(targets),
        precision={each.new.name: Precision.of(each, len(leading)) for each in leading},
    )


def _notes(
    plan: Plan,
    by_metric: Sequence[Sequence[Appraisal]],
    estimates: pl.DataFrame,
    truncated_share: float,
) -> Iterator[str]:
    logged, *targets = by_metric[0]
    if any(
        (each.lead.leads & each.lead.stands).any() for own in by_metric for each in own if each.lead
    ):
        yield (
            "Where `model` leads, it assumes that the state is Markov, also in the long runs of "
            "actions that the logger never takes."
        )
    if truncated_share and not plan.options.is_average:
        yield _cuts_note(logged, truncated_share)
    if plan.guesses_users:
        yield (
            f"Episodes with the same {plan.clusters[0].label!r} count as one cluster. If they are "
            "independent, pass --no-cluster (cluster=False)."
        )
    if plan.options.cluster is None and (name := plan.setting.hints.unusable_user):
        yield f"Episodes are not clustered by {name!r}, which some files lack or store otherwise."
    for policy in (each for own in by_metric for each in own if each.model_fault):
        yield f"{policy.name!r} is judged without a model: {policy.model_fault}."
    if len(doubted := estimates["policy"].filter(estimates["reason"] == NOT_MARKOV)):
        yield f"For {listed(doubted.unique(maintain_order=True))}: {NOT_MARKOV}"
    yield from _policy_notes(logged)
    if targets:
        yield from _assumptions(plan, by_metric)


def _policy_notes(logged: Appraisal) -> Iterator[str]:
    weighting = logged.plan.weighting
    for name in (name for name, table in weighting.tables.items() if table.follows_logger):
        visits = logged.sums[pair_counts(weighting.place_of(name))].counted[0]
        if steps := int(visits[np.isnan(weighting.tables[name].probabilities)].sum()):
            yield (
                f"{name!r} follows the logger in {counted(steps, 'step')} whose states its "
                "training did not show."
            )
    for name, target in weighting.targets.items():
        if isinstance(target, Kernel):
            yield (
                f"For {name!r}, logged actions within {target.bandwidth:.3g} of its own count. The "
                "interval allows for that smoothing, and for a jump that the log can show."
            )


def _assumptions(plan: Plan, by_metric: Sequence[Sequence[Appraisal]]) -> Iterator[str]:
    """What no log can show."""
    weighting, targets = plan.weighting, by_metric[0][1:]
    if plan.options.slate:
        yield f"Assumes that {_CLICK_MODELS[plan.options.slate]} (slate={plan.options.slate!r})."
    if unchecked := [p.name for p in targets if not (weighting.logger and p.has_checked_support)]:
        yield overlap_note(unchecked)
    for logged, *_ in by_metric:
        sums, metric = logged.sums, logged.case.metric
        is_bounded = is_binary(sums, metric) or (metric.level and not metric.tail)
        if plan.options.is_average:
            yield "Assumes that no rare reward lies far outside those logged."
        elif (is_open := np.isinf(metric.bounds)).any() and not (is_bounded and len(by_metric) > 1):
            lowest, highest = observed_range(sums, metric)
            side = "outside" if is_open.all() else "below" if is_open[0] else "above"
            named = f" in {metric.name!r}" * (len(by_metric) > 1)
            yield (
                f"Assumes that no rare return{named} lies far {side} those logged, "
                f"{amount(lowest.min())} to {amount(highest.max())}; if one can, bound it with "
                "--reward-range."
            )
    for policy in (each for own in by_metric for each in own[1:] if each.headline.needs_model):
        learner = plan.learners[policy.name]
        if (
            (policy.case.one_step or plan.options.slate)
            and learner.is_cross_fitted
            and learner.known_before
        ):
            yield f"Assumes that {learner.known_before} known before the action."
    recorded = {name for name, target in weighting.targets.items() if target.training}
    if weighting.targets.keys() - recorded:
        yield "Assumes that no policy was trained or tuned on these rows; `split` holds rows out."


def _cuts_note(logged: Appraisal, share: float) -> str:
    were_cut, sums = f"{100 * share:.3g}% of the episodes were cut off", logged.sums
    if logged.lead and logged.lead.leads.any():
        reach = "to the horizon" if logged.lead.question.horizon else "to their end"
        return (
            f"{were_cut}. `model` continues them {reach}, which assumes that being cut has "
            "nothing to do with what would follow."
        )
    if logged.plan.options.horizon:
        return (
            f"{were_cut} before the horizon. The others stand in for them, which assumes that "
            "being cut has nothing to do with the outcome."
        )
    lengths = last_steps(sums) + 1
    is_cut_at_end = sums[cuts()].values[np.arange(len(sums)), lengths - 1] > 0
    if (shortest := int(lengths[is_cut_at_end].min(initial=sums.horizon))) < sums.horizon:
        return (
            f"{were_cut}, and count up to the cut. Some segments were followed for only "
            f"{counted(shortest, 'step')} and others for {sums.horizon:,}, so their returns and "
            "decisions are for different spans. Give one for all with --horizon H (horizon=)."
        )
    if sums[cuts()].values[:, :-1].any():
        return f"{were_cut}, and count up to the cut."
    steps = counted(sums.horizon, "step")
    return f"{were_cut}, all after {steps}, so these are the returns of the first {steps}."
