"""Headlines, verdicts, support and second opinions."""

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from tests.samples import TARGET, close, example, log_of, row, table

LOG, POLICY, LOGGER = example(episodes=2000)
STATELESS = pl.col("reward") - pl.col("state")
LAST_STEP = pl.col("step") == pl.col("step").max().over("episode")


@pytest.mark.parametrize(
    ("log", "policy", "options", "headline"),
    [
        (op.scan_logs(LOG, bandit=True, reward=STATELESS), POLICY, {}, "wis"),
        (LOG.filter(step=0).with_columns(STATELESS), POLICY, {}, "wis"),
        (op.scan_logs(LOG, bandit=True), POLICY, {}, "wdr"),
        (LOG.filter(step=0), TARGET, {}, "wdr"),
        (LOG, POLICY, {}, "wdr"),
        (LOG, table([[0.5, 0.5]]).drop("state"), {}, "wdr"),
        (LOG.drop("state"), table([[0.5, 0.5]]).drop("state"), {}, "wpdis"),
        (LOG.with_columns(state=pl.col("reward")), table([[0.5, 0.5]]).drop("state"), {}, "wpdis"),
        (LOG, TARGET, {}, "wpdis"),
        (LOG.with_columns(pl.col("reward") * LAST_STEP), TARGET, {}, "wis"),
        (LOG, TARGET, {"q_hat": "q_hat", "v_hat": "v_hat"}, "wdr"),
        (LOG, POLICY, {"estimators": ["wis", "wpdis"]}, "wpdis"),
        (LOG, POLICY, {"estimators": ["ois", "model"]}, "wis"),
        (LOG, POLICY, {"estimators": ["wis", "wdr"]}, "wdr"),
        (op.scan_logs(LOG, bandit=True), POLICY, {"estimators": ["wpdis", "wis"]}, "wis"),
        (op.scan_logs(LOG, bandit=True), POLICY, {"estimators": ["wdr", "magic"]}, "wdr"),
    ],
)
def test_the_headline_suits_the_log(log, policy, options, headline):
    result = op.evaluate(log, policy, **options)
    leader = row(result)
    assert leader["estimator"] == headline
    others = result.estimates.filter(policy="target")
    assert (others["lower"] <= leader["lower"]).all()
    assert (others["upper"] >= leader["upper"]).all()


def test_too_many_states_take_the_other_route():
    policy = table(np.full((70_000, 2), 0.5))
    assert row(op.evaluate(LOG, policy))["estimator"] == "wpdis"
    asked = op.evaluate(LOG, policy, estimators="wdr")
    assert row(asked)["estimator"] == "wpdis"
    assert "65,536 states" in row(asked, "wdr")["reason"]


def test_a_small_sample_is_insufficient_and_says_how_much_is_needed():
    found = row(
        op.evaluate(LOG.filter(pl.col("episode") < 10), pl.col("propensity").alias("target"))
    )
    assert (found["verdict"], found["lower"], found["upper"]) == ("insufficient", None, None)
    assert "about 30 episodes" in found["reason"]


def test_equal_returns_are_insufficient():
    result = op.evaluate(op.scan_logs(LOG, bandit=True, reward=pl.lit(0)), POLICY)
    assert set(result.estimates["verdict"]) == {"insufficient"}
    assert "All returns are equal" in row(result)["reason"]


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.0005, "ok"), (0.9, "caution"), (0.5, "insufficient")]
)
def test_a_mean_weight_far_from_one_lowers_the_verdict(factor, verdict):
    target = (pl.col("propensity") * factor).alias("target")
    assert row(op.evaluate(op.scan_logs(LOG, bandit=True), target))["verdict"] == verdict


@pytest.mark.parametrize("knows_logger", [True, False])
@pytest.mark.parametrize("steps", [1, 3])
def test_hidden_mass_widens_the_interval(knows_logger, steps):
    logger, target = [[0.5, 0.49995, 0.00005]], [[0.5, 0.45, 0.05]]
    log = log_of(np.random.default_rng(1), [steps] * 2000, [[0.5, 0.5, 0]], target)
    log = log.with_columns(propensity=np.array(logger[0])[log["action"]])
    result = op.evaluate(
        op.scan_logs(log, behavior=table(logger) if knows_logger else None), table(target)
    )
    assert result.diagnostics["unseen"][1] == pytest.approx(1 - 0.95**steps, rel=0.01)
    assert result.unsupported_states.rows() == [(0, "target", log.height, close(0.05))]
    assert row(result)["verdict"] == "caution"
    assert row(result)["upper"] - row(result)["value"] > 0.05 * 2
    assert any("Assumes that the logger" in note for note in result.notes) != knows_logger


