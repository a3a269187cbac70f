"""`learn` on features: its policy, its record, its file, and the commands around it."""

import json

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.commands.held_out import split_by_user
from tests.features.logs import (
    ACTIONS,
    BEST,
    FEATURES,
    RULE,
    customers,
    figures,
    headline,
    means,
    scan,
)

LOG, FRESH = customers(4000, lean=0.5), customers(1500, seed=1)
FLAGS = ["--bandit", *(word for name in FEATURES for word in ("--feature", name))]


@pytest.fixture(scope="module")
def policy():
    return op.learn(scan(LOG)).policy


def regret(policy):
    chosen = policy.predict(FRESH).replace_strict(ACTIONS, [0, 1, 2]).to_numpy()
    return (means(FRESH).max(axis=1) - means(FRESH)[np.arange(len(FRESH)), chosen]).mean()


def test_it_comes_near_the_best_policy(policy):
    assert regret(policy) < 0.05
    own = headline(op.evaluate(scan(FRESH), policy))
    assert own["lower"] < BEST < own["upper"]
    assert np.abs(policy.scores(FRESH)[ACTIONS].to_numpy() - means(FRESH)).mean() < 0.25


def test_order_and_batches_do_not_change_it(policy):
    other = op.learn(scan(LOG.reverse(), batch_rows=900)).policy
    assert other.scores(FRESH).to_numpy() == pytest.approx(policy.scores(FRESH).to_numpy())


def test_it_learns_from_few_distinct_features_and_without_propensities():
    assert regret(op.learn(scan(LOG, features=pl.col("x").round(0))).policy) < 0.1
    assert regret(op.learn(scan(LOG.drop("propensity"))).policy) < 0.05


@pytest.mark.parametrize(
    "log",
    [LOG, LOG.reverse().head(1000), pl.concat([FRESH, LOG.tail(500)])],
    ids=["same", "a reordered part", "among others"],
)
def test_its_training_rows_get_no_interval(policy, log):
    assert "learned from these episodes" in headline(op.evaluate(scan(log), policy))["reason"]


def test_its_training_log_is_known_under_another_reward_and_another_wrapper():
    coarse = LOG.with_columns(pl.col("x", "y").round(0))
    policy = op.policies.from_model(op.learn(scan(coarse)).policy)
    result = op.evaluate(scan(coarse, reward=pl.col("reward") - 0.01), policy)
    assert "learned from these episodes" in headline(result)["reason"]


def test_the_rarest_of_many_actions_can_be_the_best():
    action = np.append(np.repeat(np.arange(299), 21), [299] * 20)
    log = pl.DataFrame({"action": action, "reward": 5.0 * (action == 299)}).with_columns(
        x=pl.int_range(pl.len()).shuffle(0)
    )
    assert (
        op.learn(scan(log, features="x", propensity=1 / 300)).policy.predict(log).mode().item()
        == 299
    )


def test_codes_that_lost_their_zeros_are_refused():
    coded = LOG.with_columns(
        code=pl.when(pl.col("x") > 0).then(pl.lit("01")).otherwise(pl.lit("02"))
    )
    policy = op.learn(scan(coded, features="code")).policy
    with pytest.raises(op.PolicyError, match="labels such as '0"):
        policy.predict(coded.cast({"code": pl.Int64}))


def test_the_same_customers_on_another_day_are_new_rows(policy):
    again = LOG.with_columns(
        LOG.select("action", "reward").sample(fraction=1, shuffle=True, seed=1)
    )
    assert (
        headline(
            op.evaluate(scan(again.with_columns(-pl.col("reward"), propensity=1 / 3)), policy)
        )["lower"]
        is not None
    )


def test_it_stays_with_a_good_logger_on_thin_data():
    rng = np.random.default_rng(3)
    log = customers(400).with_columns(
        action=pl.when(pl.Series(rng.random(400) < 0.85)).then("rule").otherwise("action")
    )
    chances = np.where(log["action"] == log["rule"], 0.9, 0.05)
    earned = means(log)[np.arange(400), log["action"].replace_strict(ACTIONS, [0, 1, 2])]
    learned = op.learn(
        scan(log.with_columns(propensity=chances, reward=earned + rng.normal(0, 3, 400)))
    )
    assert "acts as the logger does" in learned.summary()
    assert learned.policy.predict(FRESH).null_count() == len(FRESH)
    assert op.evaluate(scan(FRESH), learned.policy).lifts["difference"].item() == 0


def test_safe_returns_a_policy_only_if_it_passes(tmp_path):
    passed = op.learn(scan(LOG), method="safe", out=tmp_path / "good")
    assert passed.comparisons["decision"].item() == "better"
    assert regret(op.policies.load(tmp_path / "good")) < 0.08
    failed = op.learn(
        scan(LOG.with_columns(pl.col("reward").shuffle(1))), method="safe", out=tmp_path / "bad"
    )
    assert failed.policy is None
    assert not (tmp_path / "bad").exists()


