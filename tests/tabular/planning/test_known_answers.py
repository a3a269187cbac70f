import numpy as np
import polars as pl
import pytest
from pytest import approx

import offpolicy as op
from offpolicy.tabular.planning.arguments import METHODS

EVERYWHERE = [method for method in METHODS if method != "real-time"]


def values(model, **options):
    return op.solve(model, **options).values["value"].to_list()


@pytest.mark.parametrize("method", METHODS)
def test_gridworld(method):
    found = values("gridworld", policy="uniform", method=method)
    assert found[:8] == approx([0, -14, -20, -22, -14, -18, -20, -20], abs=3e-6)
    assert values("gridworld", method=method)[:8] == approx([0, -1, -2, -3, -1, -2, -3, -2])


def test_gridworld_after_some_sweeps():
    three = op.solve("gridworld", policy="uniform", sweeps=3)
    expected = [0, -2.4375, -2.9375, -3, -2.4375, -2.875, -3, -2.9375]
    assert three.values["value"][:8].to_list() == expected
    assert (three.converged, three.iterations) == (False, 3)
    ten = values("gridworld", policy="uniform", sweeps=10)
    assert ten[:4] == approx([0, -6.1380, -8.3524, -8.9673], abs=5e-5)


def test_a_sweep_in_place_uses_new_values_in_the_order_given():
    options = {"policy": "uniform", "method": "in-place", "sweeps": 1}
    assert values("gridworld", **options)[1:4] == [-1, -1.25, -1.3125]
    assert values("gridworld", order=range(15, -1, -1), **options)[12:15] == [-1.3125, -1.25, -1]


def test_jacks_car_rental():
    solution = op.solve("jacks-car-rental", initial_policy="move-nothing")
    assert (solution.trace["policy_changes"] > 0).to_list() == [True] * 4 + [False]
    value = {row[:2]: row[2] for row in solution.values.rows()}
    found = [value[0, 0], value[10, 10], value[20, 20]]
    assert found == approx([421.41406, 574.94832, 636.98961], abs=1e-5)
    move = {row[:2]: row[2] for row in solution.policy.rows()}
    assert [move[20, 0], move[0, 20], move[20, 20]] == [5, -4, 0]


def test_blackjack_sticking_on_20():
    solution = op.solve("blackjack", policy="stick-20", start=(13, 2, True))
    assert solution.values.height == 200
    assert solution.start_value == approx(-0.277204, abs=5e-7)


@pytest.mark.parametrize("method", EVERYWHERE)
def test_optimal_blackjack(method):
    sticks = op.solve("blackjack", method=method).policy.filter(action="stick")
    lowest = sticks.group_by("usable_ace", "dealer").agg(pl.col("player").min()).sort(pl.all())
    assert lowest["player"].to_list() == [
        *(17, 13, 13, 12, 12, 12, 17, 17, 17, 17),
        *(19, 18, 18, 18, 18, 18, 18, 18, 19, 19),
    ]


def test_the_small_walks():
    assert values("random-walk", policy="uniform") == approx(np.arange(1, 6) / 6)
    assert values("infinite-variance", policy="left") == approx([1])
    assert op.solve("cliff-walking").start_value == -13
    assert op.solve("cliff-walking", policy="safe").start_value == -17


def test_commute_by_the_streets():
    jam = {"dry": [0.3, 0.315, 0.32325], "rain": [0.5, 0.575, 0.61625]}
    minutes = 12 + 14 + 4 + 2 * 0.05 * 15 + 0.3 * (2 + 2 + 1)
    minutes += sum(share * 4 * sum(jam[sky][:2]) for sky, share in (("dry", 0.7), ("rain", 0.3)))
    assert op.solve("commute", policy="streets").start_value == approx(-minutes)


def test_icu_sepsis(public_data):
    data = np.load(public_data / "icu-sepsis" / "dynamics.npz")
    moves = data["tx_mat"][:713]
    where = np.nonzero(moves)
    columns = dict(zip(("state", "action", "next_state"), where, strict=True))
    table = pl.DataFrame({**columns, "probability": moves[where], "reward": data["r_mat"][where]})
    model = op.Model(table, start=pl.DataFrame({"state": range(716), "probability": data["d_0"]}))
    state, action = np.nonzero(data["expert_policy"])
    chance = data["expert_policy"][state, action]
    clinicians = pl.DataFrame({"state": state, "action": action, "probability": chance})
    found = [op.solve(model, policy=p).start_value for p in ("uniform", clinicians, None)]
    assert found == approx([0.780071, 0.781845, 0.875142], abs=1e-6)
    assert op.solve(model, method="value-iteration").start_value == approx(0.875142, abs=1e-6)
