import gymnasium as gym
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from pytest import approx

import offpolicy as op


class Doubled(wrappers.TimeLimit):
    def step(self, action):
        super().step(action)
        return super().step(action)


class RicherGoal(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 2 * reward, *rest


class Steadier(FrozenLakeEnv):
    """Has the table's outcomes, with other chances."""

    def step(self, action):
        if self.np_random.random() < 0.5:
            return super().step(action)
        _, self.s, reward, ended = self.P[self.s][action][1]
        return self.s, reward, ended, False, {}


class OtherStart(FrozenLakeEnv):
    def reset(self, *, seed=None):
        super().reset(seed=seed)
        self.s = 1
        return 1, {}


class Corridor:
    """Three cells, entered at the first, with no `initial_state_distrib`."""

    def __init__(self):
        self.P = {cell: {0: [(1.0, cell + 1, -0.1, cell == 2)]} for cell in range(3)}

    def reset(self):
        self.cell = 0
        return 0, {}

    def step(self, action):
        self.cell += 1
        return self.cell, -0.1, self.cell == 3, False, {}


def cliff():
    return gym.make("CliffWalking-v1")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: wrappers.TransformReward(cliff(), abs), "wrapper TransformReward"),
        (lambda: wrappers.TimeLimit(wrappers.StickyAction(cliff(), 1e-6), 9), "StickyAction"),
        (lambda: wrappers.FlattenObservation(cliff()), "wrapper FlattenObservation"),
        (lambda: Doubled(cliff(), 9), "wrapper Doubled"),
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), "does not behave as its table"),
        (lambda: RicherGoal(map_name="8x8"), r"the end with reward 2"),
        (Steadier, "does not behave as its table"),
        (OtherStart, "do not start as"),
    ],
)
def test_an_environment_that_its_table_does_not_describe(make, cause):
    with pytest.raises(op.ModelError, match=cause):
        op.solve(make())


def test_wrappers_that_only_watch_are_passed():
    watched = wrappers.RecordEpisodeStatistics(gym.Wrapper(cliff()))
    assert op.solve(watched).start_value == approx(-13)


@pytest.mark.parametrize(
    ("name", "options", "states"),
    [
        ("Taxi-v4", {"is_rainy": True}, 500),
        ("FrozenLake8x8-v1", {"render_mode": "human"}, 64),
        ("CliffWalking-v1", {"is_slippery": True}, 48),
    ],
)
def test_options_that_the_table_follows(name, options, states):
    assert op.Model.from_gymnasium(gym.make(name, **options)).states.height == states


def test_the_start_is_where_episodes_start():
    assert op.solve(Corridor()).start_value == approx(-0.3)


def test_the_check_leaves_the_environment_as_it_was():
    checked, untouched = gym.make("Taxi-v4"), gym.make("Taxi-v4")
    assert checked.reset(seed=1)[0] == untouched.reset(seed=1)[0]
    op.Model.from_gymnasium(checked)
    assert checked.step(0)[0] == untouched.step(0)[0]
    assert checked.reset()[0] == untouched.reset()[0]
