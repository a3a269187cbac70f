import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from polars.testing import assert_frame_equal

import offpolicy as op


class Shows:
    """Shows `first`, and then `second` as the episode ends."""

    action_space = spaces.Discrete(2)

    def __init__(self, first, second=None):
        self.first, self.second = first, first if second is None else second

    def reset(self, *, seed=None):
        return self.first, {}

    def step(self, action):
        return self.second, 1.0, True, False, {}


@pytest.mark.parametrize(
    ("observation", "cells"),
    [
        ({"at": np.array([1, 2]), "key": np.True_}, {"at_0": 1, "at_1": 2, "key": True}),
        ({"arm": {"angle": np.float32(0.5)}, 7: "x"}, {"arm_angle": 0.5, "7": "x"}),
        ((np.int64(3), np.array([[4], [5]])), {"state_0": 3, "state_1_0": 4, "state_1_1": 5}),
        (np.array([6]), {"state": 6}),
    ],
)
def test_nested_observations_become_columns(observation, cells):
    log = op.simulate(Shows(observation), episodes=2, seed=0)
    assert log.select(log.columns[2 : 2 + len(cells)]).row(0, named=True) == cells


def test_an_array_that_the_environment_reuses():
    class Moves(Shows):
        def step(self, action):
            self.first["at"] += 1
            return super().step(action)

    log = op.simulate(Moves({"at": np.array([0])}), episodes=2, seed=0)
    assert log.select("at_0", "next_at_0").rows() == [(0, 1), (1, 2)]


@pytest.mark.parametrize(
    "seed_with",
    [np.random.seed, lambda seed: np.random.seed(seed or 42)],
    ids=["None is entropy", "None is fixed"],
)
def test_episodes_differ_and_runs_repeat_whatever_the_seeding(seed_with):
    class Seeds(Shows):
        def reset(self, *, seed=None):
            seed_with(seed)
            return np.random.random(), {}

    log = op.simulate(Seeds(0.0), episodes=5, seed=0)
    assert log["state"].n_unique() == 5
    assert_frame_equal(log, op.simulate(Seeds(0.0), episodes=5, seed=0))


def test_a_reset_without_a_seed():
    environment = Shows(3)
    environment.reset = lambda: (3, {})
    assert op.simulate(environment, episodes=2)["state"].to_list() == [3, 3]


def with_reset(reset):
    environment = Shows(0)
    environment.reset = reset
    return environment


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        (Shows((1, 2), (1, 2, 3)), "does not fit"),
        (Shows({"a": 1, "b": 2}, {"a": 1}), "does not fit"),
        (Shows({"a": 1}, {"b": 1}), "does not fit"),
        (Shows({"seen": {1, 2}}), "numbers, text or Booleans"),
        (Shows(object()), "numbers, text or Booleans"),
        (Shows(np.zeros((210, 160, 3))), "100,800 parts"),
        (Shows(()), "0 parts"),
        (with_reset(lambda seed: (4, 5)), r"must return \(observation, info\)"),
        (with_reset(lambda seed: 1 / 0), "reset raised ZeroDivisionError"),
        (gym.make_vec("FrozenLake-v1", 2), "must be discrete"),
    ],
)
def test_what_cannot_be_a_log_is_named(environment, cause):
    with pytest.raises(op.InputError, match=cause):
        op.simulate(environment, episodes=2, seed=0)