def test_an_action_missing_from_one_segment_is_unseen_there():
    logger, target = [[0.999, 0.001]], [[0.9, 0.1]]
    log = log_of(np.random.default_rng(0), [1] * 4000, logger, target)
    log = log.with_columns(seen=(pl.col("action") == 1) | (pl.col("episode") % 2 == 0))
    result = op.evaluate(op.scan_logs(log, bandit=True), table(target), by="seen")
    assert result.diagnostics.filter(policy="target")["unseen"].to_list() == close([0.1, 0])


def test_an_action_that_is_never_logged_is_found_under_varying_propensities():
    log = LOG.with_columns(pl.col("propensity") * (1 - pl.col("episode") % 2 / 100))
    result = op.evaluate(op.scan_logs(log, bandit=True), table([[0.4, 0.4, 0.2]] * 3))
    assert result.diagnostics["unseen"][1] == close(0.2)


def test_clipping_caps_the_weights_and_widens_the_interval():
    log = log_of(np.random.default_rng(0), [1] * 20_000, [[0.9, 0.1]], [[0.7, 0.3]])
    found = row(op.evaluate(op.scan_logs(log, bandit=True), TARGET, clip=1.5))
    weights = (log["target"] / log["propensity"]).clip(upper_bound=1.5)
    assert found["value"] == close((weights * log["reward"]).sum() / weights.sum())
    assert found["value"] + 4 * found["std_error"] < 0.3 < found["upper"]
    assert "Clipping removed" in found["reason"]


def chain_log(rng, episodes, steps, aliased):
    """The reward is the previous action, which the state tells unless it is aliased."""
    action = rng.integers(2, size=(episodes, steps))
    previous = np.pad(action[:, :-1], ((0, 0), (1, 0)))
    episode, step = np.indices(action.shape).reshape(2, -1)
    return pl.DataFrame(
        {
            "episode": episode,
            "step": step,
            "state": previous.ravel() * (not aliased),
            "action": action.ravel(),
            "reward": previous.ravel() + rng.normal(size=action.size) / 10,
            "propensity": 0.5,
        }
    )


@pytest.mark.parametrize("aliased", [False, True])
def test_a_model_that_disagrees_casts_doubt_on_the_state(aliased):
    log = chain_log(np.random.default_rng(0), 5000, 4, aliased)
    result = op.evaluate(log, table([[0.2, 0.8]] * 2), estimators=["wdr", "wis", "model", "magic"])
    assert row(result)["lower"] < 3 * 0.8 < row(result)["upper"]
    assert any("may not be Markov" in note for note in result.notes) == aliased
    assert row(result, "model")["value"] == pytest.approx(1.5 if aliased else 2.4, abs=0.02)
    assert row(result, "magic")["value"] == pytest.approx(2.4, abs=0.15 if aliased else 0.02)
    if not aliased:
        assert row(result)["std_error"] < row(result, "wis")["std_error"] / 2


@pytest.mark.parametrize(("gamma", "truth"), [(1.0, 2999 * 0.5), (0.9, 0.9 * 0.5 / 0.1)])
def test_the_model_reaches_a_long_horizon(gamma, truth):
    log = chain_log(np.random.default_rng(0), 20, 3000, aliased=False)
    result = op.evaluate(log, table([[0.5, 0.5]] * 2), gamma=gamma)
    assert row(result, "model")["value"] == pytest.approx(truth, rel=0.005)


def test_a_sparse_model_equals_fitted_q_evaluation_by_loop():
    rng = np.random.default_rng(0)
    target = rng.dirichlet([5, 5], 150)
    log = log_of(rng, [3] * 20_000, np.full((150, 2), 0.5), target)
    rows = log.with_columns(following=pl.col("state").shift(-1)).to_dicts()
    v = np.zeros(150)
    for left in (1, 2, 3):
        totals, counts = np.zeros((2, 150, 2))
        for r in rows:
            if (r["step"] == 2) == (left == 1):
                totals[r["state"], r["action"]] += r["reward"] + 0.9 * v[r["following"] or 0]
                counts[r["state"], r["action"]] += 1
        v = (target * totals / counts).sum(axis=1)
    found = row(op.evaluate(log, table(target), gamma=0.9), "model")
    assert found["value"] == close(v[log.filter(step=0)["state"]].mean())


def test_densities_may_exceed_one():
    rng = np.random.default_rng(0)
    action = rng.normal(0, 0.1, 20_000)

    def density(mean):
        return np.exp(-(((action - mean) / 0.1) ** 2) / 2) / (0.1 * np.sqrt(2 * np.pi))

    log = pl.DataFrame({"reward": action, "propensity": density(0), "target": density(0.05)})
    found = row(op.evaluate(op.scan_logs(log, bandit=True, density=True), TARGET))
    assert 0.04 < found["lower"] < 0.05 < found["upper"] < 0.06


