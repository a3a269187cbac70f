"""Horizons, stated ranges, sequential looks and lifts with a model, against exact truth."""

import math
from statistics import NormalDist

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from tests.samples import row, shuffled

TARGET = pl.col("target")
STEPS = 8


def lift(result):
    return result.comparisons.row(0, named=True)


def assert_covers(found, truth):
    assert found["lower"] < truth < found["upper"]


def customers(episodes, *, are_cut, seed=0):
    """An offer earns 0.5 more now, and raises the chance of leaving from 5% to 20%."""
    rng = np.random.default_rng(seed)
    offers = rng.integers(0, 2, (episodes, STEPS))
    leaves = rng.random(offers.shape) < 0.05 + 0.15 * offers
    seen = rng.integers(1, STEPS + 1, (episodes, 1)) if are_cut else STEPS
    episode, step = np.nonzero((leaves.cumsum(axis=1) == leaves) & (np.arange(STEPS) < seen))
    action = offers[episode, step]
    return pl.DataFrame(
        {
            "episode": episode,
            "step": step,
            "action": action,
            "propensity": 0.5,
            "target": np.where(action, 0.65, 0.35),
            "reward": 1 + 0.5 * action,
            "terminated": leaves[episode, step],
        }
    )


def customer_value(offered, horizon, gamma):
    return (1 + 0.5 * offered) * sum((gamma * (0.95 - 0.15 * offered)) ** t for t in range(horizon))


def kaplan_meier_values(frame, horizon, gamma):
    """The logger's and the target's `wis`, with episodes weighed by 1 / the chance of no cut."""
    episodes = []
    for part in frame.sort("episode", "step").partition_by("episode"):
        steps = part.to_dicts()[:horizon]
        is_cut = len(steps) < horizon and not steps[-1]["terminated"]
        earned = sum(gamma**t * step["reward"] for t, step in enumerate(steps))
        ratio = math.prod(step["target"] / step["propensity"] for step in steps)
        episodes.append((len(steps), is_cut, earned, ratio))
    chance = {1: 1.0}
    for t in range(1, horizon):
        cut = sum(length == t and is_cut for length, is_cut, _, _ in episodes)
        followed = sum(length > t for length, _, _, _ in episodes)
        chance[t + 1] = chance[t] * followed / (followed + cut)
    whole = [(1 / chance[n], earned, ratio) for n, is_cut, earned, ratio in episodes if not is_cut]
    weights, returns, ratios = np.array(whole).T
    return np.average(returns, weights=weights), np.average(returns, weights=weights * ratios)


@pytest.mark.parametrize("are_cut", [False, True])
@pytest.mark.parametrize(("horizon", "gamma"), [(1, 1.0), (3, 1.0), (7, 1.0), (6, 0.8)])
def test_a_horizon_gives_the_value_of_the_first_steps(are_cut, horizon, gamma):
    logs = customers(20_000, are_cut=are_cut)
    result = op.evaluate(logs, TARGET, horizon=horizon, gamma=gamma, confidence=0.999)
    old, new = (customer_value(offered, horizon, gamma) for offered in (0.5, 0.65))
    assert_covers(row(result, policy="logged"), old)
    assert_covers(row(result), new)
    assert_covers(lift(result), new - old)
    assert row(result)["upper"] - row(result)["lower"] < 0.08 * new
    assert f"first {horizon} step" in result.summary()


def test_a_horizon_without_early_cuts_is_the_log_of_the_first_steps():
    frame = customers(1000, are_cut=False)
    asked = op.evaluate(frame, TARGET, horizon=3)
    first = op.evaluate(frame.filter(pl.col("step") < 3).drop("terminated"), TARGET)
    for name in ("value", "lower", "upper"):
        assert asked.estimates[name].to_list() == pytest.approx(first.estimates[name].to_list())


@pytest.mark.parametrize(("horizon", "gamma"), [(2, 1.0), (5, 0.9), (STEPS, 1.0)])
def test_early_cuts_are_weighed_as_by_kaplan_and_meier(horizon, gamma):
    frame = customers(600, are_cut=True)
    result = op.evaluate(frame, TARGET, horizon=horizon, gamma=gamma)
    found = row(result, policy="logged")["value"], row(result, "wis")["value"]
    assert found == pytest.approx(kaplan_meier_values(frame, horizon, gamma))


