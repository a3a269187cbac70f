"""`evaluate`: map, merge, fit, map again if the fit calls for it, and conclude."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial, reduce

from offpolicy.estimators.sums import Summary
from offpolicy.estimators.transitions import halvings_for
from offpolicy.evaluation.conclusion import conclude
from offpolicy.evaluation.first_pass import first_pass
from offpolicy.evaluation.options import (
    Options,
    Policies,
    Predictions,
    named_policies,
    predictions_by_policy,
)
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.result import Evaluation
from offpolicy.evaluation.second_pass import Fit, second_pass
from offpolicy.evaluation.view import require_size
from offpolicy.logs import Batches, LogSource, as_logs
from offpolicy.logs.scan import Sources, as_list


def evaluate(
    logs: LogSource,
    policies: Policies = None,
    *,
    gamma: float = 1.0,
    estimators: str | Iterable[str] | None = None,
    confidence: float = 0.95,
    by: Sources | None = None,
    cluster: Sources | None = None,
    q_hat: Predictions = None,
    v_hat: Predictions = None,
    clip: float | None = None,
    executor: Executor | None = None,
) -> Evaluation:
    """Estimate what policies would have earned, from a log of what another policy did.

    Args:
        logs: The result of `scan_logs`, or anything that it takes.
        policies: One policy, a list, or a mapping from names. A policy is a table (a path, a
            frame or a `Policy`), or an expression for its probability of the logged action.
        gamma: The discount for each step.
        estimators: From ois, wis, pdis, wpdis, dr, wdr, model and magic. By default, all that
            suit the log but magic.
        confidence: The intervals' level.
        by: Columns, constant within an episode, whose values each get their own result.
        cluster: Columns that group episodes which are not independent, such as a user's.
        q_hat: Your prediction of the return after each logged action; by policy if a mapping.
        v_hat: The mean of that prediction under the policy; by policy if a mapping.
        clip: A cap on the weights. The intervals widen by what it removes.
        executor: Where to work on the batches, such as a Dask client's; by default, threads.
    """
    logs, targets = as_logs(logs), named_policies(policies)
    named = [estimators] if isinstance(estimators, str) else estimators or ()
    options = Options(
        gamma=gamma,
        estimators=tuple(dict.fromkeys(named)),
        confidence=confidence,
        by=as_list(by),
        cluster=as_list(cluster),
        predictions=predictions_by_policy(list(targets), q_hat, v_hat),
        clip=clip,
    )
    plan = Plan.of(logs, targets, options, executor)
    with Batches(logs, plan.columns, executor) as batches:
        plan = replace(plan, halvings=halvings_for(batches.reader.rows))
        merge = partial(merge_within_limits, plan=plan)
        first = reduce(merge, batches.map(partial(first_pass, plan=plan), "Weighing episodes"))
        fit, second = Fit.of(first, plan), None
        if fit.needs_pass:
            work = partial(second_pass, plan=plan, fit=fit)
            second = reduce(Summary.merge, batches.map(work, "Applying the fit"))
        return conclude(plan, first, fit, second, batches.reader.file_of)


def merge_within_limits(left: Summary, right: Summary, plan: Plan) -> Summary:
    """The merge of two summaries of the first pass, refused before it outgrows the limits."""
    if left.segments.width:
        sizes = [part.sums.get("last rewards") for part in (left, right)]
        steps = max(1 if size is None else size.values.shape[1] for size in sizes)
        require_size(left.segments.vstack(right.segments).n_unique(), steps, plan)
    return left.merge(right)
