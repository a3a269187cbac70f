import numpy as np
import polars as pl
import pytest

import offpolicy as op
from benchmarks.long.problems import machine
from tests import oracle
from tests.samples import TARGET, close, example, log_of, row, table

EVEN = [[0.5, 0.5]]


def test_a_lift_is_paired():
    log = log_of(np.random.default_rng(0), [1] * 50_000, EVEN, [[0.45, 0.55]])
    result = op.evaluate(op.scan_logs(log, bandit=True), TARGET)
    episodes = oracle.episodes_of(log)
    new, new_influence = oracle.wis(episodes, 1.0)
    old, old_influence = oracle.wis(oracle.episodes_of(log.with_columns(target=0.5)), 1.0)
    lift = result.comparisons.row(0, named=True)
    assert (lift["difference"], lift["relative"]) == close((new - old, (new - old) / old))
    normal_width = 2 * 1.96 * oracle.norm(np.subtract(new_influence, old_influence))
    assert lift["upper"] - lift["lower"] == pytest.approx(normal_width, rel=0.05)
    assert lift["decision"] == "better"


@pytest.mark.parametrize("knows_logger", [False, True])
def test_a_target_equal_to_the_logger_has_a_lift_of_exactly_zero(knows_logger):
    log, _, logger = example()
    result = op.evaluate(op.scan_logs(log, behavior=logger if knows_logger else None), logger)
    lift = result.comparisons.row(0, named=True)
    assert lift["estimator"] == "wdr"
    assert (lift["difference"], lift["lower"], lift["upper"]) == (0, 0, 0)
    assert lift["decision"] == "undecided"


def test_a_gain_on_negative_returns_is_a_positive_relative_lift():
    log = log_of(np.random.default_rng(0), [2] * 5000, EVEN, [[0.2, 0.8]])
    logs = op.scan_logs(log, reward=pl.col("reward") - 10)
    lift = op.evaluate(logs, TARGET).comparisons.row(0, named=True)
    assert 0 < lift["relative_lower"] < 0.6 / 19 < lift["relative_upper"] < 0.05


def test_every_pair_is_compared_and_more_pairs_widen_the_intervals():
    log = log_of(np.random.default_rng(0), [2] * 20_000, EVEN, EVEN)
    policies = {f"p{n}": table([[1 - n / 10, n / 10]]) for n in (3, 4, 6, 7)}
    alone = op.evaluate(log, {"p3": policies["p3"]}).comparisons.row(0, named=True)
    together = op.evaluate(log, policies).comparisons
    assert together["decision"].to_list() == ["worse"] * 2 + ["better"] * 8
    assert together["estimator"].to_list() == ["wdr"] * 10
    first = together.row(0, named=True)
    widening = (first["upper"] - first["lower"]) / (alone["upper"] - alone["lower"])
    # The four comparisons with the logger are a family of their own.
    assert widening == pytest.approx(2.498 / 1.960, rel=0.02)


def test_an_insufficient_side_decides_nothing():
    log, policy, _ = example(episodes=12)
    lift = op.evaluate(log, policy).comparisons.row(0, named=True)
    assert (lift["lower"], lift["upper"], lift["decision"]) == (None, None, "undecided")


def test_each_segment_equals_its_own_log():
    log, _, _ = example(episodes=900)
    names = pl.Series(["eu", None, "us"])
    log = log.with_columns(region=names.gather(log["episode"] % 3), policy=pl.col("episode") < 450)
    result = op.evaluate(op.scan_logs(log, batch_rows=500), TARGET, by=["region", "policy"])
    assert result.by == ("region", "by_policy")
    assert result.headlines.height == 12
    for (region, early), rows in log.group_by("region", "policy"):
        found = result.estimates.filter(pl.col("region").eq_missing(region), by_policy=early)
        expected = op.evaluate(rows, TARGET).estimates
        for column in ("value", "std_error", "lower", "upper"):
            assert found[column].to_list() == close(expected[column].to_list())


def test_a_segment_that_changes_within_an_episode_is_an_error():
    log, policy, _ = example()
    with pytest.raises(op.LogError, match=r"'state' changes within an episode.*first action"):
        op.evaluate(log, policy, by="state")


def test_tables_over_different_columns_are_evaluated_together():
    log, policy, _ = example()
    log = log.with_columns(phase=pl.col("step") % 2)
    policies = {
        "by state": policy,
        "by phase": table([[0.4, 0.6], [0.7, 0.3]]).rename({"state": "phase"}),
        "always": table(EVEN).drop("state"),
    }
    result = op.evaluate(op.scan_logs(log, state=["state", "phase"]), policies)
    for name, source in policies.items():
        joined = log.join(source, on=source.columns[:-1]).with_columns(target="probability")
        expected = oracle.estimate(oracle.episodes_of(joined), 1.0, "wpdis")
        assert row(result, "wpdis", name)["value"] == close(expected)


