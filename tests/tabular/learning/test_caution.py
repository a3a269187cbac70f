"""Learners leave the logger where the log proves a gain, and nowhere else."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import offpolicy as op
from benchmarks import safety
from tests.tabular.learning.textbook import Episode, Step, found, frame

LEARNERS = ["mc", "mc-incremental", "q-learning", "sarsa", "expected-sarsa", "model"]
each_learner = pytest.mark.parametrize("method", LEARNERS)


def bandit(*groups):
    """Groups of a state, an action, its propensity and its rewards."""
    rows = [(*group, float(reward)) for *group, rewards in groups for reward in rewards]
    log = pl.DataFrame(rows, ["state", "action", "propensity", "reward"], orient="row")
    return log.with_row_index("episode")


def clicks(hits, tries):
    return [1] * hits + [0] * (tries - hits)


def learned(log, method, **options):
    return found(op.learn(log, method=method, **options).policy, "probability")


@each_learner
@pytest.mark.parametrize(
    ("usual", "rare"),
    [
        (clicks(50, 990), clicks(3, 10)),
        (clicks(50, 999), [1]),
        ([-100] * 99 + [0] * 9801, [0] * 100),
        ([0, 2] * 495, [500] + [0] * 9),
    ],
    ids=["lucky clicks", "one try", "a loss not met yet", "one jackpot"],
)
def test_a_lucky_rare_action_is_not_chased(method, usual, rare):
    log = bandit(("s", "usual", 0.99, usual), ("s", "rare", 0.01, rare))
    assert learned(log, method) == approx({("s", "usual"): 0.99, ("s", "rare"): 0.01})


@each_learner
def test_a_rare_action_is_taken_once_it_is_proven(method):
    log = bandit(("s", "usual", 0.99, clicks(500, 9900)), ("s", "rare", 0.01, clicks(30, 100)))
    assert learned(log, method) == {("s", "rare"): 1}


@each_learner
def test_luck_further_on_is_not_chased(method):
    rng = np.random.default_rng(0)
    log = [
        Episode([Step(0, side, 0.0, 0.5), Step(1 + side, 0, noise + 0.05 * side)])
        for noise in rng.normal(size=100)
        for side in (0, 1)
    ]
    assert learned(frame(log), method) == {(0, 0): 0.5, (0, 1): 0.5, (1, 0): 1, (2, 0): 1}


@each_learner
@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("after", [9, None])
def test_a_state_never_acted_in_is_neither_sought_nor_shunned(method, sign, after):
    stay, leave = Step(0, 0, sign * 1.0, 0.5), Step(0, 1, sign * 1.5, 0.5)
    log = frame([Episode([stay, leave], True, after)] * 500)
    assert learned(log, method, gamma=0.9) == {(0, 0): 0.5, (0, 1): 0.5}


@each_learner
def test_an_unknown_future_that_all_actions_share_hides_no_gain(method):
    log = frame([Episode([Step(0, action, action - 2.0, 0.5)], True, 1) for action in (0, 1)] * 99)
    assert learned(log, method, gamma=0.9) == {(0, 1): 1}


@each_learner
def test_a_logger_that_knows_more_than_the_state_is_left_alone(method):
    # In "split" it earns 0.82 by serving two kinds of user; a alone earns 0.5, and b 0.4.
    split = [("a", 0.9, [1] * 900), ("b", 0.1, [0] * 100), ("a", 0.1, [0] * 100)]
    split += [("b", 0.9, [0.8] * 900)]
    log = bandit(*(("split", *group) for group in split), ("plain", "a", 1.0, [0]))
    assert learned(log, method) == {("plain", "a"): 1}


@pytest.mark.parametrize("method", ["mc", "model"])
def test_an_action_gets_no_credit_for_the_users_that_it_was_given(method):
    # b earns 1 more with either kind of user, but a was given to the kind that earns 10 more.
    groups = [("a", 0.9, [10] * 9000), ("b", 0.1, [11] * 1000)]
    groups += [("a", 0.1, [0] * 1000), ("b", 0.9, [1] * 9000)]
    result = op.learn(bandit(*(("s", *group) for group in groups)), method=method)
    assert found(result.action_values) == approx({("s", "a"): 5, ("s", "b"): 6})


def test_without_propensities_undecided_states_get_no_rows():
    groups = [("clear", "a", 0.5, [1] * 50), ("clear", "b", 0.5, [0] * 50)]
    log = bandit(*groups, ("thin", "a", 0.5, [1]), ("thin", "b", 0.5, [0, 0]))
    result = op.learn(log.drop("propensity"), method="model")
    assert found(result.policy, "probability") == {("clear", "a"): 1}
    assert "follows the logger in 1 state" in result.summary()


@pytest.mark.parametrize("kind", safety.KINDS)
def test_no_learner_loses_to_the_logger(kind):
    rng = np.random.default_rng(1)
    gaps = safety.closed_gaps(safety.KINDS[kind](rng), rng, ("mc", "q-learning", "model"))
    assert min(gaps) > -1e-9


@pytest.mark.parametrize("method", [*LEARNERS, "safe"])
@pytest.mark.parametrize("steps", [1, 4])
def test_states_that_hardly_repeat_are_refused(method, steps):
    age = np.random.default_rng(0).normal(size=400).repeat(steps)
    log = pl.DataFrame({"episode": np.arange(400).repeat(steps), "state": age, "propensity": 0.5})
    log = log.with_columns(action=pl.int_range(pl.len()) % 2).with_columns(reward="action")
    with pytest.raises(op.LogError, match=r"hardly repeat.*pl.col\('state'\).round\(1\)"):
        op.learn(log, method=method)
    binned = op.scan_logs(log, state=pl.col("state").round(1))
    assert op.learn(binned, method=method).states < 60


def test_safe_learns_nothing_from_the_held_out_rows():
    groups = [(0, 0, 0.5, clicks(100, 1000)), (0, 1, 0.5, clicks(500, 1000))]
    log = bandit(*groups, *((state, state % 2, 0.5, [1]) for state in range(1, 60)))
    train, _ = op.split(log, 0.5)
    trained = set(op.values(train).values["state"])
    policy = learned(log, "safe")
    assert {state for state, _ in policy} == trained != set(range(60))
    assert {chance for (state, _), chance in policy.items() if state} == {0.5}


@pytest.mark.parametrize("source", ["table", "other states", None])
def test_safe_keeps_the_loggers_probability_on_untried_actions(source):
    chances = {"a": 0.499, "b": 0.499, "c": 0.002}
    groups = [(s, a, 0.499, clicks(100 if a == "a" else 600, 1000)) for s in "st" for a in "ab"]
    log = bandit(*groups, *[("t", "c", 0.002, [0] * 6)] * (source is not None))
    table = pl.DataFrame({"action": list(chances), "probability": list(chances.values())})
    logs = op.scan_logs(log, behavior=table if source == "table" else None)
    policy = op.learn(logs, method="safe").policy
    if source is None:
        assert policy is None
    else:
        assert found(policy.filter(state="s"), "probability") == approx(
            {("s", "b"): 0.998, ("s", "c"): 0.002}
        )


def test_the_guess_for_an_unexplored_state_honours_sample_weights():
    rows = [
        (0, "a", 0.0, True, None, 8),
        (1, "a", 5.0, True, None, 1),
        (2, "b", 0.0, False, "c", 1),
    ]
    names = ["episode", "state", "reward", "terminated", "next_state", "sample_weight"]
    log = pl.DataFrame(rows, names, orient="row").with_columns(action=0)
    # The mean reward is 5 / 10, and an episode goes on after 1 step in 10.
    guess = 0.5 / (1 - 0.5 * 0.1)
    values = op.learn(log, method="model", gamma=0.5).action_values
    assert values["value"].to_list() == approx([5 / 9, 0.5 * guess])


def test_safe_holds_out_whole_users_unasked():
    log = bandit((0, 0, 0.5, clicks(100, 1000)), (0, 1, 0.5, clicks(500, 1000)))
    log = log.with_columns(user_id=pl.int_range(pl.len()) % 20)
    assert op.learn(log, method="safe").episodes % 100 == 0
    assert op.learn(log, method="safe", cluster=False).episodes % 100 != 0
