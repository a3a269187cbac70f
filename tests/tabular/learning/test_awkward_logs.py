"""Logs as people have them, with values worked out by hand."""

import math

import polars as pl
import pytest
from pytest import approx

import offpolicy as op

BOOTSTRAPPING = ["td", "n-step", "td-lambda", "batch-td"]


def values(*arguments, **options):
    return op.values(*arguments, **options).values["value"].to_list()


@pytest.mark.parametrize("state", [["state"], ["state", "other"]])
def test_empty_text_is_a_state_like_any_other(state):
    rows = {"episode": 1, "state": ["a", "", "b"], "other": "x", "action": "go", "reward": 1}
    log = op.scan_logs(pl.DataFrame(rows), state=state)
    assert values(log, method="batch-td") == approx([2, 3, 1])


def test_a_next_state_of_nan_is_unknown_and_no_ending():
    log = pl.DataFrame(
        {
            "episode": [1, 1, 2],
            "state": 1.0,
            "action": "go",
            "reward": 1,
            "terminated": [False, True, False],
            "next_state": [1.0, math.nan, math.nan],
        }
    )
    assert values(log, method="batch-td") == approx([3])  # two of three steps go on


def test_a_model_is_not_counted_from_misspelt_next_states():
    log = op.simulate("random-walk", episodes=20, max_steps=2, seed=0)
    with pytest.raises(op.LogError, match="differs from the state of the following row"):
        op.Model.from_logs(log.with_columns(pl.col("next_state").str.to_lowercase()))
    with pytest.raises(op.OptionError, match="one for each"):
        op.Model.from_logs(op.scan_logs(log, next_state=["next_state", "step"]))


@pytest.mark.parametrize("method", ["mc", "batch-td"])
def test_a_learned_policy_follows_the_logger_in_new_states(method):
    rows = {"state": ["old", "old", "new", "new"], "action": ["a", "b"] * 2, "reward": [1, 0, 2, 6]}
    log = pl.DataFrame(rows).with_columns(propensity=0.5)
    policy = op.learn(op.scan_logs(log[[0, 1] * 20], bandit=True)).policy
    assert values(op.scan_logs(log, bandit=True), policy, method=method) == approx([4, 1])


@pytest.fixture
def cut_log():
    rows = {"episode": [1, 2, 3], "state": "s", "action": ["a", "b", "b"], "reward": -1}
    rows |= {"propensity": 0.5, "terminated": False, "next_state": ["s", "far", "farther"]}
    return pl.DataFrame(rows)


@pytest.mark.parametrize("of", ["state", "action"])
@pytest.mark.parametrize("method", BOOTSTRAPPING)
def test_values_count_the_states_that_were_only_guessed(cut_log, method, of):
    assert "reaches 2 states" in op.values(cut_log, method=method, of=of, gamma=0.9).summary()
    assert "reaches" not in op.values(cut_log.head(1), method=method, of=of, gamma=0.9).summary()


@pytest.mark.parametrize("method", ["mc", "q-learning", "model"])
def test_control_counts_them_too(cut_log, method):
    assert "reaches 2 states" in op.learn(cut_log, method=method, gamma=0.9).summary()


def test_an_unbounded_fitted_model_is_not_told_to_take_a_horizon(cut_log):
    with pytest.raises(op.ModelError, match=r"log's transitions.*Give a gamma below 1\.$"):
        op.learn(cut_log.head(1), method="model")


@pytest.mark.parametrize("method", ["mc", "model"])
def test_a_sample_weight_counts_as_repeated_episodes(method):
    rows = {"episode": [1, 2, 3], "state": ["s", "t", "t"], "action": ["a", "a", "b"]}
    rows |= {
        "reward": [0, 10, 0],
        "terminated": [False, True, True],
        "next_state": ["t", None, None],
    }
    log = pl.DataFrame(rows).with_columns(propensity=pl.Series([1.0, 0.1, 0.9]))
    weighted = log.with_columns(sample_weight=pl.Series([1, 1, 9]))
    repeated, weighted = (
        pl.concat([one] * 50).with_columns(episode=pl.int_range(pl.len()))
        for one in (log[[0, 1, *[2] * 9]], weighted)
    )
    found = [op.learn(one, method=method).action_values["value"] for one in (weighted, repeated)]
    # Monte Carlo completes the cut with 90% of the best action and 10% of the logger's mean.
    expected = [9.1 if method == "mc" else 10, 10, 0]
    assert [list(column) for column in found] == [approx(expected)] * 2


def test_the_curve_measures_only_states_that_can_be_learned():
    model = pl.DataFrame(
        {"state": ["s"], "action": "a", "next_state": "end", "probability": 1, "reward": 1}
    )
    log = op.simulate(model, episodes=1, seed=0)
    options = {"method": "td", "alpha": 0.5, "initial": 3}
    assert op.values(log, reference=op.solve(model), **options).curve["rmse"].to_list() == [1]
    with pytest.raises(op.OptionError, match="none of the log's rows"):
        op.values(log, reference=op.solve("random-walk"), **options)


def test_no_output_replaces_the_file_of_a_loaded_model(tmp_path):
    path = tmp_path / "model.parquet"
    op.Model("random-walk").save(path)
    model, before = op.Model(path), path.read_bytes()
    for run in (
        lambda: op.solve(model, out=path),
        lambda: op.simulate(model, episodes=1, out=path),
        lambda: op.learn(model=model, episodes=1, out=path),
    ):
        with pytest.raises(op.FileError, match="also an input"):
            run()
    assert path.read_bytes() == before


def test_batch_td_needs_actions_only_for_another_policy():
    rows = {"episode": [1, 2], "state": "s", "reward": [0, 4], "sample_weight": [3, 1]}
    log = pl.DataFrame(rows).with_columns(propensity=0.5, target=pl.Series([0.1, 0.9]))
    assert values(log, method="batch-td") == approx([1])
    with pytest.raises(op.LogError, match="no column 'action'"):
        values(log, pl.col("target"), method="batch-td")
