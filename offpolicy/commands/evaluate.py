"""`evaluate`: what policies would have earned."""

from collections.abc import Iterable
from concurrent.futures import Executor
from typing import Any, Literal

from offpolicy.estimators import Estimator, EstimatorName
from offpolicy.evaluation.metrics import Metrics
from offpolicy.evaluation.needs import needs_of_evaluation
from offpolicy.evaluation.options import (
    KEYWORDS,
    Assume,
    Bandwidth,
    Objective,
    Options,
    Predictions,
    Slate,
    discount_of,
)
from offpolicy.evaluation.passes import assess
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.expr.time_spans import SpanSource
from offpolicy.logs import LogSource, as_logs
from offpolicy.logs.missing import naming_all_missing
from offpolicy.logs.scan import Sources
from offpolicy.policy.names import Policies, named_policies


def evaluate(
    logs: LogSource,
    policies: Policies = None,
    *,
    baseline: str | None = None,
    metrics: Metrics = None,
    gamma: float | None = None,
    gamma_per: SpanSource | None = None,
    objective: Objective = "return",
    assume: Assume | None = None,
    estimators: EstimatorName | Iterable[EstimatorName | Estimator] | None = None,
    confidence: float = 0.95,
    by: Sources | None = None,
    cluster: Sources | Literal[False] | None = None,
    q_hat: Predictions = None,
    v_hat: Predictions = None,
    clip: float | None = None,
    reward_range: tuple[float | None, float | None] | None = None,
    horizon: int | None = None,
    sequential: bool | int = False,
    reward_model: Any = None,
    slate: Slate | None = None,
    bandwidth: Bandwidth | None = None,
    executor: Executor | None = None,
) -> Evaluation:
    """Estimate what policies would have earned, from a log of what another policy did.

    Args:
        logs: The result of `scan_logs`, or anything that it takes.
        policies: One policy, a list, or a mapping from names. A policy is a table (a path, a
            frame or a `Policy`), one of `op.policies`, a learned policy or its file, a fitted
            model, a function, or an expression for its probability of the logged action.
        baseline: The name of the policy that the others are compared with; by default the logging
            policy.
        metrics: Outcomes by name, each a column or a `Metric`; by default the reward. The first
            is the one to improve, and the others are guardrails, which must not be harmed.
        gamma: The discount for each step; by default 1, or the one that `simulate` recorded.
        gamma_per: The span of the log's time that gamma applies to, such as "1d", in place of a
            step. A number, if the time is one.
        objective: "average" asks for the long-run reward per step of episodes that never end.
        assume: "markov" declares that the state holds all that matters for what follows. A
            fitted model may then answer where importance sampling cannot, and predict beyond the
            end of the log.
        estimators: From ois, wis, pdis, wpdis, dr, wdr, model and magic. By default, all that
            suit the log but magic.
        confidence: The intervals' level.
        by: Columns, constant within an episode, whose values each get their own result.
        cluster: Columns that group episodes which are not independent, such as a user's. By
            default a column with a name like `user_id`; False takes all as independent.
        q_hat: Your prediction of the return after each logged action; by policy if a mapping.
        v_hat: The mean of that prediction under the policy; by policy if a mapping.
        clip: A cap on the importance weights. The intervals widen by what it removes.
        reward_range: The lowest and the highest return that an episode can have, so that the
            intervals allow for outcomes that the log has not shown.
        horizon: Ask for the return of the first so many steps. Episodes may be cut off sooner.
        sequential: Give intervals that hold however often a growing log is looked at. A number
            is the planned count of episodes, at which they are tightest; keep it between looks.
        reward_model: An unfitted scikit-learn regressor, in place of the built-in model that is
            fitted to a log's features.
        slate: For ranked lists, with one episode for each list, the click model to assume:
            "independent", "cascade" or "additive".
        bandwidth: For continuous actions, how near to a `chosen` action a logged one must be to
            count: "auto", or a number in the action's units.
        executor: Where to work on the batches, such as a Dask client's; by default, threads.

    Returns:
        Estimates, intervals and decisions. Start with its `summary()` and `decisions`.
    """
    arguments = locals()
    logs, targets = as_logs(logs), named_policies(policies)
    arguments["gamma"] = discount_of(logs, gamma, objective, gamma_per)
    options = Options.of(list(targets), **{name: arguments[name] for name in KEYWORDS})
    with naming_all_missing(logs, lambda: needs_of_evaluation(logs, targets, options)):
        return assess(logs, targets, options, executor).evaluation
