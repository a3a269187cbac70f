import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytest import approx

import offpolicy as op
from benchmarks.solve import model_table, quantecon_values
from offpolicy.tabular.planning.arguments import METHODS
from tests.tabular import oracles
from tests.tabular.oracles import random_table, seeds, sizes, table_of

gammas = st.sampled_from([0.0, 0.5, 0.9, 0.99])
endings = st.sampled_from([0.0, 0.2])


def assert_values(solution, truth):
    found = solution.values["value"].to_numpy()
    assert np.abs(found - truth).max() <= 1e-7 * np.abs(truth).max() + 1e-12


@given(seeds, sizes, endings, gammas)
def test_every_method_finds_the_best_of_all_policies(seed, states, ending, gamma):
    table = random_table(seed, states, ending)
    truth = oracles.best_values(table, gamma)
    for method in METHODS:
        solution = op.solve(table, method=method, gamma=gamma)
        assert_values(solution, truth)
        assert oracles.policy_values(table, solution.policy.rows(), gamma) == approx(
            truth, abs=1e-4
        )


@given(seeds, sizes, endings, gammas)
def test_every_method_evaluates_a_policy(seed, states, ending, gamma):
    table = random_table(seed, states, ending)
    policy = oracles.random_policy(table, seed)
    truth = oracles.policy_values(table, policy.rows(), gamma)
    moves, rewards = oracles.dense(table)
    for method in METHODS:
        solution = op.solve(table, method=method, gamma=gamma, policy=policy)
        assert_values(solution, truth)
        for state, action, value in solution.action_values.rows():
            expected = rewards[state][action] + gamma * moves[state][action] @ truth
            assert value == approx(expected, abs=1e-4)


@settings(max_examples=200)
@example(203, 3, (-3, -1, 0, 0, 1), False)
@example(1234, 2, (-1, 0), False)
@given(seeds, sizes, st.sampled_from([(-1, 0), (0, 0, 0, 1), (-3, -1, 0, 0, 1)]), st.booleans())
def test_without_discount_each_method_finds_the_best_or_refuses(seed, states, rewards, certain):
    table = random_table(seed, states, 0.25, rewards, certain)
    totals = [oracles.total_rewards(table, rows) for rows in oracles.deterministic_policies(table)]
    truth = np.max([np.where(settled, total, -np.inf) for total, settled in totals], axis=0)
    unbounded = np.isinf(truth).any() or max(total.max() for total, _ in totals) > 1e5
    for method in METHODS:
        if unbounded:
            with pytest.raises(op.ModelError, match="unbounded"):
                op.solve(table, method=method)
            continue
        solution = op.solve(table, method=method)
        assert_values(solution, truth)
        assert oracles.total_rewards(table, solution.policy.rows())[0] == approx(truth, abs=1e-6)


@given(seeds, st.integers(2, 30), st.sampled_from([0.5, 0.95]))
def test_quantecon_agrees(seed, states, gamma):
    table = random_table(seed, states).sort("state", "action")
    truth = quantecon_values(table, gamma, 1e-10, "pi")
    for method in METHODS:
        assert_values(op.solve(table, method=method, gamma=gamma), truth)


@pytest.mark.parametrize("mixing", ["slow", "well"])
@pytest.mark.parametrize("gamma", [0.9, 0.99])
@pytest.mark.parametrize("method", ["auto", "policy-iteration"])
def test_models_that_are_large_enough_for_threads_and_sparse_solves(mixing, gamma, method):
    table = model_table(12_000, mixing)
    truth = quantecon_values(table, gamma, 1e-10, "mpi")
    assert_values(op.solve(table, gamma=gamma, method=method), truth)


@pytest.mark.parametrize("mixing", ["slow", "well"])
def test_a_chance_of_ending_is_a_discount(mixing):
    table = model_table(2000, mixing)
    ends = table.with_columns(pl.col("probability") * 0.02, next_state=pl.lit(None, pl.Int64))
    episodic = pl.concat([table.with_columns(pl.col("probability") * 0.98), ends])
    assert_values(op.solve(episodic), quantecon_values(table, 0.98, 1e-10, "mpi"))
    assert_values(
        op.solve(episodic, gamma=0.99), quantecon_values(table, 0.98 * 0.99, 1e-10, "mpi")
    )


def test_a_long_random_walk_lasts_as_long_as_the_gamblers_ruin():
    length = 5000
    rows = [(s, "go", s + side, 0.5, 1.0) for s in range(1, length) for side in (-1, 1)]
    places = np.arange(length + 1)
    assert_values(op.solve(table_of(*rows)), places * (length - places))


