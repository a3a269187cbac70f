"""`annotate`: the log's rows with their returns, first-visit flags, ratios and weights."""

from functools import partial

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.commands.log_rows import LogRows, rows_with
from offpolicy.errors import require_unit_interval
from offpolicy.evaluation.options import discount_of
from offpolicy.expr.time_spans import SpanSource
from offpolicy.expr.windows import timed_sum_to_go
from offpolicy.keys import KeyIndex
from offpolicy.logs import Batch, Logs, LogSource, as_logs
from offpolicy.logs.elapsed import Elapsed
from offpolicy.logs.missing import naming_all_missing, needs_of_roles
from offpolicy.policy.needs import needs_of_policies
from offpolicy.policy.probabilities import Probabilities
from offpolicy.policy.weighting import TargetSource, Weighting

_TARGET = "target"


def annotate(
    logs: LogSource,
    policy: TargetSource | None = None,
    *,
    gamma: float | None = None,
    gamma_per: SpanSource | None = None,
) -> pl.LazyFrame:
    """Add returns, first-visit flags and importance weights to the rows of a log.

    The log is validated at once. A large one is read again when the returned query runs.

    Args:
        logs: The result of `scan_logs`, or anything that it takes.
        policy: The policy to compute weights for, in any form that `evaluate` takes.
        gamma: The discount for each step; by default 1, or the one that `simulate` recorded.
        gamma_per: The span of the log's time that gamma applies to, such as "1d", in place of a
            step.

    Returns:
        The log's columns, then `discounted_return`; `first_visit` and `first_visit_pair` if the
        log has states and actions; and with a policy `ratio`, `weight` (steps 0 to t),
        `weight_to_go` (t to the end) and their logarithms.
    """
    logs = as_logs(logs)
    gamma = discount_of(logs, gamma, "return", gamma_per)
    return annotated_rows(logs, policy, gamma, gamma_per).lazy()


def annotated_rows(
    logs: Logs, policy: TargetSource | None, gamma: float, gamma_per: SpanSource | None
) -> LogRows:
    """The rows of `annotate`, to be written batch by batch."""
    require_unit_interval("gamma", gamma)
    roles = "reward", *["time"] * (gamma_per is not None)
    with naming_all_missing(
        logs, lambda: [*needs_of_roles(logs, *roles), *needs_of_policies(logs, [policy])]
    ):
        return _rows(logs, policy, gamma, gamma_per)


def _rows(
    logs: Logs, policy: TargetSource | None, gamma: float, gamma_per: SpanSource | None
) -> LogRows:
    weighting = Weighting.of(logs, {} if policy is None else {_TARGET: policy})
    columns = logs.columns("reward") + logs.present("state") + weighting.columns
    if logs.has("state"):
        columns += logs.present("action")
    if not logs.bandit:
        columns += logs.present("terminated", "truncated")
    elapsed = None if gamma_per is None else Elapsed.of(logs, gamma_per)
    columns += [elapsed.column] if elapsed else []
    added = partial(_annotations, weighting=weighting, gamma=gamma, elapsed=elapsed)
    check = partial(_check, weighting=weighting, elapsed=elapsed)
    return rows_with(logs, columns, added, "Annotating", check)


def _check(batch: Batch, weighting: Weighting, elapsed: Elapsed | None) -> None:
    Probabilities(batch, weighting)
    if elapsed:
        elapsed(batch)


def _returns(batch: Batch, gamma: float, elapsed: Elapsed | None) -> Floats:
    rewards = batch.numbers("reward")
    if elapsed is None:
        return batch.running_sum(rewards, gamma, reverse=True)
    rows = pl.DataFrame({"reward": rewards, "at": elapsed(batch), "episode": batch.episode_numbers})
    returns = timed_sum_to_go("reward", gamma, pl.col("at"), "episode", None)
    return rows.select(returns).to_series().to_numpy()


def _annotations(
    batch: Batch, weighting: Weighting, gamma: float, elapsed: Elapsed | None
) -> list[pl.Series]:
    returns = _returns(batch, gamma, elapsed)
    added = [pl.Series("discounted_return", returns), *_first_visits(batch)]
    if not weighting.targets:
        return added
    log_ratio = Probabilities(batch, weighting).log_ratio(_TARGET)
    logarithms = {
        "ratio": pl.Series(log_ratio),
        "weight": pl.Series(batch.running_sum(log_ratio)),
        "weight_to_go": pl.Series(batch.running_sum(log_ratio, reverse=True)),
    }
    added += [values.exp().alias(name) for name, values in logarithms.items()]
    return added + [values.alias(f"log_{name}") for name, values in logarithms.items()]


def _first_visits(batch: Batch) -> list[pl.Series]:
    codes, flags = np.zeros(len(batch), np.int64), []
    for role, name in (("state", "first_visit"), ("action", "first_visit_pair")):
        if not batch.has(role):
            break
        index = KeyIndex.of(batch.keys(role))
        codes = codes * len(index) + index.codes(batch.keys(role))
        (_, rows, is_first), in_place = batch.visits(codes), np.empty(len(batch), dtype=bool)
        in_place[rows] = is_first
        flags.append(pl.Series(name, in_place))
    return flags
