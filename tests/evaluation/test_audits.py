"""Each audit withholds the answer on its trap, says why, and lets the sound twin pass."""

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from tests.samples import assert_same_result, row

ROWS = 6000
TARGET = pl.col("target")


def bandit(frame, **roles):
    return op.scan_logs(frame, bandit=True, **roles)


def treatments(rng, chance, rate, effect=0.0):
    """Action 1 has that `chance` and adds `effect` to the rate; the target takes it 9 in 10."""
    action = (rng.random(ROWS) < chance).astype(int)
    return pl.DataFrame(
        {
            "action": action,
            "propensity": np.where(action, chance, 1 - chance),
            "target": np.where(action, 0.9, 0.1),
            "reward": (rng.random(ROWS) < rate + effect * action).astype(float),
        }
    )


def lift(result):
    return result.comparisons.row(0, named=True)


def assert_withheld(result, *words):
    assert row(result)["verdict"] == "insufficient"
    assert lift(result)["decision"] == "undecided"
    assert lift(result)["lower"] is None
    for each in words:
        assert each in row(result)["reason"]
        assert each in result.summary()


def assert_covers(result, truth):
    assert lift(result)["lower"] < truth < lift(result)["upper"]


def assert_passes(logs, truth):
    assert_covers(op.evaluate(logs, TARGET), truth)
    checked = op.check(logs, TARGET)
    assert checked.ok
    assert not checked.notes


def broken_rules(logs, policy=None):
    return op.check(logs, policy).problems["rule"].to_list()


@pytest.mark.parametrize("label", [pl.Int64, pl.Boolean, pl.String])
@pytest.mark.parametrize("batch_rows", [700, ROWS])
def test_the_chance_of_treatment_is_no_propensity(label, batch_rows):
    rng = np.random.default_rng(1)
    chance = rng.choice([0.2, 0.7], ROWS)
    sound = treatments(rng, chance, chance, 0.1).with_columns(pl.col("action").cast(label))
    trap = bandit(sound.with_columns(propensity=chance), batch_rows=batch_rows)
    assert_withheld(op.evaluate(trap, TARGET), "as often as its propensities allow", "rest=0")
    assert "impossible_propensity" in broken_rules(trap)
    assert_passes(bandit(sound, batch_rows=batch_rows), 0.1 * (0.9 - 0.45))


def test_the_way_out_for_the_chance_of_treatment_gives_the_sound_result():
    rng = np.random.default_rng(1)
    chance = rng.choice([0.2, 0.7], ROWS)
    sound = treatments(rng, chance, chance, 0.1)
    logger = op.policies.probabilities({1: "treated"}, rest=0)
    mended = bandit(sound.drop("propensity").with_columns(treated=chance), behavior=logger)
    weights = sound["target"] / sound["propensity"]
    expected = (weights * sound["reward"]).sum() / weights.sum()
    assert row(op.evaluate(mended, TARGET), "wis")["value"] == pytest.approx(expected)


def test_propensities_must_fit_each_state():
    rng = np.random.default_rng(2)
    state = rng.integers(0, 2, ROWS)
    sound = treatments(rng, 0.3 + 0.4 * state, 0.2 + 0.3 * state).with_columns(state=state)
    table = pl.DataFrame({"state": [0, 1], "action": 1, "probability": 1.0})
    trap = bandit(sound, propensity=0.5)
    assert_withheld(op.evaluate(trap, table), "state=", "the action that was taken")
    assert "impossible_propensity" in broken_rules(trap, table)
    assert_covers(op.evaluate(bandit(sound), table), 0.0)


def test_a_mean_weight_above_one_is_withheld_without_an_action_column():
    sound = treatments(np.random.default_rng(3), 0.145, 0.2).drop("action")
    trap = bandit(sound.with_columns(pl.col("propensity").round(1)))
    assert_withheld(op.evaluate(trap, TARGET), "mean weight", "rounded")
    assert broken_rules(trap, TARGET) == ["mean_weight"]
    assert_passes(bandit(sound), 0.0)


