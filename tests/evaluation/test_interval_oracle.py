"""`magic` and the multi-step intervals equal their loops, on logs that reach each allowance."""

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from tests.interval_oracle import Log
from tests.samples import TARGET, example, row


def lingering(seed, goes_on, episodes=400, longest=99, noise=0.3, last_only=False, scale=1.0):
    """The logger goes on or stops with even chances, and each step pays about 1."""
    rng = np.random.default_rng(seed)
    stops_at = rng.geometric(0.5, episodes)
    lengths = np.minimum(stops_at, longest)
    episode, step = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
    reward = rng.lognormal(0, noise, len(step))
    if last_only:
        reward = (step == lengths[episode] - 1) * (step + 1) * reward
    target = scale * np.where(step == stops_at[episode] - 1, 1 - goes_on, goes_on)
    columns = {"episode": episode, "step": step, "reward": reward, "target": target}
    return pl.DataFrame(columns).with_columns(propensity=0.5)


def mixed(seed, **options):
    return example(seed, **options)[0].drop("state", "action")


LOGS = {
    "a slight growth of weights": lambda: lingering(0, 0.56),
    "a steep growth": lambda: lingering(1, 0.63, 1000),
    "a growth without heavy weights": lambda: lingering(2, 0.57, 2500),
    "weights that are nearly heavy": lambda: lingering(3, 0.55, 600),
    "a few at the greatest length": lambda: lingering(4, 0.62, 350, longest=5),
    "many at the greatest length": lambda: lingering(4, 0.62, 700, longest=5),
    "returns that look bounded": lambda: lingering(5, 0.62, 150, longest=4, noise=0.05),
    "rewards at the end": lambda: lingering(6, 0.6, last_only=True),
    "a heavy tail": lambda: lingering(7, 0.6, noise=1.5),
    "a tail in heavy episodes": lambda: lingering(8, 0.66, 800, noise=0.5, last_only=True),
    "losses": lambda: lingering(9, 0.55, noise=1.0).with_columns(-pl.col("reward")),
    "missed mass": lambda: lingering(10, 0.52, scale=0.96),
    "excess mass": lambda: lingering(11, 0.5, 1000, scale=1.008),
    "a horizon": lambda: mixed(0),
    "heavy weights at a horizon": lambda: lingering(12, 0.7, 700, longest=5, last_only=True),
    "weak overlap": lambda: mixed(1, spread=8.0),
}


@pytest.mark.parametrize(("estimator", "gamma"), [("wis", 1.0), ("wpdis", 1.0), ("wpdis", 0.8)])
@pytest.mark.parametrize("name", LOGS)
def test_the_intervals_of_value_and_lift_equal_their_loops(name, estimator, gamma):
    frame = LOGS[name]()
    result, log = op.evaluate(frame, TARGET, gamma=gamma, estimators=estimator), Log(frame, gamma)
    value, lift = row(result), result.comparisons.row(0, named=True)
    assert (value["lower"], value["upper"]) == pytest.approx(log.value_interval(estimator), 1e-7)
    assert (lift["lower"], lift["upper"]) == pytest.approx(log.lift_interval(estimator), 1e-7)


def predicted(seed, bias):
    """A log with predictions that are about `bias` too high for each step that is left."""
    frame = mixed(seed, longest=4, spread=10.0)
    left = (pl.len() - pl.col("step")).over("episode") * (1.5 + bias)
    return frame.with_columns(q_hat=left + pl.col("q_hat") / 5, v_hat=left + pl.col("v_hat") / 5)


@pytest.mark.parametrize("bias", [0.0, 0.15, 0.5])
@pytest.mark.parametrize("seed", range(2))
def test_magic_equals_its_loop_and_differs_from_wdr(seed, bias):
    frame = predicted(seed, bias)
    options = {"estimators": ["wdr", "magic"], "q_hat": "q_hat", "v_hat": "v_hat"}
    result, log = op.evaluate(frame, TARGET, gamma=0.9, **options), Log(frame, 0.9)
    magic, wdr = row(result, "magic"), row(result, "wdr")
    assert (magic["value"], magic["std_error"]) == pytest.approx(log.magic(), rel=1e-7)
    assert magic["value"] != pytest.approx(wdr["value"], rel=1e-4)
    assert (wdr["lower"], wdr["upper"]) == pytest.approx(log.value_interval("wdr"), rel=1e-7)
