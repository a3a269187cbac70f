import math

import polars as pl
import pytest
from pytest import approx

import offpolicy as op

Q = pl.DataFrame(
    {"state": [*"aaabb"], "action": [*"xyzxy"], "value": [2.0, 2.0, 1.0, None, -5e3], "visits": 1}
)


def chances(policy):
    assert policy.columns == ["state", "action", "probability"]
    return {state + action: chance for state, action, chance in op.Policy(policy).table.rows()}


def test_uniform():
    expected = {"ax": 1 / 3, "ay": 1 / 3, "az": 1 / 3, "bx": 0.5, "by": 0.5}
    assert chances(op.policies.uniform(Q)) == approx(expected)
    assert chances(op.policies.uniform("infinite-variance")) == {"sleft": 0.5, "sright": 0.5}


def test_greedy_shares_ties_and_never_picks_an_unknown_value():
    assert chances(op.policies.greedy(Q)) == {"ax": 0.5, "ay": 0.5, "by": 1}


def test_epsilon_greedy():
    expected = {"ax": 0.45, "ay": 0.45, "az": 0.1, "bx": 0.15, "by": 0.85}
    assert chances(op.policies.epsilon_greedy(Q, 0.3)) == approx(expected)


def test_softmax():
    odds = math.exp(-0.5)
    expected = {"ax": 1 / (2 + odds), "ay": 1 / (2 + odds), "az": odds / (2 + odds), "by": 1}
    assert chances(op.policies.softmax(Q, 2.0)) == approx(expected)


METHODS = [
    "policy-iteration",
    "modified-policy-iteration",
    "value-iteration",
    "in-place",
    "random",
    "prioritized",
    "real-time",
]
COLUMNS = ["state", "action", "next_state", "probability", "reward"]


@pytest.mark.parametrize("method", METHODS)
def test_the_gamblers_ties_whichever_method_solved_it(method):
    rows = [
        (capital, stake, after if 0 < after < 100 else None, chance, float(after == 100))
        for capital in range(1, 100)
        for stake in range(1, min(capital, 100 - capital) + 1)
        for after, chance in ((capital + stake, 0.4), (capital - stake, 0.6))
    ]
    solution = op.solve(pl.DataFrame(rows, COLUMNS, orient="row"), method=method)
    assert op.policies.greedy(solution).filter(state=64)["action"].to_list() == [11, 14, 36]


@pytest.mark.parametrize("method", METHODS)
def test_discounted_ties_follow_the_accuracy(method):
    """A payment of 1 for ever, from the next step on, is worth 0.9 / (1 − 0.9) = 9."""
    rows = [
        ("offer", "annuity", "paid", 1.0, 0.0),
        ("offer", "cash", None, 1.0, 9.0),
        ("offer", "less", None, 1.0, 8.9999),
        ("paid", "wait", "paid", 1.0, 1.0),
    ]
    solution = op.solve(pl.DataFrame(rows, COLUMNS, orient="row"), gamma=0.9, method=method)
    assert abs(solution.action_values["value"][0] - 9) <= solution.accuracy < 1e-5
    best = op.policies.greedy(solution).filter(state="offer")
    assert best["action"].to_list() == ["annuity", "cash"]


def test_the_greedy_policy_of_a_solution_is_optimal():
    best = op.solve("blackjack")
    greedy = op.solve("blackjack", policy=op.policies.greedy(best))
    assert greedy.start_value == approx(best.start_value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: op.policies.epsilon_greedy(Q, 2), "epsilon"),
        (lambda: op.policies.softmax(Q, 0), "temperature"),
        (lambda: op.policies.greedy(Q.drop("action")), "no column 'action'"),
        (lambda: op.policies.greedy(Q.fill_null(math.nan)), "state='b', action='x' is no finite"),
        (lambda: op.policies.greedy(pl.concat([Q, Q])), "twice"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(op.InputError, match=message):
        call()


def test_results_and_saved_models_know_their_action_column(tmp_path):
    rows = [("new", "mail", None, 1.0, 2.0), ("new", "call", None, 1.0, 1.0)]
    table = pl.DataFrame(rows, COLUMNS, orient="row").rename({"action": "offer"})
    op.Model(table, action="offer").save(path := tmp_path / "model.parquet")
    assert op.policies.greedy(op.solve(path)).rows() == [("new", "mail", 1.0)]
    for policy in (op.policies.uniform(path), op.policies.uniform(table, action="offer")):
        assert policy.rows() == [("new", "call", 0.5), ("new", "mail", 0.5)]
    with pytest.raises(op.InputError, match="no column 'action'"):
        op.policies.greedy(op.values(op.scan_logs(table.drop("next_state"), bandit=True)))
