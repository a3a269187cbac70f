"""From the appraisals of all policies to the result."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from offpolicy.errors import counted, listed
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.results import tables, weak_spots
from offpolicy.evaluation.results.frames import named_apart
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.report.wording import amount, overlap_note
from offpolicy.sums.common import cuts, episode_counts, observed_range, step_counts
from offpolicy.sums.pair_counts import pair_counts


def conclude(
    plan: Plan, everyone: Sequence[Appraisal], file_of: Callable[[int], tuple[str, int]]
) -> Evaluation:
    """The result for one metric. The logger's appraisal comes first."""
    sums, targets = everyone[0].sums, everyone[1:]
    segments, episodes = named_apart(sums.segments), episode_counts(sums).sum()
    estimates = tables.estimates_table(everyone, segments)
    truncated_share = float(sums[cuts()].values.sum() / episodes)
    return Evaluation(
        estimates=estimates,
        comparisons=tables.comparisons_table(everyone, segments),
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
        notes=tuple(_notes(plan, everyone, estimates, truncated_share)),
        horizon=plan.options.horizon,
        planned=plan.options.planned_for(int(episodes)),
    )


def _notes(
    plan: Plan, everyone: Sequence[Appraisal], estimates: pl.DataFrame, truncated_share: float
) -> Iterator[str]:
    weighting, (logged, *targets) = plan.weighting, everyone
    if truncated_share:
        yield _cuts_note(logged, truncated_share)
    if plan.guesses_users:
        yield (
            f"Episodes with the same {plan.clusters[0].label!r} count as one cluster. If they are "
            "independent, pass --no-cluster (cluster=False)."
        )
    if plan.options.cluster is None and (name := plan.setting.hints.unusable_user):
        yield f"Episodes are not clustered by {name!r}, which some files lack or store otherwise."
    yield from (
        f"{p.name!r} is judged without a model: {p.model_fault}." for p in targets if p.model_fault
    )
    if len(doubted := estimates["policy"].filter(estimates["reason"] == tables.NOT_MARKOV)):
        yield f"For {listed(doubted.unique(maintain_order=True))}: {tables.NOT_MARKOV}"
    for name in (name for name, table in weighting.tables.items() if table.follows_logger):
        visits = logged.sums[pair_counts(weighting.place_of(name))].counted[0]
        if steps := int(visits[np.isnan(weighting.tables[name].probabilities)].sum()):
            yield (
                f"{name!r} follows the logger in {counted(steps, 'step')} whose states its "
                "training did not show."
            )
    if targets:
        yield from _assumptions(plan, everyone)


def _assumptions(plan: Plan, everyone: Sequence[Appraisal]) -> Iterator[str]:
    """What no log can show."""
    weighting, (logged, *targets) = plan.weighting, everyone
    if unchecked := [p.name for p in targets if not (weighting.logger and p.has_checked_support)]:
        yield overlap_note(unchecked)
    if (is_open := np.isinf(plan.options.reward_range)).any():
        lowest, highest = observed_range(logged.sums, logged.case.metric)
        side = "outside" if is_open.all() else "below" if is_open[0] else "above"
        yield (
            f"Assumes that no rare return lies far {side} those logged, {amount(lowest.min())} to "
            f"{amount(highest.max())}; if one can, bound it with --reward-range."
        )
    if any(
        p.case.one_step and p.headline.needs_model and plan.learners[p.name].is_cross_fitted
        for p in targets
    ):
        yield "Assumes that the state was known before the action."
    recorded = {name for name, table in weighting.tables.items() if table.trained_on}
    if weighting.targets.keys() - recorded:
        yield "Assumes that no policy was trained or tuned on these rows; `split` holds rows out."


def _cuts_note(logged: Appraisal, share: float) -> str:
    were_cut, sums = f"{100 * share:.3g}% of the episodes were cut off", logged.sums
    if logged.plan.options.horizon:
        return (
            f"{were_cut} before the horizon. The others stand in for them, which assumes that "
            "being cut has nothing to do with the outcome."
        )
    if sums[cuts()].values[:, :-1].any():
        return f"{were_cut}, and count up to the cut."
    steps = counted(sums.horizon, "step")
    return f"{were_cut}, all after {steps}, so these are the returns of the first {steps}."
