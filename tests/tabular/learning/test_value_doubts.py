"""What `values` says about its own figures: bounds, and the share that the log cannot support."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.stats import binomtest

import offpolicy as op
from benchmarks import safety
from offpolicy.tabular.learning.prediction.values import METHODS
from tests.tabular.learning.textbook import Episode, Step, found, frame

BOOTSTRAPPING = ["td", "n-step", "td-lambda", "batch-td"]


def test_bounds_on_clicks_are_the_exact_binomial_ones():
    counts = {"none": (0, 200), "rare": (2, 500), "thin": (3, 10)}
    rows = [(state, int(n < hits)) for state, (hits, tries) in counts.items() for n in range(tries)]
    log = op.scan_logs(pl.DataFrame(rows, ["state", "reward"], orient="row"), bandit=True)
    *ample, thin = op.values(log).values.select("lower", "upper").rows()
    exact = [binomtest(*counts[state]).proportion_ci() for state in ("none", "rare")]
    assert ample == [approx(tuple(bounds), rel=0.02, abs=1e-12) for bounds in exact]
    assert thin == (None, None)


def test_returns_that_never_differ_give_no_bounds():
    log = op.scan_logs(pl.DataFrame({"state": ["s"] * 99, "reward": 0}), bandit=True)
    assert op.values(log).values.select("value", "lower", "upper").rows() == [(0, None, None)]


@pytest.mark.parametrize("kind", ["Weights of infinite variance", "Another policy, rare clicks"])
def test_bounds_cover(kind):
    rng = np.random.default_rng(1)
    held = pl.concat(safety.covered(*safety.BOUNDED[kind](rng), rng) for _ in range(40))
    assert held.is_not_null().mean() > 0.8
    assert held.mean() >= 0.9


@pytest.fixture
def fork():
    """State 0 leads to 1 or 2. In 2 the logger never takes action 1."""
    return frame(
        [Episode([Step(0, side, 0.0, 0.5), Step(1 + side, 0, -1.0 - 4 * side)]) for side in (0, 1)]
        * 200
    )


def policy(to_second, untried):
    rows = [
        (0, 0, 1 - to_second),
        (0, 1, to_second),
        (1, 0, 1),
        (2, 0, 1 - untried),
        (2, 1, untried),
    ]
    return pl.DataFrame(rows, ["state", "action", "probability"], orient="row", strict=False)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("as_column", [False, True])
def test_unsupported_counts_what_lies_downstream(fork, method, as_column):
    target = policy(0.4, 0.5)
    if as_column:
        fork = fork.join(target, ["state", "action"], maintain_order="left")
        target = pl.col("probability")
    states, pairs = (
        op.values(fork, target, method=method, gamma=0.9, of=of).values
        for of in ("state", "action")
    )
    assert found(states, "unsupported") == approx({0: 0.4 * 0.9 * 0.5, 1: 0, 2: 0.5})
    assert found(pairs, "unsupported") == approx({(0, 0): 0, (0, 1): 0.45, (1, 0): 0, (2, 0): 0})
    assert "lower" not in states or found(states, "lower").keys() == {1}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("gamma", [1, 0.9])
def test_a_value_that_rests_on_nothing_is_null(fork, method, gamma):
    table = op.values(fork, policy(1.0, 1.0), method=method, gamma=gamma).values
    assert found(table) == approx({1: -1})
    assert found(table, "unsupported") == approx({0: gamma, 1: 0, 2: 1})


@pytest.mark.parametrize("method", BOOTSTRAPPING)
@pytest.mark.parametrize("logs_next_state", [True, False])
def test_a_cut_before_the_unknown_is_unsupported_too(method, logs_next_state):
    def cut(state):
        if logs_next_state:
            return Episode([Step(state, 0, -1.0)], True, 9)
        return Episode([Step(state, 0, -1.0), Step(9, 0, -1.0)], True)

    log = frame([cut(0), cut(1), *[Episode([Step(1, 0, -1.0)])] * 3])
    table = op.values(log, method=method).values.filter(pl.col("state") < 9)
    assert found(table) == approx({1: -1})
    assert found(table, "unsupported") == approx({0: 1, 1: 0.25})


def test_a_state_that_an_earlier_table_values_is_supported():
    earlier = pl.DataFrame({"state": [9], "value": [5.0]})
    log = frame([Episode([Step(0, 0, 1.0)], True, 9), Episode([Step(1, 0, 1.0)], True, 8)])
    table = op.values(log, method="td", initial=earlier).values
    assert found(table) == {0: 6, 9: 5}
    assert found(table, "unsupported") == {0: 0, 1: 1, 9: 0}


@pytest.mark.parametrize("decay", [0.8, 0.95, 1])
@pytest.mark.parametrize("right", [0.5, 0.6])
def test_default_steps_learn_from_a_small_log(decay, right):
    target = pl.DataFrame({"action": ["left", "right"], "probability": [1 - right, right]})
    odds, place = (1 - right) / right, np.arange(1, 6)
    truth = place / 6 if odds == 1 else (1 - odds**place) / (1 - odds**6)  # the gambler's ruin
    logs = (op.simulate("random-walk", episodes=50, seed=seed) for seed in range(10))
    tables = (op.values(log, target, method="td", lambda_=decay).values for log in logs)
    assert np.sqrt(np.mean([(table["value"].to_numpy() - truth) ** 2 for table in tables])) < 0.1


def test_default_steps_stay_stable_under_heavy_ratios():
    process, target = safety.mixed(np.random.default_rng(0), False, 0.9, 0.5, 5000)
    log = process.log(np.random.default_rng(1))
    log = log.with_columns(target=target[log["state"].to_numpy(), log["action"].to_numpy()])
    ours = op.values(log, pl.col("target"), method="td", lambda_=1).values["value"].to_numpy()
    truth = process.values(target)
    assert np.abs(ours - truth).max() < 0.5 * np.abs(truth - process.values(process.logger)).max()


@pytest.fixture
def clinic():
    """Half are sick, which costs 2. The drug gains 0.5, and goes mostly to the sick."""
    rows = [
        ("ward", action, count / 100, 1 - 2 * sick + 0.5 * (action == "drug"))
        for sick in (0, 1)
        for action, count in (("drug", 10 + 80 * sick), ("none", 90 - 80 * sick))
        for _ in range(count)
    ]
    return pl.DataFrame(rows * 5, ["state", "action", "propensity", "reward"], orient="row")


@pytest.mark.parametrize("weighting", ["weighted", "ordinary"])
@pytest.mark.parametrize("logarithms", [False, True])
def test_action_values_allow_for_a_logger_that_knows_more(clinic, weighting, logarithms):
    if logarithms:
        clinic = clinic.with_columns(log_propensity=pl.col("propensity").log()).drop("propensity")
    log = op.scan_logs(clinic, bandit=True)
    table = op.values(log, op.policies.always("drug"), of="action", weighting=weighting).values
    assert table["value"].to_list() == approx([0.5, 0.0])
    assert (table["upper"] - table["lower"]).max() < 0.5


@pytest.mark.parametrize("weighting", ["weighted", "ordinary"])
def test_every_visit_counts_by_its_inverse_propensity(weighting):
    rng = np.random.default_rng(0)
    chance, reward = rng.uniform(0.2, 0.9, (20, 3)), rng.normal(size=(20, 3))
    kept = rng.integers(1, 4, 20)
    total = weights = visits = 0.0
    for episode, t in np.ndindex(20, 3):
        count = kept[episode] / chance[episode, t]
        weight = count / chance[episode, t + 1 :].prod()
        total += weight * reward[episode, t:].sum()
        weights, visits = weights + weight, visits + count
    log = pl.DataFrame(
        {
            "episode": np.arange(60) // 3,
            "propensity": chance.ravel(),
            "reward": reward.ravel(),
            "sample_weight": kept.repeat(3),
        }
    ).with_columns(state=0, action=0)
    result = op.values(log, pl.lit(1.0), of="action", visit="every", weighting=weighting)
    expected = total / (weights if weighting == "weighted" else visits)
    assert result.values["value"].item() == approx(expected)


def test_values_that_take_the_logger_to_know_only_the_state_say_so(clinic):
    log, drug = op.scan_logs(clinic, bandit=True), op.policies.always("drug")
    assert "state alone" in op.values(log, of="action").summary()
    assert "state alone" in op.values(log, drug, method="batch-td").summary()
    assert "state alone" not in op.values(log, drug, of="action").summary()


def test_batch_td_refuses_actions_that_are_on_offer_by_row(clinic):
    log = op.scan_logs(clinic.with_columns(on=["drug", "none"]), bandit=True, available="on")
    with pytest.raises(op.InputError, match="cannot follow --available"):
        op.values(log, op.policies.always("drug"), method="batch-td")