def test_each_segment_has_its_own_chance_of_a_cut():
    old, new = customers(400, are_cut=False), customers(400, are_cut=True, seed=1)
    later = new.with_columns(pl.col("episode") + 400, cohort=pl.lit("new"))
    frame = pl.concat([old.with_columns(cohort=pl.lit("old")), later])
    result = op.evaluate(op.scan_logs(frame, batch_rows=300), TARGET, horizon=5, by="cohort")
    values = dict(result.estimates.filter(estimator="wis").select("cohort", "value").rows())
    expected = [kaplan_meier_values(each, 5, 1.0)[1] for each in (old, new)]
    assert [values["old"], values["new"]] == pytest.approx(expected)


def test_a_horizon_does_not_depend_on_batches_or_order():
    frame = customers(1000, are_cut=True)
    mixed = op.scan_logs(shuffled(frame), batch_rows=500)
    one, other = (op.evaluate(logs, TARGET, horizon=5) for logs in (frame, mixed))
    assert lift(one) == pytest.approx(lift(other))


def tiers(rows=5000, spread=0.0, seed=0):
    """A fair coin. The reward is `spread` times the tier, 0.2 for action 1, and uniform noise."""
    rng = np.random.default_rng(seed)
    state, action = rng.integers(0, 3, rows), rng.integers(0, 2, rows)
    return pl.DataFrame(
        {
            "episode": np.arange(rows),
            "state": state,
            "action": action,
            "propensity": 0.5,
            "target": np.where(action, 0.9, 0.1),
            "reward": spread * state + 0.2 * action + rng.random(rows),
            "q": spread * state + 0.2 * action + 0.5,
            "v": spread * state + 0.2 * 0.9 + 0.5,
        }
    )


def table(chance):
    pairs = [(s, a, chance if a else 1 - chance) for s in range(3) for a in range(2)]
    return {"target": pl.DataFrame(pairs, ["state", "action", "probability"], orient="row")}


def test_a_stated_range_allows_for_a_loss_that_the_log_does_not_show():
    frame = tiers(1000)
    assumed = op.evaluate(frame, TARGET)
    stated = op.evaluate(frame, TARGET, reward_range=(-500, 1.2))
    # Action 1 could lose 500 once in 1,000 times, and most such logs would not show it.
    truth = 0.4 * (0.999 * 0.7 - 0.001 * 500 - 0.5)
    assert lift(assumed)["decision"] == "better"
    assert_covers(lift(stated), truth)
    assert lift(stated)["difference"] == pytest.approx(lift(assumed)["difference"])
    assert "--reward-range" in assumed.summary()
    assert "--reward-range" not in stated.summary()


def test_a_stated_range_bounds_a_log_without_a_click():
    result = op.evaluate(tiers(1000).with_columns(reward=0.0), TARGET, reward_range=(0, 1))
    logged = row(result, policy="logged")
    exact = 1 - 0.025 ** (1 / 1000)  # Clopper & Pearson's bound
    assert logged["lower"] == 0
    assert 0.8 * exact < logged["upper"] < 1.5 * exact


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reward_range": (0, 1)}, "outside the reward_range"),
        ({"reward_range": (2, 0)}, "lowest and the highest"),
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"sequential": -1}, "sequential must be a whole number"),
    ],
)
def test_an_impossible_question_is_refused(options, words):
    with pytest.raises(op.OptionError, match=words):
        op.evaluate(tiers(200), TARGET, **options)


