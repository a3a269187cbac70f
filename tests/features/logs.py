"""A small bandit with features, whose mean rewards are known for every row."""

import numpy as np
import polars as pl
from scipy.special import softmax

import offpolicy as op

FEATURES = ["x", "y", "colour"]
ACTIONS = ["a", "b", "c"]


def means(rows):
    x, y, is_red = rows["x"].to_numpy(), rows["y"].to_numpy(), (rows["colour"] == "red").to_numpy()
    return (3 * y + 2 * is_red)[:, None] + np.column_stack([x, -x, np.full(len(x), 0.3)])


def customers(rows, seed=0, lean=0.0):
    """The logger leans toward c as y grows. The column `rule` is the best action."""
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "x": rng.normal(size=rows),
            "y": rng.normal(size=rows),
            "colour": rng.choice(["red", "blue"], rows),
        }
    )
    logger = softmax(np.outer(frame["y"], [0, 0, lean]), axis=1)
    taken = (logger.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    return frame.with_columns(
        action=np.array(ACTIONS)[taken],
        reward=means(frame)[np.arange(rows), taken] + rng.normal(size=rows),
        propensity=logger[np.arange(rows), taken],
        rule=np.array(ACTIONS)[means(frame).argmax(axis=1)],
    )


# E max(|x|, 0.3) = 0.3 (2Φ(0.3) − 1) + 2 φ(0.3), and half of the customers are red.
BEST = 1 + 0.3 * 0.235823 + 2 * 0.381388
RULE = op.policies.chosen("rule")


def scan(rows, **options):
    return op.scan_logs(rows, **{"bandit": True, "features": FEATURES} | options)


def headline(result, policy=1):
    return result.headlines.row(policy, named=True)


def figures(result):
    return result.estimates.select("value", "std_error", "lower", "upper").fill_null(0).to_numpy()
