"""When the model leads, when it is withheld, and what it says."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import offpolicy as op
from benchmarks.long.problems import adverts, evenly, machine, shop, softly, subscribers
from benchmarks.long.worlds import World
from tests.markov.oracle import evaluated, headline, model_row

MACHINE, CUSTOMERS = machine(), subscribers()
LOG, POLICY = MACHINE.log(500, 0, steps=60), MACHINE.table(MACHINE.target)
OFFER = CUSTOMERS.table(CUSTOMERS.target)


def covers(row, truth):
    return row["lower"] < truth < row["upper"]


def test_without_the_assumption_there_is_no_answer_but_advice():
    row = headline(op.evaluate(LOG, {"new": POLICY}))
    assert (row["verdict"], row["lower"]) == ("insufficient", None)
    assert "--assume markov" in row["reason"]
    stateless = headline(op.evaluate(LOG.drop("state"), {"new": pl.col("target")}))
    assert (stateless["verdict"], "markov" in stateless["reason"]) == ("insufficient", False)


def test_with_it_the_model_leads_and_says_what_it_rests_on():
    result = evaluated(LOG, POLICY)
    row, lift = headline(result), result.lifts.row(0, named=True)
    assert (row["estimator"], row["verdict"]) == ("model", "caution")
    assert covers(row, truth := MACHINE.value(MACHINE.target, 60))
    assert covers(lift, truth - MACHINE.value(MACHINE.logger, 60))
    assert (lift["estimator"], lift["decision"]) == ("model", "better")
    assert "your assumption that the state is Markov" in result.summary()
    assert (
        result.estimates.filter(policy="new", estimator="wdr")["verdict"].item() == "insufficient"
    )
    assert result.diagnostics.filter(policy="new")["ess"].item() > 300


def test_a_small_change_keeps_the_answer_of_the_weights():
    slight = MACHINE.table(0.98 * MACHINE.logger + 0.02 * MACHINE.target)
    plain, assumed = op.evaluate(LOG, {"new": slight}), evaluated(LOG, slight)
    assert headline(assumed) == headline(plain)
    assert headline(assumed)["verdict"] == "ok"
    assert assumed.comparisons.equals(plain.comparisons)


def test_two_policies_are_compared_by_their_models_whichever_is_the_baseline():
    slight = 0.98 * MACHINE.logger + 0.02 * MACHINE.target
    policies = {"new": POLICY, "slight": MACHINE.table(slight)}
    lifts = op.evaluate(LOG, policies, assume="markov", baseline="new").lifts.to_dicts()
    for lift, other in zip(lifts, (slight, MACHINE.logger), strict=True):
        assert (lift["estimator"], lift["decision"]) == ("model", "worse")
        assert covers(lift, MACHINE.value(other, 60) - MACHINE.value(MACHINE.target, 60))


def test_where_the_weights_can_answer_and_disagree_they_win():
    """The reward needs the last two actions alike, which no test of one action at a time sees."""

    def step(past, action):
        return [(1.0, (2 * past + action) % 4, 3.0 * (past in (0, 3)))]

    world = World.of(step, np.ones(4), evenly(1, 0.5, 0.5), evenly(1, 0.2, 0.8), noise=0.1)
    result = evaluated(world.log(3000, 0, steps=6), world.table(world.target))
    assert headline(result)["estimator"] == "wdr"
    assert covers(headline(result), world.value(world.target, 6))
    assert model_row(result)["verdict"] == "insufficient"
    assert "disagrees with the headline" in model_row(result)["reason"]


def after(column):
    return pl.col(column).shift(fill_value=0).over("episode")


@pytest.mark.parametrize(
    ("added", "words"),
    [
        (
            -0.03 * (after("target") / after("propensity")).fill_nan(1),
            "the reward depends on the recent actions",
        ),
        (0.05 * after("state"), "the reward depends on the (state before|earlier states)"),
        (0.002 * pl.col("step"), "the reward depends on the number of the step"),
    ],
)
def test_a_reward_that_depends_on_the_past_withholds_the_answer(added, words):
    log = MACHINE.log(1500, 0, steps=60).with_columns(pl.col("reward") + added)
    result = evaluated(log, POLICY)
    assert headline(result)["verdict"] == model_row(result)["verdict"] == "insufficient"
    assert (
        pl.Series([headline(result)["reason"]]).str.contains(f"Nor can the model.*{words}").item()
    )
    assert result.lifts["lower"].item() is None


def test_hidden_kinds_of_machine_withhold_it():
    log = machine("make").log(1000, 0, steps=60)
    assert "the next state depends on" in model_row(evaluated(log, POLICY))["reason"]


def test_a_cliff_beyond_the_logged_runs_goes_unseen_unless_the_state_counts_them():
    world = adverts("cliff")
    blind = evaluated(world.log(500, 0, steps=80), world.table(world.target))
    assert blind.lifts["decision"].item() == "better"
    assert world.value(world.target, 80) < world.value(world.logger, 80)
    policies = {name: getattr(world, name)[world.shown] for name in ("logger", "target")}
    counted = World(**vars(world) | policies | {"shown": np.arange(len(world.start))})
    result = evaluated(counted.log(500, 0, steps=80), counted.table(counted.target))
    assert "fewer than 3 times" in headline(result)["reason"]


def test_a_logger_that_knew_more_than_the_state_withholds_it():
    rng, rows = np.random.default_rng(0), 40_000
    keen = rng.random(rows) < 0.5
    action = rng.random(rows) < (chance := np.where(keen, 0.8, 0.2))
    log = pl.DataFrame(
        {
            "episode": np.arange(rows) // 40,
            "state": 0,
            "action": action * 1,
            "reward": rng.normal(keen, 0.5),
            "propensity": np.where(action, chance, 1 - chance),
        }
    )
    assert "what the logger knew" in model_row(evaluated(log, op.policies.always(1)))["reason"]


@pytest.mark.parametrize("form", ["table", "column", "chosen"])
def test_an_action_that_the_logger_never_takes_withholds_it(form):
    world = World(
        **vars(MACHINE) | {"logger": evenly(10, 0.8, 0.2, 0.0), "target": evenly(10, 0.3, 0.6, 0.1)}
    )
    log = world.log(500, 0, steps=60)
    forms = {"table": world.table(world.target), "column": pl.col("target")}
    policy = forms.get(form, op.policies.probabilities({0: 0.3, 1: 0.6, 2: 0.1}))
    assert "fewer than 3 times" in model_row(evaluated(log, policy))["reason"]


def test_wrong_propensities_withhold_the_model_too():
    row = model_row(evaluated(LOG.with_columns(pl.col("propensity") / 2), POLICY))
    assert (row["verdict"], "propensit" in row["reason"]) == ("insufficient", True)


def test_a_state_that_holds_the_step_needs_nothing_after_the_last():
    log = MACHINE.log(4000, 0, steps=12).with_columns(week="step")
    bold = MACHINE.table(best := softly([0] * 10, 3, 0.1))
    row = model_row(evaluated(op.scan_logs(log, state=["state", "week"]), bold))
    assert covers(row, MACHINE.value(best, 12))


def test_lifetimes_are_continued_past_a_date_for_the_logger_too():
    log = CUSTOMERS.log(4000, 0, window=18)
    assert "--assume markov" in headline(op.evaluate(log, {"new": OFFER}))["reason"]
    result = evaluated(log, OFFER)
    for name, policy in (("new", CUSTOMERS.target), ("logged", CUSTOMERS.logger)):
        row, truth = headline(result, name), CUSTOMERS.value(policy)
        assert (row["estimator"], row["verdict"]) == ("model", "caution")
        assert abs(row["value"] - truth) < 3 * row["std_error"] < 0.2 * truth
    assert result.estimates.filter(estimator="mean")["verdict"].item() == "insufficient"
    assert "continues them to their end" in result.summary()
    alone = headline(op.evaluate(log, assume="markov"), "logged")
    assert alone["value"] == approx(headline(result, "logged")["value"])


def test_churn_that_is_not_yet_known_in_the_last_period_does_not_count_as_staying():
    log = CUSTOMERS.log(20_000, 0, window=4)
    unknown = log.with_columns(pl.col("terminated") & (pl.col("time") < pl.max("time")))
    row = headline(evaluated(unknown, OFFER))
    assert abs(row["value"] - CUSTOMERS.value(CUSTOMERS.target)) < 3 * row["std_error"]


def test_long_pauses_that_a_date_cuts_off_do_not_bias_a_discount_by_time():
    world = subscribers(timed=True, churn=0.0)
    result = evaluated(world.log(20_000, 0, window=90), OFFER, gamma=0.97, gamma_per="1d")
    row, truth = headline(result, "logged"), world.value(world.logger, gamma=0.97, by_time=True)
    assert covers(row, truth)
    assert row["value"] == approx(truth, rel=0.02)
    apart = world.log(2000, 0, window=90).with_columns(pl.col("time") + pl.duration(days="episode"))
    assert (
        "cut off in a pause"
        in headline(evaluated(apart, OFFER, gamma=0.97, gamma_per="1d"))["reason"]
    )


@pytest.mark.parametrize("options", [{}, {"horizon": 10**9}, {"gamma": 1 - 1e-9}])
def test_a_lifetime_without_an_end_is_withheld(options):
    result = evaluated(subscribers(churn=0).log(300, 0, window=24), OFFER, **options)
    assert "--objective average" in headline(result)["reason"]
    assert result.lifts["decision"].item() == "undecided"


def test_a_few_early_cuts_do_not_pass_for_a_gain_over_the_logger():
    """The policy is as good as the logger, whose logged returns lack what was cut off."""
    world = World.of(
        lambda *_: [(1.0, 0, 1.0)], [1], evenly(1, 0.5, 0.5), evenly(1, 0.1, 0.9), noise=0.05
    )
    log = world.log(1000, 0, steps=50).filter((pl.col("episode") >= 40) | (pl.col("step") < 5))
    lift = evaluated(log, world.table(world.target)).lifts.row(0, named=True)
    assert (lift["estimator"], covers(lift, 0)) == ("model", True)


def test_segments_that_stop_at_different_steps_need_a_horizon():
    log = LOG.with_columns(side=pl.col("episode") % 2).filter(
        pl.col("step") < 30 + 30 * pl.col("side")
    )
    for horizon, is_withheld in ((None, True), (30, False)):
        row = model_row(evaluated(log, POLICY, by="side", horizon=horizon))
        assert ("stop sooner" in row["reason"], row["lower"] is None) == (is_withheld, is_withheld)


def test_episodes_that_still_run_without_a_flag_are_not_taken_to_have_ended():
    log = CUSTOMERS.log(1000, 0, window=12).drop("terminated")
    assert "--terminated" in model_row(evaluated(log, OFFER))["reason"]


@pytest.mark.parametrize(("streams", "weekly"), [(1, False), (4, True), (2000, False)])
def test_the_average_reward_of_few_or_many_streams(streams, weekly):
    world = shop(weekly=weekly)
    log = world.log(streams, 0, steps=24_000 // streams).drop("terminated")
    result = evaluated(log, world.table(world.target), objective="average")
    for name, policy in (("new", world.target), ("logged", world.logger)):
        row = headline(result, name)
        assert covers(row, world.average(policy))
        assert row["std_error"] < 0.04
    assert result.estimates["estimator"].to_list() == ["model", "model"]
    assert "per step" in result.summary()
    assert "per episode" not in result.summary()


def test_the_average_reward_needs_the_assumption_and_streams_that_do_not_end():
    row = headline(op.evaluate(LOG, {"new": POLICY}, objective="average"))
    assert (row["verdict"], "--assume markov" in row["reason"]) == ("insufficient", True)
    ending = evaluated(CUSTOMERS.log(500, 0), OFFER, objective="average")
    assert "Some episodes end" in headline(ending)["reason"]


def test_a_few_streams_that_never_meet_cannot_speak_for_all():
    world = World.of(
        lambda s, a: [(1.0, s, s + a)], [1, 1], evenly(2, 0.5, 0.5), evenly(2, 0.1, 0.9), noise=1.0
    )
    few, many = (
        evaluated(
            world.log(n, 1, steps=12_000 // n), world.table(world.target), objective="average"
        )
        for n in (6, 200)
    )
    assert "effective sample size is 6" in headline(few)["reason"]
    assert covers(headline(many), 1.4)


def test_a_state_that_a_stream_happened_to_end_in_does_not_trap_the_policy():
    log = MACHINE.log(1, 0, steps=20_000)
    log = log.with_columns(
        pl.when(pl.col("step") >= 19_994).then(10).otherwise("state").alias("state")
    )
    log = log.with_columns(
        action=pl.when(state=10).then(0).otherwise("action"),
        propensity=pl.when(state=10).then(0.8).otherwise("propensity"),
    )
    policy = pl.concat(
        [POLICY, pl.DataFrame({"state": 10, "action": 0, "probability": 1.0}, POLICY.schema)]
    )
    row = headline(evaluated(log, policy, objective="average"))
    assert row["value"] == approx(MACHINE.average(MACHINE.target), abs=0.03)


def test_large_rewards_lose_no_digits():
    log = MACHINE.log(2, 0, steps=5000)
    plain, large = (
        headline(evaluated(x, POLICY, objective="average"))
        for x in (log, log.with_columns(pl.col("reward") + 1e6))
    )
    assert (large["value"] - 1e6, large["std_error"]) == approx(
        (plain["value"], plain["std_error"]), abs=1e-5
    )


def test_equal_rewards_over_a_horizon_give_no_interval():
    assert (
        "All rewards are equal"
        in model_row(evaluated(LOG.with_columns(reward=0.0), POLICY))["reason"]
    )


@pytest.mark.parametrize(
    ("roles", "options", "words"),
    [
        ({}, {"assume": "Markov"}, "Unknown assumption"),
        ({}, {"objective": "mean"}, "Unknown objective"),
        ({"bandit": True}, {}, "takes no --bandit"),
        ({}, {"slate": "cascade"}, "--slate"),
        ({"state": "reward"}, {}, "--feature"),
        ({}, {"objective": "average", "gamma": 0.9}, "takes no gamma"),
        ({}, {"objective": "average", "horizon": 9}, "takes no gamma"),
        ({}, {"objective": "average", "estimators": "wis"}, "Only `model`"),
        ({"features": "state"}, {"objective": "average"}, "needs a discrete state"),
        ({}, {"gamma_per": "1d", "gamma": 0.9}, "--time"),
        ({}, {"gamma_per": "1d"}, "a gamma below 1"),
    ],
)
def test_options_without_a_meaning_are_refused(roles, options, words):
    log = MACHINE.log(1200, 0, steps=60) if "--feature" in words else LOG.head(600)
    with pytest.raises(op.OptionError, match=words):
        evaluated(op.scan_logs(log, **roles), pl.col("target"), **options)
