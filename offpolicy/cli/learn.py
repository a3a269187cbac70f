"""`offpolicy learn`."""

from typing import Annotated

from cyclopts import Parameter

import offpolicy as op
from offpolicy.cli.flags import DEFAULT_COLUMNS, Format, LogFlags, clusters, passed_on
from offpolicy.cli.output import emit
from offpolicy.cli.terminal import warn
from offpolicy.errors import OptionError


def learn(
    logs: Annotated[list[str] | None, Parameter(help="Files, folders, globs or URLs.")] = None,
    /,
    *,
    model: str | None = None,
    method: str | None = None,
    out: str | None = None,
    gamma: float | None = None,
    alpha: str | None = None,
    epsilon: float | None = None,
    min_visits: int = 30,
    passes: int | None = None,
    holdout: float | None = None,
    confidence: float | None = None,
    cluster: list[str] | None = None,
    no_cluster: bool = False,
    seed: int | None = None,
    episodes: int | None = None,
    final_epsilon: float | None = None,
    start: str | None = None,
    max_steps: int | None = None,
    format: Format = "table",
    columns: LogFlags = DEFAULT_COLUMNS,
) -> None:
    """Learn a better policy from a log, or by playing in a model.

    Args:
        model: In place of logs, a model table or the name of a built-in model.
        method: From logs: mc (default), mc-incremental, q-learning, sarsa, expected-sarsa, model
            or safe. With --feature: model (default) or safe. In a model: q-learning (default),
            sarsa, expected-sarsa, mc-es, mc-soft or mc-off-policy.
        out: The file to write the policy to.
        gamma: The discount for each step; by default that of the model or simulated log, or 1.
        alpha: A constant step size, or 1/n.
        epsilon: How often the agent, or the target of expected-sarsa, acts at random.
        min_visits: An action with fewer visits is reported as having little data, and safe does
            not change its probability.
        passes: How many passes to make over the log; for mc, at most.
        holdout: The share of episodes that safe tests on; 0.5 by default.
        confidence: The level of the interval in that test; 0.95 by default.
        cluster: For safe, a column that groups episodes which are not independent.
        no_cluster: Episodes are independent, whatever columns the log has.
        seed: The seed of the model's episodes, or of the split that safe makes.
        episodes: How many episodes to play in the model.
        final_epsilon: Change epsilon linearly, to reach this value in the last episode.
        start: A table of states and their probability, or one state, its parts joined by commas.
        max_steps: Cut the model's episodes off here; at 1,000 by default.
    """
    options = passed_on(locals(), "no_cluster")
    options["cluster"] = clusters(cluster, no_cluster)
    if not logs and columns != DEFAULT_COLUMNS:
        raise OptionError("The column flags describe a log, and none was given. Leave them out.")
    result = op.learn(columns.scan(logs) if logs else None, **options)
    if format == "csv" and result.policy is None:
        # Another table must not land where a script expects the policy.
        warn(result.summary())
    else:
        emit(result, format)
