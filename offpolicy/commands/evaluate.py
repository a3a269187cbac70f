"""`evaluate`: what policies would have earned."""

from collections.abc import Iterable
from concurrent.futures import Executor

from offpolicy.estimators import Estimator, EstimatorName
from offpolicy.evaluation.options import (
    Options,
    Predictions,
    named_estimators,
    predictions_by_policy,
)
from offpolicy.evaluation.passes import assess
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.logs import LogSource, as_logs
from offpolicy.logs.scan import Sources, as_list
from offpolicy.policy.names import Policies, named_policies


def evaluate(
    logs: LogSource,
    policies: Policies = None,
    *,
    gamma: float = 1.0,
    estimators: EstimatorName | Iterable[EstimatorName | Estimator] | None = None,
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
    options = Options(
        gamma=gamma,
        estimators=named_estimators(estimators),
        confidence=confidence,
        by=as_list(by),
        cluster=as_list(cluster),
        predictions=predictions_by_policy(list(targets), q_hat, v_hat),
        clip=clip,
    )
    return assess(logs, targets, options, executor).evaluation
