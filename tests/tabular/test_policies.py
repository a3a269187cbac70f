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
