"""The mistakes that are common in off-policy evaluation, each with its right answer."""

import math

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from tests.samples import TARGET, close, example, log_of, row, table


def constant_log(episodes, steps, **columns):
    rows = np.arange(episodes * steps)
    return pl.DataFrame({"episode": rows // steps, "step": rows % steps}).with_columns(**columns)


def test_finished_episodes_keep_their_weight():
    log = pl.DataFrame(
        {"episode": [0, 1, 1], "reward": [0, 0, 6], "target": [0.5, 0.25, 0.5], "propensity": 0.25}
    )
    # At the second step the weights are 2 (finished) and 2, so the reward of 6 counts by half.
    assert row(op.evaluate(log, TARGET), "wpdis")["value"] == close(3)


def test_tiny_weights_need_no_epsilon():
    log = constant_log(2, 300, reward=pl.col("episode") + 1, target=0.1, propensity=0.9)
    result = op.evaluate(log, TARGET)
    assert [row(result, name)["value"] for name in ("wis", "wpdis")] == close([450, 450])


def test_no_weight_is_null_and_says_why():
    log = constant_log(50, 3, reward=pl.col("episode"), target=0.0, propensity=0.5)
    result = op.evaluate(log, TARGET)
    for name in ("wis", "wpdis"):
        found = row(result, name)
        assert (found["value"], found["lower"], found["verdict"]) == (None, None, "insufficient")
        assert "No logged episode follows" in found["reason"]
    for frame in result.tables().values():
        assert not any(column.is_nan().any() for column in frame if column.dtype.is_float())


def test_identical_policies_survive_long_episodes():
    log = constant_log(40, 600, reward=pl.col("episode") % 2, target=0.01, propensity=0.01)
    result = op.evaluate(log, TARGET)
    assert result.estimates["value"].to_list() == close([300] * 5)
    assert result.diagnostics["ess"].to_list() == close([40, 40])


@pytest.mark.parametrize("batch_rows", [3000, 100_000])
@pytest.mark.parametrize(("target", "propensity"), [(0.9, 0.1), (0.1, 0.9)])
def test_weights_that_overflow_and_underflow(target, propensity, batch_rows):
    # The last episode has three times the weight of the others, from its first step on.
    scale = pl.when(episode=2, step=0).then(1.0).otherwise(pl.when(step=0).then(1 / 3).otherwise(1))
    log = constant_log(
        3, 3000, reward=pl.col("episode"), target=target * scale, propensity=propensity
    )
    result = op.evaluate(op.scan_logs(log, batch_rows=batch_rows), TARGET)
    assert [row(result, name)["value"] for name in ("wis", "wpdis")] == close([3000 * 7 / 5] * 2)
    assert result.diagnostics["ess"][1] == close(25 / 11)
    assert row(result)["verdict"] == "insufficient"
    if target > propensity:
        assert row(result, "ois")["value"] is None
        assert "too large" in row(result, "ois")["reason"]
    else:
        assert row(result, "pdis")["value"] == close(7 / 9 * (1 / 9) / (1 - 1 / 9))


def test_huge_late_weights_do_not_drown_early_rewards():
    log = constant_log(2, 3000, reward=pl.col("step") == 0, target=0.9, propensity=0.1)
    assert row(op.evaluate(log, TARGET), "pdis")["value"] == close(9)


def test_a_zero_ratio_stays_zero_after_huge_ones():
    target = pl.when(episode=0, step=2999).then(0.0).when(episode=0).then(1.0).otherwise(0.01)
    log = constant_log(2, 3000, reward=pl.col("episode") + 1, target=target, propensity=0.01)
    assert row(op.evaluate(log, TARGET), "wis")["value"] == close(6000)


def test_truncated_episodes_count_up_to_the_cut():
    log = constant_log(4, 2, reward=1, terminated=(pl.col("step") == 1) & (pl.col("episode") > 0))
    result = op.evaluate(log)
    assert (row(result, policy="logged")["value"], result.truncated_share) == (2, 0.25)
    assert "25% of the episodes were cut off" in result.summary()


@pytest.mark.parametrize("offset", [1000.0, 1e9])
def test_an_offset_shifts_the_interval_and_keeps_the_variance(offset):
    log, _, _ = example(longest=1)
    plain, moved = (
        row(
            op.evaluate(
                op.scan_logs(log, bandit=True, reward=pl.col("reward") + c, batch_rows=90), TARGET
            )
        )
        for c in (0, offset)
    )
    assert moved["std_error"] == pytest.approx(plain["std_error"], rel=1e-5)
    for bound in ("lower", "upper"):
        assert moved[bound] - offset == pytest.approx(plain[bound], abs=1e-5)


def test_stepwise_variance_survives_rewards_near_1e9():
    rng = np.random.default_rng(0)
    log = log_of(rng, [4] * 500, [[0.5, 0.5]], [[0.6, 0.4]])
    plain, moved = (
        op.evaluate(op.scan_logs(log, reward=pl.col("reward") + c), table([[0.6, 0.4]]))
        for c in (0, 1e9)
    )
    for name in ("wpdis", "wdr"):
        assert row(moved, name)["std_error"] == pytest.approx(
            row(plain, name)["std_error"], rel=1e-3
        )


def test_five_users_cannot_earn_ok():
    log, policy, _ = example(episodes=2000)
    result = op.evaluate(log, policy, cluster=pl.col("episode") % 5)
    assert set(result.estimates["verdict"]) == {"insufficient"}
    assert result.diagnostics["ess"][0] == close(5)
    assert "5 clusters" in row(result)["reason"]


def test_copies_in_a_cluster_add_no_evidence():
    log, _, _ = example(episodes=1000)
    copies = pl.concat(log.with_columns(copy=pl.lit(copy)) for copy in range(4))
    once = op.evaluate(log, TARGET)
    clustered = op.evaluate(
        op.scan_logs(copies, episode=["copy", "episode"]), TARGET, cluster="episode"
    )
    for column in ("std_error", "lower", "upper"):
        expected = once.estimates[column].to_list()
        assert clustered.estimates[column].to_list() == pytest.approx(expected, rel=0.002)
    assert clustered.diagnostics["ess"].to_list() == close(once.diagnostics["ess"].to_list())


def test_q_is_not_fitted_on_the_rows_that_it_corrects():
    # Each state occurs once, so a fit on its own row would explain all of the noise.
    rng = np.random.default_rng(0)
    log = constant_log(
        1000, 2, state=pl.int_range(2000), action=0, reward=rng.normal(size=2000), propensity=1.0
    )
    found = row(op.evaluate(log, log.select("state", "action")))
    assert found["estimator"] == "wdr"
    assert found["std_error"] == pytest.approx(math.sqrt(2 / 1000), rel=0.15)


def test_estimated_propensities_earn_caution_at_best():
    log, policy, _ = example(episodes=3000)
    logs = op.scan_logs(log.drop("propensity"), behavior="estimate", batch_rows=2000)
    result = op.evaluate(logs, policy, estimators="wis")
    counted = log.with_columns(propensity=pl.len().over("state", "action") / pl.len().over("state"))
    assert row(result)["value"] == close(row(op.evaluate(counted, policy), "wis")["value"])
    assert row(result)["verdict"] == "caution"
    assert "propensities are estimated" in row(result)["reason"]
    assert row(result, policy="logged")["verdict"] == "ok"


def test_a_second_spelling_of_an_action_is_refused_unless_the_log_has_both():
    log = pl.DataFrame(
        {"state": [0, 1] * 40, "action": "none", "reward": range(80), "propensity": 1}
    )
    mixed = pl.DataFrame({"state": [0, 1], "action": ["none", "NONE"]})
    for policies in (mixed, {"one": mixed[:1, 1:], "other": mixed[1:, 1:]}):
        with pytest.raises(op.PolicyError, match=r"'NONE', which differs .* the log's 'none'"):
            op.evaluate(op.scan_logs(log, bandit=True), policies)
    both = op.scan_logs(log.with_columns(action=pl.concat([mixed] * 40)["action"]), bandit=True)
    assert row(op.evaluate(both, mixed))["value"] == close(39.5)


@pytest.mark.parametrize("logger", [{"propensity": 0.5}, {"behavior": "estimate"}])
@pytest.mark.parametrize(("split", "decision"), [(0.8, "undecided"), (0.5, "worse")])
def test_segments_with_wrong_propensities_withhold_the_whole_logs_answer(logger, split, decision):
    """Simpson's paradox: the action harms, but the richer region gets it more often."""
    rng = np.random.default_rng(0)
    region = rng.integers(2, size=4000)
    action = (rng.random(4000) < np.where(region, split, 1 - split)).astype(int)
    reward = region - 0.2 * action + rng.normal(size=4000)
    log = pl.DataFrame({"state": 0, "region": region, "action": action, "reward": reward})
    policies = {"old": op.policies.always(0), "new": op.policies.always(1)}
    logs = op.scan_logs(log, bandit=True, **logger)
    whole = op.evaluate(logs, policies, baseline="old", by="region").overall
    assert whole.decisions.filter(policy="new")["decision"].item() == decision
    assert ("In some segments" in whole.summary()) == (split != 0.5)


def test_the_heaviest_list_goes_by_all_its_slots():
    log = constant_log(3, 2, reward=1.0, propensity=0.5)
    log = log.with_columns(target=pl.Series([1.0, 0.5, 0.0, 1.0, 0.25, 0.25]))
    heaviest = op.evaluate(log, pl.col("target"), slate="independent").heaviest_episodes
    assert heaviest["weight_share"].to_list() == close([3 / 6, 2 / 6, 1 / 6])


@pytest.mark.parametrize(
    ("name", "value"), [("cluster", True), ("confidence", "95%"), ("clip", "5")]
)
def test_an_option_of_the_wrong_type_is_named(name, value):
    with pytest.raises(op.OptionError, match=name):
        op.evaluate(*example()[:2], **{name: value})


@pytest.mark.parametrize("stops", [True, False])
def test_a_ratios_denominator_is_held_to_the_click_model(stops):
    """The cost of a slot is its own, but users may stop at their first click."""
    rng = np.random.default_rng(0)
    item = rng.integers(2, size=(4000, 2))
    click = rng.random((4000, 2)) < 0.1 + 0.6 * item
    click[:, 1] &= ~(click[:, 0] & stops)
    log = constant_log(4000, 2, propensity=0.5, action=pl.Series(item.ravel()))
    log = log.with_columns(cost=1 + pl.col("action"), click=click.ravel())
    metrics = op.Metric("cost", per="click")
    result = op.evaluate(
        log, {"target": op.policies.always(1)}, slate="independent", metrics=metrics
    )
    if stops:
        assert "contradicts slate" in (row(result)["reason"] or "")
    else:
        assert row(result)["lower"] < 2 / 0.7 < row(result)["upper"]
