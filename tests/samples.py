"""Seeded logs and policies for tests."""

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st

TARGET = pl.col("target")


def table(probabilities):
    """The policy table of a states × actions array."""
    state, action = np.indices(np.shape(probabilities)).reshape(2, -1)
    return pl.DataFrame({"state": state, "action": action, "probability": np.ravel(probabilities)})


def random_policy(rng, states=3, actions=2, spread=4.0):
    return rng.dirichlet(np.full(actions, spread), states)


def log_of(rng, lengths, logger, target):
    """A log with random states and rewards, the target's probabilities, and predictions."""
    logger, target, lengths = np.asarray(logger), np.asarray(target), np.asarray(lengths)
    rows = int(lengths.sum())
    state = rng.integers(len(logger), size=rows)
    action = (rng.random(rows)[:, None] > logger.cumsum(axis=1)[state, :-1]).sum(axis=1)
    q = rng.normal(size=logger.shape)
    return pl.DataFrame(
        {
            "episode": np.repeat(np.arange(len(lengths)), lengths),
            "step": np.arange(rows) - np.repeat(lengths.cumsum() - lengths, lengths),
            "state": state,
            "action": action,
            "reward": state + action + rng.normal(size=rows),
            "propensity": logger[state, action],
            "target": target[state, action],
            "q_hat": q[state, action],
            "v_hat": (q * target).sum(axis=1)[state],
        }
    )


def example(seed=0, episodes=400, longest=5, spread=30.0):
    """A log, its target's table and its logger's table."""
    rng = np.random.default_rng(seed)
    logger, target = random_policy(rng, spread=spread), random_policy(rng, spread=spread)
    log = log_of(rng, rng.integers(1, longest + 1, episodes), logger, target)
    return log, table(target), table(logger)


@st.composite
def small_logs(draw):
    """A log of a few episodes, some of whose ratios may be 0, and its target's table."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    lengths = draw(st.lists(st.integers(1, 7), min_size=2, max_size=12))
    target = random_policy(rng)
    if draw(st.booleans()):
        target[0] = [1, 0]
    return log_of(rng, lengths, random_policy(rng), target), table(target)


gammas = st.sampled_from([0.0, 0.5, 0.9, 1.0])


def shuffled(frame, seed=0):
    return frame.sample(fraction=1.0, shuffle=True, seed=seed)


def row(result, estimator=None, policy="target"):
    """One policy's row of the estimates: the headline, or that of the named estimator."""
    rows = result.estimates.filter(policy=policy)
    chosen = rows.filter(estimator=estimator) if estimator else rows.filter("headline")
    assert chosen.height == 1
    return chosen.row(0, named=True)


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-10)


def assert_same_result(one, other):
    from polars.testing import assert_frame_equal

    for name, frame in one.tables().items():
        assert_frame_equal(frame, other.tables()[name], rel_tol=1e-7, abs_tol=1e-9)
