"""From the summaries of a whole log to the result."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from offpolicy.errors import counted, listed
from offpolicy.estimators.sums import Summary
from offpolicy.evaluation import tables, weak_spots
from offpolicy.evaluation.estimates import Totals
from offpolicy.evaluation.frames import named_apart
from offpolicy.evaluation.judging import Judge, Judged
from offpolicy.evaluation.options import LOGGED
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.result import Evaluation
from offpolicy.evaluation.second_pass import Fit
from offpolicy.evaluation.wording import overlap_note


def conclude(
    plan: Plan,
    first: Summary,
    fit: Fit,
    second: Summary | None,
    file_of: Callable[[int], tuple[str, int]],
) -> Evaluation:
    totals = Totals(first.sums | (second.sums if second else {}), plan, fit)
    judge, segments = Judge(totals, plan.options, plan.estimated), named_apart(first.segments)
    targets = [judge.judged(name, _learned_here(name, first, plan)) for name in plan.policies]
    everyone = [judge.judged(LOGGED), *targets]
    estimates = tables.estimates_table(everyone, judge, segments, plan)
    episodes = totals.total("episodes").sum()
    truncated_share = float(totals.total("truncated").sum() / episodes)
    return Evaluation(
        estimates=estimates,
        comparisons=tables.comparisons_table(everyone, judge, segments),
        diagnostics=tables.diagnostics_table(everyone, judge, segments),
        ess_by_step=weak_spots.ess_by_step(targets, segments),
        heaviest_episodes=weak_spots.heaviest_episodes(
            targets, first, plan, totals.paired, file_of
        ),
        unsupported_states=weak_spots.unsupported_states(first, plan, fit),
        gamma=float(plan.options.gamma),
        confidence=plan.options.confidence,
        episodes=int(episodes),
        steps=int(totals.total("steps").sum()),
        truncated_share=truncated_share,
        by=tuple(segments.columns),
        notes=(
            *_notes(plan, estimates, truncated_share),
            *_new_state_notes(plan, first),
            *_pairing_note(everyone),
        ),
    )


def _learned_here(name: str, first: Summary, plan: Plan) -> bool:
    record = plan.learned.get(name)
    return record is not None and record.overlaps(first.shared[plan.key(name, "fingerprint")])


def _new_state_notes(plan: Plan, first: Summary) -> Iterator[str]:
    for name, table in plan.weighting.tables.items():
        if not table.trained_on:
            continue
        visits = first.shared[plan.index_key(table.index, "pairs")].counted()[0]
        if steps := int(visits[np.isnan(table.probabilities)].sum()):
            yield (
                f"{name!r} follows the logger in {counted(steps, 'step')} whose states its "
                "training did not show."
            )


def _pairing_note(policies: list[Judged]) -> list[str]:
    logged, *targets = policies
    if any(target.headline == "wdr" for target in targets):
        shared = "wdr" if "wdr" in logged.own.estimates else targets[0].sampling
        return [
            f"Lifts use {shared} on both sides, so they need not equal the gaps between the values."
        ]
    return []


def _notes(plan: Plan, estimates: pl.DataFrame, truncated_share: float) -> tuple[str, ...]:
    notes = []
    if truncated_share:
        notes.append(
            f"{100 * truncated_share:.3g}% of the episodes were cut off, and count up to the cut."
        )
    logger, own = plan.weighting.logger, plan.weighting.tables
    unchecked = [
        n for n in plan.policies if not (logger and n in own and own[n].index is logger.index)
    ]
    if unchecked:
        notes.append(overlap_note(unchecked))
    doubted = estimates["policy"].filter(estimates["reason"] == tables.NOT_MARKOV)
    if len(doubted):
        notes.append(f"For {listed(doubted.unique(maintain_order=True))}: {tables.NOT_MARKOV}")
    return tuple(notes)