def test_a_sparse_table_over_many_actions():
    rng = np.random.default_rng(0)
    state, action = rng.integers(1000, size=5000), rng.integers(2, size=5000)
    log = pl.DataFrame({"state": state, "action": state + action, "reward": action * state})
    policy = pl.DataFrame({"state": range(1000), "action": range(1, 1001)})
    result = op.evaluate(op.scan_logs(log, bandit=True, propensity=pl.lit(0.5)), policy)
    assert row(result)["value"] == close(state[action == 1].mean())


def test_a_learned_policy_follows_the_logger_in_new_states():
    log, _, _ = example(episodes=4000)
    learned = op.learn(
        example(seed=1)[0].filter(pl.col("state") < 2).drop("step"), method="model"
    ).policy
    chosen = learned.filter(pl.col("probability") > 0).select("state", "action", chosen=1.0)
    scored = log.join(chosen, on=["state", "action"], how="left").with_columns(
        target=pl.when(state=2).then("propensity").otherwise(pl.col("chosen").fill_null(0))
    )
    result = op.evaluate(log, learned)
    expected = oracle.estimate(oracle.episodes_of(scored), 1.0, "wpdis")
    assert row(result, "wpdis")["value"] == close(expected)
    # Episodes have 3 steps on average, in uniform states; the reward is the state plus the action.
    taken = [*chosen.sort("state")["action"], log.filter(state=2)["action"].mean()]
    assert row(result)["lower"] < 3 * (1 + np.mean(taken)) < row(result)["upper"]
    assert f"follows the logger in {log.filter(state=2).height:,} steps" in result.summary()


@pytest.mark.parametrize("changed", [0, 1, 2])
def test_segments_that_a_policy_leaves_alone_differ_from_those_where_it_gains(changed):
    rng = np.random.default_rng(0)
    site, action = rng.integers(3, size=3000), rng.integers(2, size=3000)
    log = pl.DataFrame({"site": site, "action": action, "reward": rng.normal(action)})
    new = op.policies.chosen((pl.col("site") < changed).cast(pl.Int64))
    result = op.evaluate(
        op.scan_logs(log, bandit=True, propensity=0.5),
        {"old": op.policies.always(0), "new": new},
        baseline="old",
        by="site",
    )
    test = result.heterogeneity.row(0, named=True)
    assert (test["segments"], test["differs"]) == (3, changed > 0)
    assert ("Better for site=0" in result.answers()[0]) == (changed > 0)


def test_a_segment_too_small_to_show_a_rare_change_does_not_differ():
    """One row in 100 gains 1 on both sites, and the small site happens to have no such row."""
    rng, place = np.random.default_rng(0), np.arange(20_080)
    action, new = rng.integers(2, size=len(place)), place % 100 == 99
    log = pl.DataFrame({"small": place < 80, "action": action, "new": new * 1})
    log = log.with_columns(reward=pl.Series(np.where(new, action, rng.random(len(place)))))
    result = op.evaluate(
        op.scan_logs(log, bandit=True, propensity=0.5),
        {"old": op.policies.always(0), "new": op.policies.chosen("new")},
        baseline="old",
        by="small",
    )
    assert result.lifts.filter(policy="new")["decision"].to_list() == ["better", "undecided"]
    assert not result.heterogeneity["differs"][0]


def test_a_lift_without_noise_gives_no_plan():
    """Both medians are plainly 3 on this log, which does not show how soon one of 4 would be."""
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"action": rng.integers(2, size=2000), "reward": rng.poisson(3.2, 2000)})
    result = op.evaluate(
        op.scan_logs(log, bandit=True, propensity=0.5),
        op.policies.always(1),
        metrics=op.Metric("reward", quantile=0.5),
    )
    assert result.lifts.select("lower", "upper").row(0) == (0, 0)
    assert result.plan(lift=1)["episodes"].item() is None
    with pytest.raises(op.OptionError, match="power"):
        result.plan(lift=1, power="80%")


def test_a_sequential_plan_for_the_average_reward_counts_steps():
    world = machine()
    log, policy = world.log(2, 0, steps=3000), world.table(world.target)
    result = op.evaluate(
        log, {"new": policy}, objective="average", assume="markov", sequential=600_000
    )
    streams = result.plan(lift=0.02, power=0.5)["episodes"].item()
    # At a power of ½ the lift is z standard errors, with the z of docs/assumptions.md.
    u = 8.2 * streams * 3000 / 600_000
    z = np.sqrt((1 + 1 / u) * np.log((1 + u) / 0.05**2))
    error = result.precision["new"].std_error * np.sqrt(2 / streams)
    assert z * error == pytest.approx(0.02, rel=0.02)


def test_the_metric_that_leaves_its_range_is_named():
    log = op.scan_logs(pl.DataFrame({"click": [0, 1], "cost": [0, 5]}), bandit=True)
    metrics = [op.Metric(name, reward_range=(0, 1)) for name in ("click", "cost")]
    with pytest.raises(op.OptionError, match="returns in 'cost' from 0 to 5"):
        op.evaluate(log, metrics=metrics)
