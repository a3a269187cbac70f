"""The long-run reward per step, against a linear program and limiting matrices."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import linprog

import offpolicy as op
from tests.tabular.oracles import chain, dense, random_table, seeds, table_of


def best_gains(table):
    """The least g with g ≥ Pg and g + h ≥ r + Ph for every action (Puterman, section 9.3)."""
    moves, rewards = dense(table)
    size, rows, limits = len(moves), [], []
    for state, own in enumerate(np.eye(size)):
        for action, ahead in moves[state].items():
            rows += [np.r_[ahead - own, np.zeros(size)], np.r_[-own, ahead - own]]
            limits += [0.0, -rewards[state][action]]
    solved = linprog(np.r_[np.ones(size), np.zeros(size)], rows, limits, bounds=(None, None))
    return solved.x[:size]


def limits_of(table, policy):
    """The gain and the bias, from the limiting matrix. Standing still at times ends any period."""
    matrix, reward = chain(table, policy)
    size = len(reward)
    ending = np.c_[matrix, (1 - matrix.sum(axis=1)).round(12)]
    limit = (np.r_[ending, np.eye(size + 1)[-1:]] + np.eye(size + 1)) / 2
    for _ in range(40):
        limit = limit @ limit
        limit /= limit.sum(axis=1, keepdims=True)
    limit = limit[:size, :size]
    gain = limit @ reward
    return gain, np.linalg.solve(np.eye(size) - matrix + limit, reward - gain)


@settings(max_examples=60)
@given(seeds, st.integers(1, 9), st.booleans(), st.sampled_from([0.0, 0.0, 0.1]))
def test_the_best_gain_is_that_of_the_linear_program(seed, states, certain, ending):
    # Certain moves make chains that are periodic, and fall apart into several classes.
    table = random_table(seed, states, ending, certain=certain)
    best = op.solve(table, objective="average")
    found = best.values.sort("state")
    assert found["gain"].to_numpy() == approx(best_gains(table), abs=1e-7)
    gain, bias = limits_of(table, best.policy.rows())
    assert found["gain"].to_numpy() == approx(gain, abs=1e-8)
    assert found["value"].to_numpy() == approx(bias, abs=1e-6)
    assert best.start_value == approx(gain.mean(), abs=1e-8)
    greedy = op.policies.greedy(best)
    assert limits_of(table, greedy.rows())[0] == approx(gain, abs=1e-8)


@given(seeds, st.integers(1, 9), st.booleans())
def test_a_given_policy_has_the_gain_and_bias_of_its_limit(seed, states, certain):
    table = random_table(seed, states, certain=certain)
    found = op.solve(table, policy="uniform", objective="average").values.sort("state")
    gain, bias = limits_of(table, op.policies.uniform(table).rows())
    assert found["gain"].to_numpy() == approx(gain, abs=1e-8)
    assert found["value"].to_numpy() == approx(bias, abs=1e-6)


def test_a_long_cycle_beats_a_reward_that_comes_sooner():
    size = 3000
    rows = [(s, "on", (s + 1) % size, 1.0, 2.0 * size * (s == size - 1)) for s in range(size)]
    best = op.solve(table_of(*rows, (0, "stay", 0, 1.0, 1.9)), objective="average")
    assert best.start_value == approx(2)
    assert best.policy.filter(state=0)["action"].to_list() == ["on"]
    assert "earns 2 per step in the long run" in best.summary()


def test_a_large_model_meets_the_optimality_equation():
    rng, size = np.random.default_rng(0), 5000
    state, action, _ = np.indices((size, 2, 4)).reshape(3, -1)
    after, reward = rng.integers(size, size=len(state)), rng.random(len(state))
    table = pl.DataFrame(
        {
            "state": state,
            "action": action,
            "next_state": after,
            "probability": 0.25,
            "reward": reward,
        }
    )
    best = op.solve(table, objective="average")
    bias = best.values["value"].to_numpy()
    backed = (reward + bias[after]).reshape(size, 2, 4).mean(axis=2).max(axis=1)
    assert backed - bias == approx(best.start_value, abs=1e-8)


def test_an_action_that_loses_gain_has_no_value():
    table = table_of(
        ("a", "stay", "a", 1.0, 1.0), ("a", "cash", "b", 1.0, 99.0), ("b", "idle", "b", 1.0, 0.5)
    )
    rows = op.solve(table, objective="average").action_values.filter(state="a").sort("action")
    assert rows.select("action", "value", "gain").rows() == [("cash", None, 0.5), ("stay", 0, 1)]


@pytest.mark.parametrize(
    "option", [{"gamma": 0.9}, {"horizon": 5}, {"sweeps": 2}, {"method": "value-iteration"}]
)
def test_options_that_the_average_has_no_use_for_are_refused(option):
    with pytest.raises(op.OptionError, match=f"Leave out '{next(iter(option))}'"):
        op.solve("gridworld", objective="average", **option)


def test_the_command_sets_aside_the_models_own_discount(cli):
    found = cli("solve", "jacks-car-rental", "--objective", "average", "--format", "json").json
    near = op.solve("jacks-car-rental", gamma=1 - 1e-6, tolerance=1e-4).start_value * 1e-6
    assert (found["start_value"], found["objective"]) == (approx(near, rel=1e-4), "average")


def test_sweeps_carry_on_from_initial_values(cli, tmp_path):
    asked = {"policy": "uniform", "sweeps": 3}
    earlier = op.solve("gridworld", **asked | {"sweeps": 7})
    later = op.solve("gridworld", initial_values=earlier, **asked)
    assert later.values["value"][:4].to_list() == approx([0, -6.1380, -8.3524, -8.9673], abs=1e-4)
    earlier.values.write_csv(path := tmp_path / "values.csv")
    flags = "--policy", "uniform", "--sweeps", 3, "--initial-values", path, "--format", "json"
    assert cli("solve", "gridworld", *flags).json["start_value"] == approx(later.start_value)


@pytest.mark.parametrize("method", ["auto", "value-iteration", "in-place", "prioritized"])
@pytest.mark.parametrize("model", ["jacks-car-rental", "cliff-walking", "blackjack"])
def test_initial_values_never_change_where_a_method_ends(model, method):
    exact = op.solve(model).values["value"].to_numpy()
    found = op.solve(model, method=method, initial_values=1000).values["value"].to_numpy()
    assert found == approx(exact, abs=1e-6 * np.abs(exact).max())


def test_good_initial_values_save_sweeps_and_bad_ones_are_refused():
    cold = op.solve("jacks-car-rental", method="value-iteration")
    warm = op.solve("jacks-car-rental", method="value-iteration", initial_values=cold)
    assert warm.iterations <= 2 < cold.iterations
    with pytest.raises(op.OptionError, match="state=99 names a state that the model lacks"):
        op.solve("gridworld", initial_values=pl.DataFrame({"state": [99], "value": [1.0]}))
    with pytest.raises(op.OptionError, match="no use for initial_values"):
        op.solve("gridworld", method="exact", initial_values=0)
