"""From the appraisals of all policies to the result."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from offpolicy.errors import counted, listed
from offpolicy.estimators import WDR
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.results import tables, weak_spots
from offpolicy.evaluation.results.frames import named_apart
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.report.wording import overlap_note
from offpolicy.sums.common import cuts, episode_counts, step_counts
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
        ess_by_step=weak_spots.ess_by_step(targets, segments),
        heaviest_episodes=weak_spots.heaviest_episodes(targets, file_of),
        unsupported_states=weak_spots.unsupported_states(targets),
        gamma=float(plan.options.gamma),
        confidence=plan.options.confidence,
        episodes=int(episodes),
        steps=int(step_counts(sums).sum()),
        truncated_share=truncated_share,
        by=tuple(segments.columns),
        notes=tuple(_notes(plan, everyone, estimates, truncated_share)),
    )


def _notes(
    plan: Plan, everyone: Sequence[Appraisal], estimates: pl.DataFrame, truncated_share: float
) -> Iterator[str]:
    weighting, (logged, *targets) = plan.weighting, everyone
    if truncated_share:
        yield f"{100 * truncated_share:.3g}% of the episodes were cut off, and count up to the cut."
    if unchecked := [name for name in weighting.targets if not weighting.shares_logger_index(name)]:
        yield overlap_note(unchecked)
    if len(doubted := estimates["policy"].filter(estimates["reason"] == tables.NOT_MARKOV)):
        yield f"For {listed(doubted.unique(maintain_order=True))}: {tables.NOT_MARKOV}"
    for name in (name for name, table in weighting.tables.items() if table.follows_logger):
        visits = logged.sums[pair_counts(weighting.place_of(name))].counted[0]
        if steps := int(visits[np.isnan(weighting.tables[name].probabilities)].sum()):
            yield (
                f"{name!r} follows the logger in {counted(steps, 'step')} whose states its "
                "training did not show."
            )
    if any(target.headline is WDR for target in targets):
        shared = (WDR if logged.estimate(WDR) else targets[0].sampling).name
        yield f"Lifts use {shared} on both sides, so they need not equal the gaps between values."
