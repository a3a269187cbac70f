import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offpolicy as op
from tests import oracle
from tests.samples import TARGET, close, gammas, shuffled, small_logs


def expected_columns(log, gamma):
    columns = {}
    for episode in oracle.episodes_of(log):
        ratios = oracle.ratios(episode)
        for t, row in enumerate(episode):
            columns[row["episode"], t] = {
                "discounted_return": oracle.returns(episode, gamma)[t],
                "first_visit": all(r["state"] != row["state"] for r in episode[:t]),
                "first_visit_pair": all(
                    (r["state"], r["action"]) != (row["state"], row["action"]) for r in episode[:t]
                ),
                "ratio": ratios[t],
                "weight": math.prod(ratios[: t + 1]),
                "weight_to_go": math.prod(ratios[t:]),
            }
    return columns


def assert_annotated(frame, log, gamma):
    expected = expected_columns(log, gamma)
    for row in frame.to_dicts():
        for name, value in expected[row["episode"], row["step"]].items():
            assert row[name] == close(value), name
            if f"log_{name}" in row:
                assert math.exp(row[f"log_{name}"]) == close(value)


@given(small_logs(), gammas)
def test_expressions_equal_loops_on_an_unsorted_frame(case, gamma):
    log = shuffled(case[0])
    weights = ("ratio", "weight", "weight_to_go", "log_ratio", "log_weight", "log_weight_to_go")
    frame = log.with_columns(
        op.expr.discounted_return(gamma=gamma),
        op.expr.first_visit(),
        op.expr.first_visit_pair(),
        *(getattr(op.expr, name)("target") for name in weights),
    )
    assert_annotated(frame, log, gamma)


@given(small_logs(), gammas, st.sampled_from([5, 1000]))
def test_annotate_equals_loops(case, gamma, batch_rows):
    log, policy = shuffled(case[0]), case[1]
    frame = op.annotate(op.scan_logs(log, batch_rows=batch_rows), policy, gamma=gamma).collect()
    assert frame.height == log.height
    assert frame.columns[: log.width] == log.columns
    assert_annotated(frame, log, gamma)


def test_annotate_keeps_the_rows_and_their_order():
    log = pl.DataFrame(
        {
            "episode": ["b", "a", "b"],
            "step": [1, 0, 0],
            "reward": [1, 2, 4],
            "tags": [[1], [], None],
        }
    )
    frame = op.annotate(log, gamma=0.5).collect()
    assert frame.drop("discounted_return").equals(log)
    assert frame["discounted_return"].to_list() == [1, 2, 4.5]


def test_a_large_annotation_takes_filters_and_limits():
    log = pl.DataFrame({"episode": np.arange(100) // 2, "reward": 1})
    query = op.annotate(op.scan_logs(log, batch_rows=10))
    assert query.head(15).collect()["discounted_return"].to_list() == ([2, 1] * 8)[:15]
    late = query.filter(pl.col("episode") > 40).select("discounted_return")
    assert late.head(3).collect().to_series().to_list() == [2, 1, 2]


@pytest.mark.parametrize("gamma", [0.0, 0.9, 0.9999, 1.0])
def test_returns_hold_on_100_000_steps(gamma):
    rewards = np.random.default_rng(0).normal(size=100_000)
    expected, total = [], 0.0
    for reward in rewards[::-1]:
        expected.append(total := reward + gamma * total)
    log = shuffled(pl.DataFrame({"episode": 0, "step": range(100_000), "reward": rewards}))
    by_hand = log.lazy().with_columns(op.expr.discounted_return(gamma=gamma))
    for frame in (by_hand, op.annotate(log, gamma=gamma)):
        found = frame.sort("step", descending=True).collect()["discounted_return"]
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


def test_log_weights_hold_on_100_000_steps():
    log = pl.DataFrame({"episode": 0, "step": range(100_000), "target": 0.8, "propensity": 0.4})
    ends = shuffled(log).select(op.expr.log_weight(TARGET), op.expr.log_weight_to_go(TARGET)).max()
    assert ends.row(0) == close((100_000 * math.log(2),) * 2)


def test_keys_may_be_composite_and_renamed():
    log = pl.DataFrame(
        {
            "day": [1, 2, 1],
            "id": "a",
            "at": [9.5, 1.0, 2.0],
            "r": [True, True, False],
            "x": 0,
            "y": 1,
        }
    )
    where = {"episode": ["day", "id"], "step": "at"}
    frame = log.select(
        op.expr.discounted_return("r", gamma=0.5, **where), op.expr.first_visit(["x", "y"], **where)
    )
    assert frame.rows() == [(1.0, False), (1.0, True), (0.5, True)]


@pytest.mark.parametrize("gamma", [0.5, 1.0])
def test_a_null_reward_spoils_the_returns_that_need_it(gamma):
    log = pl.DataFrame({"episode": 0, "step": [0, 1, 2], "reward": [1.0, None, 3.0]})
    returns = log.select(op.expr.discounted_return(gamma=gamma)).to_series()
    assert returns.is_nan().to_list() == [True, True, False]


@pytest.mark.parametrize("gamma", [-0.1, 1.5, math.nan])
def test_gamma_is_checked(gamma):
    with pytest.raises(op.OptionError, match="gamma"):
        op.expr.discounted_return(gamma=gamma)


def test_literals_count_in_every_row():
    log = pl.DataFrame({"episode": [0, 0, 0, 1], "step": [0, 1, 2, 0]})
    frame = log.select(op.expr.discounted_return(pl.lit(1)), op.expr.weight(pl.lit(1), pl.lit(0.5)))
    assert frame.to_numpy().T.ravel().tolist() == close([3, 2, 1, 1, 2, 4, 8, 2])


def test_annotate_keeps_a_column_that_has_one_of_its_names():
    log = pl.DataFrame({"episode": 0, "reward": [1], "propensity": 0.5, "weight": 70})
    frame = op.annotate(log, pl.lit(1)).collect()
    assert frame.select("weight", "weight_in_log").row(0) == close((2, 70))
