"""The fitted model's value in plain loops, and its error by differentiating that."""

from collections import defaultdict

import numpy as np
import polars as pl

import offpolicy as op

NEW = "new"


def evaluated(log, policy, **options):
    return op.evaluate(log, {NEW: policy}, **{"assume": "markov"} | options)


def model_row(result, policy=NEW):
    return result.estimates.filter(policy=policy, estimator="model").row(0, named=True)


def headline(result, policy=NEW):
    return result.headlines.filter(policy=policy).row(0, named=True)


def episodes_of(log):
    return [part.to_dicts() for part in log.sort("episode", "step").partition_by("episode")]


def model_value(
    episodes, target, weights, horizon=None, discount=lambda row, after: 1.0, last=None
):
    """A cut row goes on as its pair's other rows do. Rows at the step `last` tell only a reward."""
    sums, size = defaultdict(float), len(target)
    start, moves = np.zeros(size), np.zeros((*target.shape, size))
    for rows, weight in zip(episodes, weights, strict=True):
        start[rows[0]["state"]] += weight / sum(weights)
        for row, after in zip(rows, [*rows[1:], None], strict=True):
            pair = row["state"], row["action"]
            sums["rows", pair] += weight
            sums["reward", pair] += weight * row["reward"]
            if row["step"] != last:
                sums["heard", pair] += weight
                sums["on", pair] += weight * (not row["terminated"])
            if after:
                sums["moved", pair] += weight
                moves[pair][after["state"]] += weight * discount(row, after)
    matrix, reward = np.zeros((size, size)), np.zeros(size)
    for pair in zip(*np.nonzero(target), strict=True):
        reward[pair[0]] += target[pair] * sums["reward", pair] / sums["rows", pair]
        share = sums["on", pair] / sums["heard", pair] / sums["moved", pair]
        matrix[pair[0]] += target[pair] * share * moves[pair]
    if horizon == "average":
        return start @ np.linalg.matrix_power(matrix, 4096) @ reward
    if horizon is None:
        return start @ np.linalg.solve(np.eye(size) - matrix, reward)
    return start @ sum(np.linalg.matrix_power(matrix, t) @ reward for t in range(horizon))


def derivatives(value, weights):
    """How much each episode moves a value, whose squares sum to its variance."""
    base = value(weights)
    return np.array(
        [(value(weights * (1 + 1e-6 * own)) - base) / 1e-6 for own in np.eye(len(weights))]
    )


def returns_of(log):
    return log.group_by("episode").agg(pl.sum("reward")).sort("episode")["reward"].to_numpy()
