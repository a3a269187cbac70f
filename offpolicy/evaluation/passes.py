"""The passes of an evaluation over a log: the same on threads or a cluster, with a cache or not."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

from offpolicy.estimators.sums import Summary
from offpolicy.estimators.transitions import halvings_for
from offpolicy.evaluation.conclusion import conclude
from offpolicy.evaluation.first_pass import ACTIVITY, first_pass, moved
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.result import Evaluation
from offpolicy.evaluation.second_pass import Fit, second_pass
from offpolicy.evaluation.view import require_size
from offpolicy.evaluation.weighed import Weighed
from offpolicy.logs import Batches, Logs
from offpolicy.logs.reuse import Reuse
from offpolicy.logs.weighting import TargetSource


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
    """Map, merge, fit, map again if the fit calls for it, and conclude."""
    plan = Plan.of(logs, targets, options, executor)
    with Batches(logs, plan.columns, executor) as batches:
        rows = sum(task.rows for task in batches.tasks) if logs.window else batches.reader.rows
        first, reused = _first(batches, plan := _sampled(plan, rows))
        if logs.window:
            # Only now is it known how many rows the window holds.
            exact = _sampled(plan, int(first.sums["steps"].values.sum()))
            if exact.halvings != plan.halvings:
                first, reused = _first(batches, plan := exact)
        fit = Fit.of(first, plan)
        second = _second(batches, plan, fit) if fit.needs_pass else None
        evaluation = conclude(plan, first, fit, second, batches.reader.file_of)
        running = first.shared[ACTIVITY].running(batches.tasks.newest) if logs.window else None
        return Assessment(evaluation, running, len(batches.tasks), reused)


def _sampled(plan: Plan, rows: int) -> Plan:
    pairs = [len(plan.weighting.tables[name].index) for name in plan.modelled]
    return replace(plan, halvings=halvings_for(max(1, rows), max(pairs))) if pairs else plan


def _first(batches: Batches, plan: Plan) -> tuple[Summary, int]:
    reuse = Reuse(("first pass", plan.facts), partial(moved, plan=plan), plan.hashes_row_numbers)
    merge = partial(_merged_within_limits, plan=plan)
    return batches.reduce(partial(first_pass, plan=plan), merge, "Weighing episodes", reuse)


def _second(batches: Batches, plan: Plan, fit: Fit) -> Summary:
    facts = "weighed", replace(plan, halvings=0).facts, fit.policies
    return batches.reduce_prepared(
        partial(Weighed.of, plan=plan, names=fit.policies, to_keep=batches.logs.cache is not None),
        partial(second_pass, plan=plan, fit=fit),
        Summary.merge,
        "Applying the fit",
        Reuse(facts, by_position=plan.hashes_row_numbers),
    )


def _merged_within_limits(left: Summary, right: Summary, plan: Plan) -> Summary:
    """The merge of two summaries of the first pass, refused before it outgrows the limits."""
    if left.segments.width:
        sizes = [part.sums.get("last rewards") for part in (left, right)]
        steps = max(1 if size is None else size.values.shape[1] for size in sizes)
        require_size(left.segments.vstack(right.segments).n_unique(), steps, plan)
    return left.merge(right)
