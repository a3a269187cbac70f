"""`values` and `learn` on feature states, against values that are known."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import offpolicy as op
from benchmarks.long.continuous import Heating, Pole
from tests.markov.test_features import drifting, scanned

STATES = pl.DataFrame({"x": [0.5, 1.0, 1.5]})
X = STATES["x"].to_numpy()


def streams():
    log, policy, _ = drifting(600, 30)
    return log.with_columns(terminated=False), policy


def true_value(x, chance):
    """With γ = 0.8, V(x) = x + γ V(x / 2 + chance) is linear."""
    return (x + 0.8 * chance / 0.2) / 0.6


@pytest.mark.parametrize(("form", "chance"), [("full", 0.9), ("column", 0.9), ("logged", 0.5)])
def test_state_and_action_values(form, chance):
    log, full = streams()
    policy = {"full": full, "column": pl.col("target"), "logged": None}[form]
    found = op.values(scanned(log), policy, gamma=0.8)
    assert found.predict(STATES)["value"].to_numpy() == approx(true_value(X, chance), abs=0.15)
    x, value = found.values.to_numpy().T
    assert np.abs(value - true_value(x, chance)).mean() < 0.1
    by_action = op.values(scanned(log), policy, gamma=0.8, of="action")
    assert by_action.values.columns == ["x", "action", "value"]
    for action in (0, 1):
        expected = X + 0.8 * true_value(X / 2 + action, chance)
        assert by_action.predict(STATES)[str(action)].to_numpy() == approx(expected, abs=0.15)


def test_values_without_an_end_and_tabular_methods_are_refused():
    log, _ = streams()
    with pytest.raises(op.ModelError, match="lower gamma"):
        op.values(scanned(log))
    with pytest.raises(op.OptionError, match="needs a discrete state"):
        op.values(scanned(log), method="td")


def earned(world, policy):
    def act(states):
        return np.eye(world.actions)[policy.predict(pl.DataFrame({"x": states})).to_numpy()]

    return world.value(act, 500)


@pytest.mark.parametrize("world", [Pole(), Heating()], ids=["pole", "heating"])
def test_fitted_q_iteration_does_as_well_as_a_sensible_rule(world):
    learned = op.learn(world.log(400, 0), gamma=0.95)
    logged, rule = (world.value(policy, 2000) for policy in (world.logger, world.target))
    assert earned(world, learned.policy) > logged + 0.9 * (rule - logged)


def test_it_takes_an_action_for_what_follows_and_only_if_it_is_available():
    log, _ = streams()
    log = log.with_columns(pl.col("reward") - 0.5 * pl.col("action"))
    assert op.learn(scanned(log), gamma=0.0).policy.predict(STATES).to_list() == [0, 0, 0]
    assert op.learn(scanned(log), gamma=0.8).policy.predict(STATES).to_list() == [1, 1, 1]
    log = log.with_columns(open=pl.when(step=3, action=0).then([0]).otherwise([0, 1]))
    policy = op.learn(scanned(log, available="open"), gamma=0.8).policy
    assert policy.predict(STATES.with_columns(open=pl.Series([[0], [0, 1], [1]]))).to_list() == [
        0,
        1,
        1,
    ]


def test_it_keeps_clear_of_an_action_that_the_log_hardly_shows():
    rng, rows = np.random.default_rng(0), 20_000
    log = pl.DataFrame({"episode": np.arange(rows) // 10, "x": rng.random(rows)})
    log = log.with_columns(action=1 * (rng.random(rows) < 0.003), reward=rng.normal(size=rows))
    assert op.learn(scanned(log), gamma=0.5).action_values["chosen_share"][1] < 0.05


def test_the_command_writes_a_policy_that_knows_its_training_log(cli, tmp_path):
    train, test, out = (
        tmp_path / name for name in ("train.parquet", "test.parquet", "policy.json")
    )
    drifting(500, 3)[0].write_parquet(train)
    drifting(2000, 3, seed=2)[0].write_parquet(test)
    assert "fitted Q iteration" in cli("learn", train, "--feature", "x", "--out", out).out
    assert "is better than" in cli("evaluate", test, "--feature", "x", "--policy", out).out
    assert "learned from these" in " ".join(
        cli("evaluate", train, "--feature", "x", "--policy", out).out.split()
    )
    assert cli("values", train, "--feature", "x", "--out", tmp_path / "values.csv").code == 0
    assert pl.read_csv(tmp_path / "values.csv").shape == (1500, 2)


def test_safe_returns_a_policy_only_if_the_weights_bear_it_out():
    assert op.learn(scanned(drifting(3000, 3)[0]), method="safe").policy is not None
    assert op.learn(scanned(drifting(200, 30)[0]), method="safe").policy is None
