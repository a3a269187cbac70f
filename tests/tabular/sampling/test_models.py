import polars as pl
import pytest
from hypothesis import given
from polars.testing import assert_frame_equal
from pytest import approx

import offpolicy as op
from offpolicy.tabular.models.builtin import BUILTIN
from offpolicy.tabular.sampling import model_episodes
from tests.tabular import oracles
from tests.tabular.oracles import assert_mean_near, returns, seeds, sizes


@pytest.mark.parametrize("name", BUILTIN)
def test_returns_match_the_exact_values(name):
    model = op.Model(name)
    soft = op.policies.epsilon_greedy(op.solve(model), 0.3)
    for policy in (soft, *model.policies):
        log = op.simulate(model, policy=policy, episodes=4000, seed=1)
        assert_mean_near(returns(log, model.gamma), op.solve(model, policy=policy).start_value)


@given(seeds, sizes)
def test_logs_of_random_models_are_consistent(seed, states):
    table = oracles.random_table(seed, states, 0.2)
    policy = oracles.random_policy(table, seed)
    log = op.simulate(table, policy=policy, episodes=2000, max_steps=40, seed=seed)
    assert_mean_near(returns(log, 0.5), oracles.policy_values(table, policy.rows(), 0.5).mean())
    joined = log.join(policy, ["state", "action"])
    assert joined["propensity"].to_numpy() == approx(joined["probability"].to_numpy())
    last = log["episode"] != log["episode"].shift(-1, fill_value=-1)
    assert (last == (log["terminated"] ^ log["truncated"])).all()
    assert (log["truncated"] == ((log["step"] == 39) & ~log["terminated"])).all()
    assert (log["next_state"] == log["state"].shift(-1)).filter(~last).all()


def test_the_seed_alone_decides_the_log(monkeypatch, tmp_path):
    log = op.simulate("commute", episodes=500, seed=7)
    assert not log.equals(op.simulate("commute", episodes=500, seed=8))
    monkeypatch.setattr(model_episodes, "BATCH_ROWS", 2)
    written = op.simulate("commute", episodes=500, seed=7, out=tmp_path / "log.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "log.parquet"), log)
    earned = returns(log)
    expected = (500, log.height, 0, earned.mean(), earned.std(ddof=1) / 500**0.5)
    assert written.totals.row(0) == approx(expected)


def test_starts():
    log = op.simulate("blackjack", start=(13, 2, True), episodes=50, seed=0).filter(step=0)
    assert set(log.select("player", "dealer", "usable_ace").rows()) == {(13, 2, True)}
    log = op.simulate(
        "blackjack", policy="stick-20", exploring_starts=True, episodes=20_000, seed=0
    )
    firsts = log.filter(step=0).group_by("player", "dealer", "usable_ace", "action").len()
    assert firsts.height == 400
    assert 20 < firsts["len"].min() < firsts["len"].max() < 85
    assert set(log.select(pl.col("step") > 0, "propensity").rows()) == {(False, 0.5), (True, 1.0)}


def test_a_policy_for_a_horizon_is_followed_step_by_step():
    plan = op.solve("jacks-car-rental", horizon=3)
    log = op.simulate("jacks-car-rental", policy=plan.policy, episodes=3000, seed=0)
    assert log.join(plan.policy, plan.policy.columns[:-1]).height == log.height == 9000
    assert_mean_near(returns(log, 0.9), plan.start_value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes must be"),
        ({"seed": -1}, "seed must be"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"actions": [1]}, "its own actions"),
        ({"policy": pl.DataFrame({"action": ["up"]})}, "state=1 the policy never ends"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(op.OptionError, match=message):
        op.simulate("gridworld", **{"episodes": 5, **options})