@pytest.mark.parametrize("planned", [1000, 5000, 100_000])
@pytest.mark.parametrize("confidence", [0.9, 0.95])
def test_a_sequential_interval_is_the_fixed_one_at_the_mixture_boundary(planned, confidence):
    frame, u = tiers(5000), 8.2 * 5000 / planned
    z = math.sqrt((1 + 1 / u) * math.log((1 + u) / (1 - confidence) ** 2))
    result = op.evaluate(frame, TARGET, confidence=confidence, sequential=planned)
    fixed = op.evaluate(frame, TARGET, confidence=2 * NormalDist().cdf(z) - 1)
    for found, expected in ((row(result), row(fixed)), (lift(result), lift(fixed))):
        ends = found["lower"], found["upper"]
        assert ends == pytest.approx((expected["lower"], expected["upper"]))
        assert ends[1] - ends[0] == pytest.approx(2 * z * found["std_error"], rel=0.1)
    assert f"planned for {planned:,} episodes" in result.summary()


@pytest.mark.parametrize(
    ("policy", "predictions"),
    [(table(0.9), {}), (TARGET, {}), (TARGET, {"q_hat": "q", "v_hat": "v"})],
    ids=["table", "column", "predictions"],
)
def test_a_model_takes_the_state_out_of_the_lift(policy, predictions):
    logs = op.scan_logs(tiers(spread=5.0), state="state")
    found = lift(op.evaluate(logs, policy, confidence=0.999, **predictions))
    assert (found["estimator"], found["decision"]) == ("wdr", "better")
    assert_covers(found, 0.2 * 0.4)
    # Every |w − 1| is 0.8, and only the noise is left.
    assert found["std_error"] == pytest.approx(0.8 * math.sqrt(1 / 12 / 5000), rel=0.15)


@pytest.mark.parametrize("steps", [1, 4])
def test_the_logger_has_no_lift_over_itself_with_a_model(steps):
    frame = tiers(spread=5.0).with_columns(pl.col("episode") // steps)
    found = lift(op.evaluate(frame, table(0.5)))
    assert found["estimator"] == "wdr"
    assert [found[name] for name in ("difference", "lower", "upper")] == [0, 0, 0]
    assert found["decision"] == "undecided"


def test_predictions_that_were_fitted_on_the_same_rows_do_not_lead():
    frame = tiers()
    # The model has memorised each row's reward, and is right on average about the other action.
    other = 0.7 - 0.2 * pl.col("action")
    v_hat = TARGET * pl.col("reward") + (1 - TARGET) * other
    result = op.evaluate(frame, TARGET, q_hat="reward", v_hat=v_hat, confidence=0.999)
    assert row(result)["estimator"] == lift(result)["estimator"] == "wis"
    assert_covers(row(result), 0.68)
    assert_covers(lift(result), 0.08)
    assert "fitted on other rows" in result.summary()


def test_swapped_predictions_withhold_the_answer():
    result = op.evaluate(tiers(), TARGET, q_hat="v", v_hat="q")
    assert (row(result)["verdict"], lift(result)["decision"]) == ("insufficient", "undecided")
    assert "v_hat is not the mean of q_hat" in result.summary()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("rate", [0.01, 0.99])
def test_no_answer_lies_outside_what_clicks_allow(seed, rate):
    clicks = (np.random.default_rng(seed).random(400) < rate).astype(float)
    clicks[:2] = 0, 1
    frame = tiers(400, seed=seed).with_columns(reward=clicks)
    result = op.evaluate(frame, table(0.99), sequential=seed % 2 == 1)
    answered = result.estimates.filter(pl.col("verdict") != "insufficient")
    numbers = answered.select("lower", "value", "upper").to_numpy()
    assert answered["headline"].sum() == 2
    assert (np.diff(numbers) >= -1e-9).all()
    assert -1e-9 <= numbers.min() <= numbers.max() <= 1 + 1e-9
    found, logged = lift(result), row(result, policy="logged")
    assert -logged["upper"] - 1e-9 <= found["lower"] <= found["upper"] <= 1 - logged["lower"] + 1e-9
    assert found["relative_lower"] is None or found["relative_lower"] >= -1


def test_bandit_rows_are_episodes_of_one_step():
    frame = tiers(spread=5.0)
    rows = op.scan_logs(frame.drop("episode"), bandit=True)
    assert lift(op.evaluate(rows, table(0.9))) == pytest.approx(
        lift(op.evaluate(frame, table(0.9)))
    )