@pytest.mark.parametrize(
    ("policies", "options", "words"),
    [
        (POLICY, {"estimators": ["wiss"]}, "Unknown estimator 'wiss'"),
        (POLICY, {"confidence": 95}, "such as 0.95"),
        (POLICY, {"gamma": 1.1}, "between 0 and 1"),
        (POLICY, {"clip": 0.5}, "1 or more"),
        (POLICY, {"q_hat": "q_hat"}, "both --q-hat and --v-hat"),
        ({"a": POLICY, "b": LOGGER}, {"q_hat": "q_hat", "v_hat": "v_hat"}, "cannot serve several"),
        ({"logged": POLICY}, {}, "logging policy's"),
        ([POLICY, LOGGER], {}, "its own name"),
        (TARGET, {"estimators": "wdr"}, "need features or a policy table"),
    ],
)
def test_bad_options_are_named(policies, options, words):
    with pytest.raises(op.OptionError, match=words):
        op.evaluate(LOG, policies, **options)


def test_too_many_segments_are_refused():
    log = pl.DataFrame({"reward": 1.0, "user": range(30_000)})
    with pytest.raises(op.OptionError, match="20,000 segments"):
        op.evaluate(op.scan_logs(log, bandit=True, batch_rows=12_000), by="user")


def test_weights_that_no_true_probabilities_give_decide_nothing():
    wrong = pl.when(action=0).then(pl.col("propensity") / 10).otherwise("propensity")
    result = op.evaluate(op.scan_logs(LOG, bandit=True, propensity=wrong), POLICY)
    assert row(result)["verdict"] == "insufficient"
    assert "as often as its propensities allow" in row(result)["reason"]
    assert result.comparisons["decision"].to_list() == ["undecided"]


@pytest.mark.parametrize("bandit", [True, False])
def test_a_v_hat_that_contradicts_q_hat_is_refused(bandit):
    log = log_of(np.random.default_rng(0), [2] * 5000, [[0.5, 0.5]], [[0.1, 0.9]])
    logs = op.scan_logs(log, bandit=bandit)
    assert row(op.evaluate(logs, TARGET, q_hat="action", v_hat=pl.lit(0.9)))["verdict"] == "ok"
    wrong = row(op.evaluate(logs, TARGET, q_hat="action", v_hat="action"))
    assert wrong["verdict"] == "insufficient"
    assert "v_hat is not the mean" in wrong["reason"]


@pytest.mark.parametrize("name", ["shop", "value", "decision"])
def test_a_segmented_summary_keeps_the_cautions(name):
    log = LOG.drop("propensity").with_columns((pl.col("episode") % 2).alias(name))
    result = op.evaluate(op.scan_logs(log, behavior="estimate"), table([[0.3, 0.7]] * 3), by=name)
    assert "is better in 2. They are not shown to differ" in result.summary()
    assert "caution in 2 segments. The propensities are estimated" in result.summary()
    assert all(table.columns[0] == result.by[0] for table in result.shown().values())


def test_the_action_is_no_segment():
    with pytest.raises(op.OptionError, match="before the first action"):
        op.evaluate(op.scan_logs(LOG, bandit=True), POLICY, by="action")


def test_too_many_segments_times_steps_are_refused():
    log = pl.DataFrame({"episode": [0] * 3000 + list(range(1, 1000)), "reward": 1.0})
    with pytest.raises(op.OptionError, match="1,000 segments × 3,000 steps"):
        op.evaluate(log, by="episode")


def test_unseen_actions_may_all_earn_the_worst():
    """The policy leaves a deterministic logger for a tenth of the users, who would then earn −2."""
    rng, value, misses = np.random.default_rng(3), 0.9 * 0.5 + 0.1 * -2, np.zeros(2)
    lift = 0.1 * (-2 - 0.1)
    for _ in range(40):
        departs = rng.random(3000) < 0.1
        reward = rng.random(3000) < np.where(departs, 0.1, 0.5)
        log = pl.DataFrame({"reward": reward * 1.0, "propensity": 1.0, "target": 1.0 - departs})
        result = op.evaluate(op.scan_logs(log, bandit=True), pl.col("target"), reward_range=(-2, 1))
        misses += [result.headlines["lower"][1] > value, result.comparisons["lower"][0] > lift]
    assert misses.max() <= 2


def test_a_gain_that_an_unlogged_item_cancels_is_not_called_better():
    """4% of the policy's probability goes to an item that is never logged and never sells."""
    rng, logger, rates = np.random.default_rng(4), np.array([0.9, 0.1]), np.array([0.7, 0.79])
    target = 0.96 * np.array([0.63, 0.37])
    assert target @ rates < logger @ rates
    decisions = []
    for _ in range(100):
        item = rng.choice(2, 4000, p=logger)
        columns = {"propensity": logger[item], "target": target[item]}
        log = pl.DataFrame({"reward": (rng.random(4000) < rates[item]) * 1.0, **columns})
        result = op.evaluate(op.scan_logs(log, bandit=True), pl.col("target"))
        decisions.append(result.comparisons["decision"][0])
    assert decisions.count("better") <= 2
