"""One pass that adds up statistics: over the log, or over the rows that were kept of it."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

from offpolicy.cache.memo import Reuse
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.work import Work
from offpolicy.logs import Batches
from offpolicy.sums.heaviest import Heaviest
from offpolicy.sums.statistic import Statistic, Summary, Sums


def first_pass(
    batches: Batches, work: Work, wanted: list[Statistic[Any]], by_position: bool
) -> tuple[Sums, int]:
    """The sums from the log itself, and how many batches a cache has spared.

    `by_position` says that they depend on where in the log a batch lies.
    """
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


def with_statistics(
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