def test_a_decision_that_fills_several_rows():
    sound = treatments(np.random.default_rng(4), 0.5, 0.3).with_row_index("episode")
    trap = sound[np.repeat(np.arange(ROWS), 2)]
    assert_withheld(op.evaluate(trap, TARGET), "as after a join", "one row for each decision")
    assert "repeated_decision" in broken_rules(trap)
    assert_passes(sound.with_columns(pl.col("episode") // 2), 0.0)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_estimated_propensities_of_a_roll_out_that_ramps_up(is_shuffled):
    rng, time = np.random.default_rng(5), np.linspace(0, 1, ROWS)

    def logs(chance):
        frame = treatments(rng, chance, 0.1 + 0.3 * time).drop("propensity").with_columns(state=0)
        if is_shuffled:
            frame = frame.with_columns(timestamp=time)[rng.permutation(ROWS)]
        return bandit(frame, behavior="estimate")

    trap = logs(0.1 + 0.8 * time)
    assert_withheld(op.evaluate(trap, TARGET), "logger changed", "Log the propensities")
    assert broken_rules(trap) == ["logger_changed"]
    assert_passes(logs(0.5), 0.0)


def test_deterministic_traffic_needs_the_propensity_of_the_mixture():
    rng = np.random.default_rng(6)
    explores = rng.random(ROWS) < 0.2
    branches = treatments(rng, 0.5 * explores, 0.2, 0.2)
    assert_withheld(op.evaluate(bandit(branches), TARGET), "propensity of 1", "mixture")
    mixture = np.where(branches["action"].to_numpy(), 0.1, 0.9)
    assert_passes(bandit(branches.with_columns(propensity=mixture)), 0.2 * (0.9 - 0.1))


def test_a_column_of_zeros_and_ones_beside_two_actions_is_refused():
    rng = np.random.default_rng(7)
    action, best = rng.integers(0, 2, (2, ROWS))
    reward = (rng.random(ROWS) < 0.2 + 0.2 * (action == best)).astype(float)
    frame = pl.DataFrame({"action": action, "best": best, "reward": reward})
    logs = bandit(frame, propensity=0.5)
    with pytest.raises(op.PolicyError, match=r"two readings.*--chosen best.*--matched best"):
        op.evaluate(logs, pl.col("best"))
    assert broken_rules(logs, pl.col("best")) == ["ambiguous_target"]
    for clear in (op.policies.chosen("best"), (pl.col("best") == pl.col("action")).cast(int)):
        result = op.evaluate(logs, {"target": clear})
        assert row(result, "wis")["value"] == pytest.approx(reward[action == best].mean())
        assert_covers(result, 0.1)


def subscriptions(window):
    """Customers join on any of 10 days, stay for 1 to 6, and are seen until day `window`."""
    rng = np.random.default_rng(8)
    joined, stays = rng.integers(0, 10, 1500), rng.integers(1, 7, 1500)
    episode, step = np.nonzero(np.arange(6) < np.minimum(stays, window - joined)[:, None])
    action = rng.integers(0, 2, len(step))
    return pl.DataFrame(
        {
            "episode": episode,
            "step": step,
            "date": pl.Series(20_000 + joined[episode] + step).cast(pl.Date),
            "action": action,
            "propensity": 0.5,
            "target": np.where(action, 0.6, 0.4),
            "reward": action.astype(float),
            "terminated": step == stays[episode] - 1,
        }
    )


@pytest.mark.parametrize(
    ("dropped", "cause"), [("date", "cut off at different steps"), ("terminated", "still running")]
)
def test_customers_who_are_active_when_the_log_ends(dropped, cause):
    trap = subscriptions(10).drop(dropped)
    assert_withheld(op.evaluate(trap, TARGET), cause, "--horizon")
    checked = op.check(trap)
    assert checked.ok
    assert cause in checked.summary()
    assert_passes(subscriptions(20).drop(dropped), 0.1 * 3.5)


@pytest.mark.parametrize(("dropped", "cause"), [([], "cut off"), (["terminated"], "still running")])
def test_a_small_sample_of_the_active_customers_counts_by_its_weights(dropped, cause):
    """30 of 1,030 customers are still active, and stand for 3,000 of 4,000."""
    lengths = np.append(np.tile([1, 2, 3, 4], 250), np.tile([1, 2, 3], 10))
    episode = np.repeat(np.arange(1030), lengths)
    step, is_active = np.concatenate(list(map(np.arange, lengths))), episode >= 1000
    log = pl.DataFrame(
        {
            "episode": episode,
            "step": step,
            "time": step + np.where(is_active, 20 - lengths[episode], episode % 7),
            "terminated": (step == lengths[episode] - 1) & ~is_active,
            "sample_weight": np.where(is_active, 100.0, 1.0),
        }
    ).with_columns(reward=1.0, propensity=0.5, target=0.5)
    assert_withheld(op.evaluate(log.drop(dropped), TARGET), cause, "75% of the episodes")
    assert row(op.evaluate(log.drop(*dropped, "sample_weight"), TARGET))["verdict"] == "ok"


def test_a_horizon_answers_for_cut_episodes_only_as_far_as_any_was_followed():
    assert_covers(op.evaluate(subscriptions(10), TARGET, horizon=6), 0.1 * 3.5)
    short = subscriptions(10).filter(pl.col("step") < 3)
    assert_withheld(op.evaluate(short, TARGET, horizon=6), "more than 3 steps", "--horizon")


def test_cuts_at_one_step_are_a_horizon():
    result = op.evaluate(subscriptions(20).filter(pl.col("step") < 3), TARGET)
    assert_covers(result, 0.1 * (1 + 5 / 6 + 4 / 6))
    assert "first 3 steps" in result.summary()


def test_cohorts_that_are_cut_at_different_steps_are_said_to_have_different_spans():
    log = subscriptions(20).with_columns(months=2 + pl.col("episode") % 2)
    result = op.evaluate(log.filter(pl.col("step") < pl.col("months")), TARGET, by="months")
    assert "followed for only 2 steps and others for 3" in result.summary()
    alike = op.evaluate(log.filter(pl.col("step") < 3), TARGET, by="months")
    assert "different spans" not in alike.summary()


def test_a_policy_is_not_judged_on_the_episodes_that_it_was_learned_from():
    frame = treatments(np.random.default_rng(9), 0.5, 0.2, 0.2).with_row_index("episode")
    train, test = op.split(frame.with_columns(state=0, terminated=True))
    policy = {"target": op.learn(train).policy}
    assert_withheld(op.evaluate(train, policy), "learned from these episodes", "split")
    assert "learned from these episodes" in op.check(train, policy).summary()
    assert lift(op.evaluate(test, policy))["decision"] == "better"


def arms_by_user(name):
    """300 users with 20 rows each, an arm and a level of their own, and no effect of the arm."""
    rng = np.random.default_rng(10)
    user = np.repeat(np.arange(1, 301), 20)
    action, level = rng.integers(0, 2, 301)[user], rng.normal(size=301)[user]
    columns = {name: user, "action": action, "reward": level + rng.normal(size=ROWS)}
    return pl.DataFrame(columns).with_columns(propensity=0.5, target=0.1 + 0.8 * pl.col("action"))


def textbook_error(frame, unit):
    """The standard error of `wis` by the delta method, with that column's values as the units."""
    weight, reward = pl.col("target") / pl.col("propensity"), pl.col("reward")
    pull = weight * (reward - (weight * reward).sum() / weight.sum()) / weight.sum()
    pulls = frame.with_columns(pull=pull).group_by(unit).agg(pl.sum("pull"))["pull"]
    return (pulls**2).sum() ** 0.5


@pytest.mark.parametrize("name", ["user_id", "userId", "Customer ID", "visitor_id"])
def test_a_user_column_is_the_cluster_by_default(name):
    frame = arms_by_user(name)
    result = op.evaluate(bandit(frame), TARGET)
    assert row(result)["std_error"] == pytest.approx(textbook_error(frame, name), rel=0.1)
    assert_covers(result, 0.0)
    assert result.comparisons.equals(op.evaluate(bandit(frame), TARGET, cluster=name).comparisons)
    assert any(repr(name) in note and "cluster=False" in note for note in result.notes)


def test_cluster_false_takes_the_episodes_as_independent():
    frame = arms_by_user("user_id")
    result = op.evaluate(bandit(frame), TARGET, cluster=False)
    expected = textbook_error(frame.with_row_index(), "index")
    assert row(result)["std_error"] == pytest.approx(expected, rel=0.01)
    assert_same_result(result, op.evaluate(bandit(frame.drop("user_id")), TARGET))


@pytest.mark.parametrize("name", ["action", "state", "timestamp", "user_id"])
@pytest.mark.parametrize(
    "values",
    [pl.lit(None), pl.concat_list("reward"), pl.struct("reward")],
    ids=["null", "list", "struct"],
)
def test_a_column_that_the_question_does_not_need_may_hold_anything(name, values):
    frame = treatments(np.random.default_rng(11), 0.5, 0.2, 0.1).drop("action")
    clean, odd = (
        lift(op.evaluate(bandit(each), TARGET))
        for each in (frame, frame.with_columns(values.alias(name)))
    )
    assert odd["decision"] == "better"
    assert odd["difference"] == pytest.approx(clean["difference"])
    assert odd["std_error"] == pytest.approx(clean["std_error"], rel=0.1)


@pytest.mark.parametrize("slate", ["independent", "additive", "cascade"])
@pytest.mark.parametrize("leaving", [(0.02, 0.12), (0.1, 0.1)])
def test_a_list_that_is_logged_only_as_far_as_it_was_scrolled(slate, leaving):
    """Item 1 earns a little more than item 0, and may make the user leave."""
    rng = np.random.default_rng(0)
    item = rng.integers(2, size=(ROWS, 3))
    stays = rng.random(item.shape) >= np.take(leaving, item)
    is_seen = np.column_stack([np.ones(ROWS, bool), stays[:, :-1]]).cumprod(axis=1) > 0
    reward = is_seen * rng.normal(1 + 0.05 * item, 0.2)
    if slate == "additive":
        reward = reward.sum(axis=1, keepdims=True) * [1, 0, 0]
    episode, step = is_seen.nonzero()
    frame = pl.DataFrame(
        {"episode": episode, "step": step, "action": item[is_seen], "reward": reward[is_seen]}
    )
    target = {"target": op.policies.probabilities({1: 0.8}, rest=0)}
    result = op.evaluate(op.scan_logs(frame, propensity=0.5), target, slate=slate)

    def value(share):
        return (1 + 0.05 * share) * sum((1 - np.dot(leaving, [1 - share, share])) ** np.arange(3))

    if slate == "cascade" or leaving[0] == leaving[1]:
        assert_covers(result, value(0.8) - value(0.5))
    else:
        assert_withheld(result, "where a list ends depends on its items", "cascade")