def test_its_file_is_json_and_gives_the_same(policy, tmp_path):
    policy.save(path := tmp_path / "learned.json")
    assert json.loads(path.read_text())["format"] == 1
    assert op.policies.load(path).scores(FRESH).equals(policy.scores(FRESH))
    assert figures(op.evaluate(scan(FRESH), path)) == pytest.approx(
        figures(op.evaluate(scan(FRESH), policy))
    )
    assert "learned from these" in headline(op.evaluate(scan(LOG), path))["reason"]
    FRESH.write_csv(tmp_path / "rows.csv")
    assert policy.predict(tmp_path / "rows.csv").equals(policy.predict(FRESH))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:-500], "damaged"),
        (lambda text: text.replace('"red"', '"rot"'), "damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "later version"),
    ],
)
def test_a_damaged_file_is_refused(policy, tmp_path, damage, words):
    policy.save(path := tmp_path / "learned.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(op.FileError, match=words):
        op.evaluate(scan(FRESH), path)


def test_serving_takes_gaps_and_new_labels_but_no_other_kind_of_column(policy):
    rows = pl.DataFrame({"colour": ["green", None], "y": [None, 1], "x": [2.0, -2.0]})
    assert policy.predict(rows).to_list() == ["a", "b"]
    assert policy.predict(rows.clear()).is_empty()
    with pytest.raises(op.PolicyError, match="needs the columns 'x', 'y'"):
        policy.predict(rows.select("colour"))
    with pytest.raises(op.PolicyError, match="text such as"):
        policy.predict(rows.with_columns(x=pl.lit("high")))


def test_an_expression_is_applied_but_not_saved(tmp_path):
    policy = op.learn(scan(LOG, features=[-pl.col("x"), "y"])).policy
    assert regret(policy) < 0.06
    with pytest.raises(op.OptionError, match="reads an expression"):
        policy.save(tmp_path / "learned.json")


def test_split_gives_rows():
    train, test = (side.collect() for side in op.split(scan(LOG, batch_rows=900), holdout=0.25))
    assert pl.concat([train, test]).sort("x").equals(LOG.sort("x"))
    assert test.height == pytest.approx(1000, abs=90)


def test_three_commands_lead_from_a_csv_to_a_report(cli, tmp_path):
    LOG.write_csv(log := tmp_path / "log.csv")
    train, test, out, page = (
        tmp_path / name for name in ("train.csv", "test.csv", "new.json", "r.html")
    )
    assert cli("split", log, "--bandit", "--train", train, "--test", test).code == 0
    assert cli("learn", train, *FLAGS, "--out", out).code == 0
    done = cli(
        "evaluate",
        test,
        *FLAGS,
        "--policy",
        out,
        "--always",
        "none=c",
        "--baseline",
        "none",
        "--report",
        page,
    )
    assert "'new' is better than 'none'" in done.out
    assert "is better than &#39;none&#39;" in page.read_text()


def test_hillstrom_from_the_csv(public_data):
    features = ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]
    path = public_data / "hillstrom" / "hillstrom.csv.gz"
    logs = op.scan_logs(
        path, bandit=True, action="segment", reward="spend", propensity=1 / 3, features=features
    )
    train, test = op.split(logs, holdout=0.5)
    none = op.policies.always("No E-Mail")
    result = op.evaluate(test, {"none": none, "new": op.learn(train).policy}, baseline="none")
    assert result.lifts["decision"][0] == "better"
    known = op.evaluate(
        logs, {"none": none, "men": op.policies.always("Mens E-Mail")}, baseline="none"
    ).lifts
    assert (known["difference"][0], known["std_error"][0]) == pytest.approx(
        (0.769827, 0.1452), abs=0.02
    )


def test_tabular_methods_are_refused():
    with pytest.raises(op.OptionError, match="learns a table of states"):
        op.learn(scan(LOG), method="sarsa")


def test_everything_at_once(policy):
    from sklearn.linear_model import LogisticRegression

    theirs = LogisticRegression().fit(LOG["x", "y"], LOG["rule"])
    log = FRESH.with_columns(left=(pl.col("action") == "a") & (pl.col("y") > 0))
    result = op.evaluate(
        scan(log, propensity=1 / 3),
        {"nothing": op.policies.always("c"), "rule": RULE, "theirs": theirs, "learned": policy},
        baseline="nothing",
        metrics={"spend": "reward", "unsubscribes": op.Metric("left", lower_is_better=True)},
    )
    assert result.decisions["decision"].to_list()[:3] == ["worse"] * 3
    assert "it gains in 'spend', but it harms 'unsubscribes'" in result.summary()


def test_the_summary_calls_the_outcome_by_its_name():
    log = FRESH.with_columns(clicked=pl.col("reward") > pl.col("reward").median())
    learned = op.learn(scan(log, reward="clicked"))
    assert "would have had 'clicked' in about" in learned.summary()
    assert learned.comparisons["metric"].to_list() == ["clicked"]


def test_a_user_column_that_nobody_named_may_have_gaps(cli, tmp_path):
    row = pl.int_range(pl.len())
    log = FRESH.with_columns(user_id=pl.when(row < 600).then(row // 3))
    train, test = (side.collect()["user_id"] for side in split_by_user(scan(log), 0.5, 0, None))
    assert set(train) & set(test) == {None}
    assert 400 < test.null_count() < 500
    assert op.learn(scan(log), method="safe").episodes == len(train)
    log.with_columns(user_id=1).write_parquet(path := tmp_path / "log.parquet")
    found = cli("learn", path, *FLAGS, "--method", "safe", "--no-cluster", "--format", "json").json
    assert found["episodes"] == op.split(scan(log), 0.5)[0].collect().height
