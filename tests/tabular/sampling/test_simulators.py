import gymnasium
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import offpolicy as op
from offpolicy.tabular.sampling import simulator_episodes
from tests.tabular.oracles import assert_mean_near, returns

STATE = ["player", "dealer", "usable_ace"]


def walk(state, action, rng):
    moved = state + rng.choice([-1, 1])
    return (None if moved in (0, 6) else moved), float(moved == 6)


def test_blackjack_agrees_with_gymnasium():
    """Gymnasium also asks for a decision below 12, where our player always hits."""
    table = gymnasium.make("Blackjack-v1", sab=False, natural=False)
    log = op.simulate(
        table, policy=lambda state: {int(state[0] < 20): 1.0}, state=STATE, episodes=40_000, seed=0
    )
    exact = op.solve("blackjack", policy="stick-20")
    assert_mean_near(returns(log), exact.start_value)
    seen = (
        log.with_columns(pl.col("reward").sum().over("episode"), pl.col("usable_ace") == 1)
        .group_by(STATE)
        .agg(pl.col("reward").mean(), pl.len())
        .join(exact.values, STATE)
    )
    assert seen.height == 200
    # A return's variance is at most 1 − V², so this sum is at most χ² with 200 degrees of freedom.
    misfit = (seen["reward"] - seen["value"]) ** 2 * seen["len"] / (1 - seen["value"] ** 2)
    assert misfit.sum() < 280


def test_an_environment_follows_a_policy_table_and_its_own_time_limit():
    lake = gymnasium.make("FrozenLake-v1", max_episode_steps=30)
    policy = op.policies.epsilon_greedy(op.solve(lake, gamma=0.95), 0.1)
    log = op.simulate(lake, policy=policy, episodes=2000, seed=0)
    assert_mean_near(returns(log), op.solve(lake, policy=policy, horizon=30).start_value)
    assert set(log.filter("truncated")["step"]) == {29}
    assert_frame_equal(
        op.simulate(lake, policy=policy, episodes=9, seed=0), log.filter(pl.col("episode") < 9)
    )


def test_array_observations_become_columns():
    log = op.simulate(gymnasium.make("CartPole-v1"), episodes=2, max_steps=3, seed=0)
    assert log["state_3"][1] == log["next_state_3"][0] != log["state_3"][0]
    with pytest.raises(op.ModelError, match="discrete"):
        op.simulate(gymnasium.make("Pendulum-v1"), episodes=1)


def test_a_sample_function():
    log = op.simulate(walk, actions=["go"], start=2, episodes=2000, seed=0)
    assert_mean_near(returns(log), 2 / 6)
    start = pl.DataFrame({"state": [1, 5], "probability": [0.25, 0.75]})
    log = op.simulate(walk, actions=lambda state: [state], start=start, episodes=2000, seed=0)
    assert_mean_near(returns(log), 4 / 6)
    assert (log["action"] == log["state"]).all()


@pytest.mark.parametrize(
    ("sample", "policy", "message"),
    [
        (lambda state, action: 1, None, "must return"),
        (lambda state, action: (None, np.nan), None, "must be finite"),
        (walk, lambda state: {"go": 0.5}, "sum to 1"),
        (walk, lambda state: {"fly": 1.0}, "state=2, action='fly'"),
        (walk, pl.DataFrame({"state": [2], "action": ["go"]}), "lacks the state"),
    ],
)
def test_faults_are_named(sample, policy, message):
    with pytest.raises(op.InputError, match=message):
        op.simulate(sample, actions=["go"], start=2, policy=policy, episodes=3, seed=0)


def test_a_late_fault_leaves_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr(simulator_episodes, "_BATCH_ROWS", 2)
    rewards = iter([1, 1, 1, 1, 1, None])
    with pytest.raises(op.ModelError, match="must be finite"):
        op.simulate(
            lambda state, action: (None, next(rewards)),
            actions=[0],
            start=0,
            episodes=9,
            out=tmp_path / "log.parquet",
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("actions", [[0, 0, 1], lambda state: [0, 0, 1]])
def test_an_action_listed_twice_is_one_action(actions):
    log = op.simulate(lambda s, a: (None, a), actions=actions, start=0, episodes=2000, seed=0)
    assert set(log["propensity"]) == {0.5}
    assert log["action"].mean() == pytest.approx(0.5, abs=0.04)


def test_a_number_is_no_list_of_actions():
    with pytest.raises(op.OptionError, match="a list of labels"):
        op.simulate(lambda s, a: (None, a), actions=2, start=0, episodes=1)


def test_a_set_of_actions_is_taken_in_sorted_order():
    def log(actions):
        return op.simulate(walk, actions=actions, start=3, episodes=5, seed=0)

    assert_frame_equal(log(set("hgfedcba")), log(list("abcdefgh")))


def test_what_would_be_misread_is_refused():
    with pytest.raises(op.InputError, match="list of labels"):
        op.simulate(walk, actions="left", start=3, episodes=1)
    with pytest.raises(op.InputError, match="must return"):
        op.simulate(lambda s, a: (s, 1.0, {"day": 1}), actions=[0], start=0, episodes=1)