def test_a_long_cycle_on_which_krylov_steps_cannot_help():
    length, gamma = 3000, 0.995
    table = table_of(*((s, "go", (s + 1) % length, 1.0, float(s == 0)) for s in range(length)))
    truth = gamma ** (-np.arange(length) % length) / (1 - gamma**length)
    assert_values(op.solve(table, gamma=gamma), truth)


@given(seeds, st.integers(1, 4), st.integers(1, 5), st.sampled_from([0.8, 1.0]))
def test_horizons(seed, states, horizon, gamma):
    table = random_table(seed, states, 0.1)
    moves, rewards = oracles.dense(table)
    policy = oracles.random_policy(table, seed)
    matrix, reward = oracles.chain(table, policy.rows())
    best = given = np.zeros(states)
    for _ in range(horizon):
        given = reward + gamma * matrix @ given
        best = np.array(
            [
                max(rewards[s][a] + gamma * moves[s][a] @ best for a in moves[s])
                for s in range(states)
            ]
        )
    assert_values(op.solve(table, gamma=gamma, horizon=horizon, policy=policy), given)
    solution = op.solve(table, gamma=gamma, horizon=horizon)
    assert_values(solution, best)
    assert_values(op.solve(table, gamma=gamma, policy=solution.policy), best)


@pytest.mark.parametrize("method", METHODS)
def test_idling_for_free_is_worth_no_more_than_it_earns(method):
    trap = table_of(("a", "idle", "a", 1, 0), ("a", "go", "b", 1, 1), ("b", "go", None, 1, -2))
    assert op.solve(trap, method=method).values["value"].to_list() == [0, -2]
    prize = table_of(("a", "idle", "a", 1, 0), ("a", "take", None, 1, 1))
    assert op.solve(prize, method=method).policy["action"].to_list() == ["take"]


def test_policy_iteration_stops_on_ties():
    rows = [(s, a, (s + a) % 7, 1.0, 0.1) for s in range(7) for a in range(4)]
    assert op.solve(table_of(*rows), gamma=0.9, method="policy-iteration").iterations == 1


@pytest.mark.parametrize("gamma", [0.9, 1.0])
def test_real_time_values_only_what_the_best_policy_reaches(gamma):
    solution = op.solve("cliff-walking", method="real-time", gamma=gamma)
    assert solution.start_value == approx(-sum(gamma**step for step in range(13)))
    assert solution.values.drop_nulls()["state"].to_list() == [*range(24, 37), 47]
    again = op.solve("cliff-walking", policy=solution.policy, gamma=gamma)
    assert again.start_value == approx(solution.start_value)
    assert again.values["value"].null_count() == 24


def test_a_policy_that_never_ends_is_refused_unless_it_is_discounted():
    up = pl.DataFrame({"action": ["up"]})
    with pytest.raises(op.ModelError, match="state=1 is unbounded"):
        op.solve("gridworld", policy=up)
    assert op.solve("gridworld", policy=up, gamma=0.5).values["value"][1] == approx(-2)


@pytest.mark.parametrize("method", METHODS)
def test_reaching_the_cap_is_an_error(method):
    with pytest.raises(op.ModelError, match="not converged after 1 iteration"):
        op.solve("jacks-car-rental", method=method, max_iterations=1)


@pytest.mark.parametrize("method", METHODS)
def test_values_beyond_floating_point_are_an_error(method):
    moves = ((1, 0.3), (-1, 0.7))
    uphill = [(s, "go", max(s + side, 0), p, -1.0) for s in range(60) for side, p in moves]
    with pytest.raises(op.ModelError, match="almost never end"):
        op.solve(table_of(*uphill), method=method)


def test_a_fair_bet_can_be_repeated_for_ever():
    bet = table_of((0, "bet", 0, 0.3, 0.7), (0, "bet", 0, 0.7, -0.1 * 3))
    assert op.solve(bet).start_value == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 1.5}, "gamma must be between"),
        ({"gamma": float("nan")}, "gamma must be between"),
        ({"method": "magic"}, "Unknown method"),
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 3, "sweeps": 2}, "Leave sweeps out"),
        ({"sweeps": 2, "method": "exact"}, "has no use for sweeps"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"order": [1, 2]}, "leaves out state=3"),
        ({"start": 0}, "state=0, which is terminal"),
        ({"start": 99}, "not in the model"),
        ({"policy": "best"}, "'uniform', 'top-left'"),
        ({"policy": pl.DataFrame({"action": ["fly"]})}, "state=1, action='fly'"),
        ({"policy": pl.DataFrame({"state": [4], "action": ["up"]})}, "lacks 13 states"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(op.InputError, match=message):
        op.solve("gridworld", **options)


def test_too_long_a_horizon_is_refused_before_any_work():
    with pytest.raises(op.OptionError, match="over the limit"):
        op.solve("jacks-car-rental", horizon=100_000)
