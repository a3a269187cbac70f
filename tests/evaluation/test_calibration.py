"""Each threshold, by two logs on either side of it. The oracles hold the intervals' own numbers.

`python -m benchmarks.mutate_constants` shows that no constant can be halved or doubled unnoticed.
"""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import brentq
from scipy.stats import binomtest

import offpolicy as op
from tests.samples import TARGET, row, table


def sides(below, above):
    """Runs a test with a `level` under the threshold, and with one that `is_past` it."""
    return pytest.mark.parametrize(("level", "is_past"), [(below, False), (above, True)])


def signs(rows, run=1):
    """+1 and −1 in runs. Runs of 1, 2, 4 and so on are uncorrelated."""
    return 1.0 - 2 * (np.arange(rows) // run % 2)


def coins(rows):
    return (signs(rows, 2) + 1) / 2


def weighted(weights, reward, **columns):
    target = np.broadcast_to(weights, len(reward)) / 1000
    frame = pl.DataFrame({"reward": reward, "target": target, **columns})
    return op.scan_logs(frame, bandit=True, propensity=0.001)


def headline(logs, policy=TARGET, **options):
    return row(op.evaluate(logs, policy, **options))


def with_predictions(weights, reward, q, v):
    return headline(weighted(weights, reward, q=q, v=v), q_hat="q", v_hat="v")


def says(found, words):
    return words in (found["reason"] or "")


def widening(found):
    return (found["upper"] - found["lower"]) / (2 * 1.96 * found["std_error"])


def few_of(rows, kept, mean=1.0):
    """Weights that are 0 in all but so many rows."""
    return (np.arange(rows) < kept) * mean * rows / kept


@sides(29, 30)
def test_an_interval_needs_an_effective_sample(level, is_past):
    assert (headline(weighted(few_of(200, level), coins(200)))["lower"] is not None) == is_past


@sides(7, 14)
def test_advice_gives_a_number_only_from_some_effective_sample(level, is_past):
    assert says(headline(weighted(few_of(200, level), coins(200))), "That takes about") == is_past


@sides(0.2, 0.3)
def test_much_missed_mass_withholds_the_interval(level, is_past):
    found = headline(weighted(1 - level, coins(400)))
    assert found["verdict"] == ("insufficient" if is_past else "caution")


@sides(40, 4)
def test_a_much_widened_interval_earns_caution(level, is_past):
    weights = np.where(np.arange(1000) < 900, 0.5, 5.5)
    found = headline(weighted(weights, 1.0 * (np.arange(1000) < 10 * level)))
    assert (widening(found) > 1.5) == is_past
    assert found["verdict"] == ("caution" if is_past else "ok")


@sides(2.5, 3.6)
def test_a_mean_weight_plainly_under_one_earns_caution(level, is_past):
    found = headline(weighted(1 - level * 0.005 + signs(10_000) / 2, coins(10_000)))
    assert says(found, "further from 1 than chance") == is_past


@sides(0.0007, 0.0015)
def test_rounding_alone_earns_no_caution(level, is_past):
    assert says(headline(weighted(1 - level, coins(400))), "further from 1") == is_past


@sides(4.5, 6.5)
def test_with_checked_support_only_a_far_lower_mean_weight_widens(level, is_past):
    rows = 100_000
    action = np.arange(rows) < (rows - level * rows**0.5) / 2
    frame = pl.DataFrame({"state": 0, "action": action.astype(int), "reward": coins(rows)})
    found = headline(op.scan_logs(frame, bandit=True, propensity=0.5), table([[0.25, 0.75]]))
    assert (widening(found) > 1.1) == is_past


@sides(140, 72)
def test_any_shortfall_of_heavy_weights_widens(level, is_past):
    found = headline(weighted(few_of(1000, level, mean=0.9), coins(1000)))
    exact = binomtest(level // 2, level).proportion_ci().high
    assert found["upper"] == pytest.approx(exact + is_past * 0.1 * (1 - exact))


@sides(3.2, 3.38)
def test_a_mean_weight_above_one_is_withheld_past_chance(level, is_past):
    def z(mean):
        return (1 - 1 / mean) / (0.25 / mean**2 / 399 + (1 - 1 / mean) / 400) ** 0.5

    mean = brentq(lambda mean: z(mean) - level, 1, 2)
    found = headline(weighted(mean + signs(400) / 2, coins(400)))
    assert (found["verdict"] == "insufficient") == is_past


@sides(0.02, 0.035)
def test_slightly_wrong_propensities_do_not_withhold(level, is_past):
    found = headline(weighted(1 + level, coins(4000)))
    assert found["verdict"] == ("insufficient" if is_past else "caution")


def two_actions(propensity, missing=0.0):
    action = pl.Series(np.arange(4000) % 2).scatter(np.arange(int(4000 * missing)), None)
    frame = pl.DataFrame({"action": action, "reward": coins(4000), "propensity": propensity})
    return headline(op.scan_logs(frame, bandit=True), {"target": pl.col("propensity")})


@sides(0.7, 1.4)
@pytest.mark.parametrize(("digit", "varies_by"), [(0.01, 0.0), (0.001, 0.0001)])
def test_two_propensities_add_up_to_one_but_for_rounding(digit, varies_by, level, is_past):
    found = two_actions(0.5 + level * digit / 2 + varies_by * signs(4000, 4))
    assert says(found, "do not add up to 1") == is_past


@sides(0.007, 0.014)
def test_a_few_missing_actions_are_no_third_action(level, is_past):
    assert says(two_actions(0.51, missing=level), "do not add up to 1") != is_past


def decision(rate, mean_weight_z, lift_z):
    """On clicks, with a mean weight and a lift that are so many standard errors from 1 and 0."""
    rows, side = 40_000, signs(40_000)
    rates = rate + side * lift_z * (rate * (1 - rate) / rows) ** 0.5
    clicks = 1.0 * (np.arange(rows) < rows * rates)
    logs = weighted(1 + (side + mean_weight_z / rows**0.5) / 2, clicks)
    return op.evaluate(logs, TARGET).comparisons["decision"].item()


@sides(0.2, 0.05)
def test_a_slight_shortfall_undoes_a_decision_unless_clicks_are_rare(level, is_past):
    assert decision(level, -2, -2.6) == ("worse" if is_past else "undecided")


@sides(1.5, 2.7)
def test_a_clear_excess_of_weight_undoes_a_decision(level, is_past):
    assert decision(0.5, level, 2.5) == ("undecided" if is_past else "better")


@sides(0.035, 0.07)
def test_a_few_cut_episodes_do_not_withhold(level, is_past):
    episode, step = np.divmod(np.arange(800), 2)
    frame = pl.DataFrame({"episode": episode, "step": step, "reward": coins(800)})
    frame = frame.with_columns(propensity=0.5, target=0.5, terminated=step == 1)
    found = headline(frame.filter((episode >= 400 * level) | (step == 0)))
    assert says(found, "cut off at different steps") == is_past


@sides(0.0035, 0.007)
def test_a_few_stray_dates_are_not_the_end_of_the_log(level, is_past):
    episode, step = np.divmod(np.arange(6000), 3)
    day, is_stray = episode % 10 + step, episode < 2000 * level
    date = pl.Series(20_000 + day + 1000 * is_stray).cast(pl.Date)
    frame = pl.DataFrame({"episode": episode, "step": step, "date": date, "reward": coins(6000)})
    found = headline(frame.filter(day < 10).with_columns(propensity=0.5, target=0.5))
    assert says(found, "still running") != is_past


@sides(0.07, 0.14)
def test_a_state_that_explains_enough_earns_a_model(level, is_past):
    state = signs(4000, 4)
    reward = level**0.5 * state + (1 - level) ** 0.5 * signs(4000, 2)
    found = headline(weighted(1 + signs(4000) / 2, reward, state=state.astype(int)))
    assert found["estimator"] == ("wdr" if is_past else "wis")


@sides(0.7, 1.4)
@pytest.mark.parametrize(("values", "share"), [(4, 1e-4), (2, 0.1)])
def test_predictions_that_leave_too_little_error_do_not_lead(values, share, level, is_past):
    reward = np.arange(400.0) % values
    q = reward + (level * share) ** 0.5 * (reward.mean() - reward)
    assert with_predictions(1.0, reward, q, q)["estimator"] == ("wdr" if is_past else "wis")


@sides(1.5, 2.7)
def test_predictions_that_add_much_noise_do_not_lead(level, is_past):
    q = (5 * (level**2 - 1)) ** 0.5 * signs(400, 4)
    found = with_predictions(1 + signs(400) / 2, signs(400, 2), q, q)
    assert found["estimator"] == ("wis" if is_past else "wdr")


@sides(4, 7)
def test_v_hat_is_the_mean_of_q_hat_but_for_chance(level, is_past):
    found = with_predictions(1.0, coins(400), 0.5 + (signs(400) + level / 20) / 2, 0.5)
    assert says(found, "v_hat is not the mean") == is_past


@sides(0.0007, 0.0015)
def test_v_hat_is_the_mean_of_q_hat_but_for_rounding(level, is_past):
    found = with_predictions(1.0, coins(400), 0.5 + level, 0.5)
    assert says(found, "v_hat is not the mean") == is_past


def is_one_cluster(share, lean):
    """Whether a value of `user_id` with that share of the rows, and that lean to one arm, is."""
    place, rows = np.arange(4000), int(4000 * share)
    arm = np.where(place < rows * lean, 1, signs(4000))
    user = np.where(place < rows, 0, place)
    logs = weighted(1 + arm / 2, coins(4000) + (user == 0), user_id=user)
    guessed, named = (headline(logs, **given) for given in ({}, {"cluster": "user_id"}))
    return guessed["std_error"] == pytest.approx(named["std_error"])


@sides(0.02, 0.045)
def test_a_user_with_very_many_episodes_is_a_placeholder(level, is_past):
    assert is_one_cluster(level, lean=0) != is_past


@sides(0.35, 0.7)
def test_a_large_user_who_keeps_to_one_arm_is_a_cluster(level, is_past):
    assert is_one_cluster(0.1, lean=level) == is_past


def two_slots(interaction, noise, slate):
    """Both slots show 0 or 1 evenly, and the target shows 1s. Their product adds a reward."""
    first, second = (signs(24_000, run) > 0 for run in (1, 2))
    rewards = 1 + interaction * first * second + noise * signs(24_000, 4)
    log = {
        "episode": np.arange(48_000) // 2,
        "action": np.column_stack([first, second]).ravel().astype(int),
        "reward": np.column_stack([rewards, 0 * rewards]).ravel(),
    }
    logs = op.scan_logs(pl.DataFrame(log), propensity=0.5)
    return headline(logs, {"target": op.policies.always(1)}, slate=slate)


@sides(0.007, 0.016)
def test_an_effect_of_the_slot_below_withholds_if_it_matters(level, is_past):
    assert says(two_slots(level, 0, "cascade"), "contradicts") == is_past


@sides(1.9, 3.7)
def test_slots_interact_past_chance(level, is_past):
    """The product of the two ratios less 1 is ±1, so the score is a quarter of the interaction."""
    assert says(two_slots(4 * level / np.sqrt(24_000), 1, "additive"), "do not add up") == is_past


@sides(140, 70)
def test_a_quantile_needs_episodes_beyond_it(level, is_past):
    metrics = {"high": op.Metric("reward", quantile=0.9)}
    assert says(headline(weighted(1.0, np.arange(level)), metrics=metrics), "tail") == is_past


def with_a_hole(rows, share):
    """The logger tosses a coin, except in a share of the rows, where it never takes the action."""
    is_hole = np.arange(rows) < share * rows
    log = {"x": is_hole, "action": (signs(rows) > 0) & ~is_hole, "reward": coins(rows)}
    logs = op.scan_logs(pl.DataFrame(log), bandit=True, features=["x"], behavior="estimate")
    return headline(logs, {"target": op.policies.always(True)})


@sides(0.035, 0.07)
def test_a_fitted_logger_must_take_the_policys_actions(level, is_past):
    assert (with_a_hole(20_000, level)["lower"] is None) == is_past


@pytest.mark.parametrize("share", [0.035, 0.07, 0.09])
def test_a_hole_that_the_fit_smooths_over_may_hold_any_reward(share):
    found = with_a_hole(3000, share)
    assert found["lower"] is None or found["upper"] - found["lower"] > share
