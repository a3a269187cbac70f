"""Fitted models and functions as policies, and the available actions."""

import numpy as np
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import offpolicy as op
from offpolicy.policies import always, chosen, from_model, probabilities, scores
from tests.features.logs import ACTIONS, customers, headline, scan

LOG, TRAIN = customers(600, lean=0.5), customers(300, seed=1)


def ois(logs, policy):
    return (
        op.evaluate(logs, policy, estimators=["ois"])
        .estimates.filter(estimator="ois")["value"]
        .item()
    )


def by_hand(log, chances, actions=ACTIONS):
    rows = zip(log.to_dicts(), chances, strict=True)
    return np.mean(
        [own[actions.index(r["action"])] / r["propensity"] * r["reward"] for r, own in rows]
    )


def test_a_classifier_gets_its_columns_in_its_own_order():
    model = LogisticRegression().fit(TRAIN["y", "x"], TRAIN["rule"])
    expected = by_hand(LOG, model.predict_proba(LOG["y", "x"]))
    for policy in (model, from_model(model, features=["x", "y"])):
        assert ois(scan(LOG, batch_rows=100), policy) == pytest.approx(expected)
    assert ois(op.scan_logs(LOG, bandit=True), model) == pytest.approx(expected)


def test_a_model_of_arrays_gets_an_array():
    model = LogisticRegression().fit(TRAIN["x", "y"].to_numpy(), TRAIN["rule"])
    expected = by_hand(LOG, model.predict_proba(LOG["x", "y"].to_numpy()))
    assert ois(scan(LOG, features=["x", "y"]), model) == pytest.approx(expected)


def test_a_pipeline_fitted_on_pandas_reads_text():
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), ("passthrough", ["x"]))
    model = make_pipeline(columns, LogisticRegression()).fit(
        TRAIN["x", "colour"].to_pandas(), TRAIN["rule"]
    )
    assert ois(scan(LOG), model) == pytest.approx(
        by_hand(LOG, model.predict_proba(LOG["x", "colour"].to_pandas()))
    )


def test_lightgbms_own_classifier():
    from lightgbm import LGBMClassifier

    model = LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(
        TRAIN["y", "x"].to_pandas(), TRAIN["rule"].to_numpy()
    )
    assert ois(scan(LOG), model) == pytest.approx(
        by_hand(LOG, model.predict_proba(LOG["y", "x"].to_pandas()))
    )


@pytest.mark.parametrize("labels", [[10, 20, 30], ["z", "m", "a"]])
def test_pandas_categories_and_a_boosters_order_are_restored(labels):
    import lightgbm

    train, log = (
        own.with_columns(tier=pl.col("rule").replace_strict(ACTIONS, labels))
        for own in (TRAIN, LOG)
    )
    rows, logged = (
        own["y", "tier"].to_pandas().astype({"tier": "category"}) for own in (train, log)
    )
    settings = {
        "objective": "multiclass",
        "num_class": 3,
        "verbose": -1,
        "min_data_per_group": 1,
        "num_threads": 1,
    }
    booster = lightgbm.train(
        settings,
        lightgbm.Dataset(rows, train["rule"].replace_strict(ACTIONS, [0, 1, 2]).to_numpy()),
        5,
    )
    found = ois(scan(log, features=["tier", "y"]), from_model(booster, actions=ACTIONS))
    assert found == pytest.approx(by_hand(log, booster.predict(logged)))


def test_a_function_gives_probabilities_or_actions():
    def constant(rows):
        return np.tile([0.7, 0.2, 0.1], (len(rows), 1))

    order = ["c", "a", "b"]
    assert ois(scan(LOG), from_model(constant, actions=order)) == pytest.approx(
        by_hand(LOG, constant(LOG), order)
    )
    assert ois(scan(LOG), lambda rows: ["b"] * len(rows)) == pytest.approx(
        ois(scan(LOG), always("b"))
    )


def test_a_model_can_be_the_logger_and_serves_the_other_commands():
    def logger(rows):
        odds = np.exp(np.outer(rows["y"], [0, 0, 0.5]))
        return pl.DataFrame(odds / odds.sum(axis=1, keepdims=True), ACTIONS, orient="row")

    logs = scan(LOG.drop("propensity"), behavior=logger)
    assert ois(logs, always("c")) == pytest.approx(ois(scan(LOG), always("c")))
    assert op.check(logs, logger).ok
    assert op.annotate(scan(LOG), logger).collect()["weight"].to_numpy() == pytest.approx(1)
    by_colour = scan(LOG, state="colour")
    expected = LOG.group_by("colour").agg(pl.mean("reward")).sort("colour")["reward"].to_list()
    assert op.values(by_colour, logger).values.sort("colour")["value"].to_list() == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (lambda rows: np.full((len(rows), 3), 1 / 3), "Name the action of each"),
        (
            from_model(lambda rows: np.full((len(rows), 2), 0.5), actions=ACTIONS),
            "2 probabilities a row",
        ),
        (from_model(lambda rows: np.ones((len(rows), 3)), actions=ACTIONS), "does not sum to 1"),
        (from_model(lambda rows: np.full((len(rows), 3), np.nan), actions=ACTIONS), "not a number"),
        (lambda rows: np.ones((2, 3)), "shape"),
        (lambda rows: [[1.0] * (1 + k % 2) for k in range(len(rows))], "unequal length"),
        (lambda rows: ["A"] * len(rows), "letter case"),
        (lambda rows: rows["absent"], "failed on the features"),
        (LogisticRegression(), "not fitted"),
        (LogisticRegression().fit(TRAIN["x", "reward"], TRAIN["rule"]), "which is the reward"),
        (LogisticRegression().fit(TRAIN.select(z="x"), TRAIN["rule"]), "no column 'z'"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(policy, words):
    with pytest.raises(op.InputError, match=words):
        op.evaluate(scan(LOG), policy)


def test_a_regressors_numbers_are_no_actions():
    log = LOG.with_columns(action=(pl.col("action") == "a").cast(pl.Int64))
    with pytest.raises(op.PolicyError, match="cannot match the log's actions"):
        op.evaluate(scan(log), LinearRegression().fit(TRAIN["x", "y"], TRAIN["reward"]))


def stocked(rows=2000):
    """Action 2 is out of stock where x > 0. The logger is uniform on the rest."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    action = rng.integers(np.where(x > 0, 2, 3))
    return pl.DataFrame(
        {
            "x": x,
            "action": action,
            "reward": action + 0.3 * rng.normal(size=rows),
            "propensity": np.where(x > 0, 1 / 2, 1 / 3),
            "listed": [[1, 0] if own > 0 else [2, 0, 1, 1] for own in x],
            "mask": [[True, True, bool(own <= 0)] for own in x],
        }
    )


@pytest.mark.parametrize(
    "available",
    [
        "listed",
        "mask",
        pl.col("listed").cast(pl.List(pl.String)).list.join("|"),
        pl.format("[{}]", pl.col("mask").cast(pl.List(pl.String)).list.join(", ")),
    ],
)
@pytest.mark.parametrize(
    ("policy", "with_all", "with_two"),
    [
        (scores({0: 1, 1: 2, 2: pl.when(pl.col("x") <= 0).then(3)}), [0, 0, 1], [0, 1, 0]),
        (scores({0: 1, 1: 2, 2: 3}, epsilon=0.6), [0.2, 0.2, 0.6], [0.3, 0.7, 0]),
        (chosen(pl.lit(0), epsilon=0.6), [0.6, 0.2, 0.2], [0.7, 0.3, 0]),
        (probabilities({0: 0.1, 1: 0.3, 2: 0.6}), [0.1, 0.3, 0.6], [0.25, 0.75, 0]),
        (lambda rows: np.tile([0.1, 0.3, 0.6], (len(rows), 1)), [0.1, 0.3, 0.6], [0.25, 0.75, 0]),
        (
            pl.DataFrame({"action": [0, 1, 2], "probability": [0.1, 0.3, 0.6]}),
            [0.1, 0.3, 0.6],
            [0.25, 0.75, 0],
        ),
    ],
)
def test_policies_choose_among_the_available(available, policy, with_all, with_two):
    log = stocked(600)
    chances = np.where(log["x"].to_numpy()[:, None] > 0, with_two, with_all)
    result = op.evaluate(scan(log, features="x", available=available), policy)
    values = dict(result.estimates.select("estimator", "value").iter_rows())
    assert values["ois"] == pytest.approx(by_hand(log, chances, [0, 1, 2]))
    assert values["model"] == pytest.approx((chances @ [0, 1, 2]).mean(), abs=0.07)
    assert result.diagnostics["unseen"][1] == 0


def test_a_policy_with_no_available_action_is_unsupported_there():
    log = stocked()
    result = op.evaluate(scan(log, features="x", available="mask"), always(2))
    assert result.diagnostics["unseen"][1] == pytest.approx((log["x"] > 0).mean())
    assert headline(result)["verdict"] == "insufficient"


@pytest.mark.parametrize("listed", [[0, 1], [], None])
def test_the_logged_action_must_be_available(listed):
    log = stocked().with_columns(listed=pl.lit(listed, pl.List(pl.Int64)))
    with pytest.raises(op.LogError, match=r"lacks the logged action|is null"):
        op.evaluate(scan(log, features="x", available="listed"), always(0))


def test_learning_keeps_to_the_available_actions():
    log = stocked()
    policy = op.learn(scan(log, features="x", available="listed")).policy
    assert policy.predict(log).to_list() == np.where(log["x"] > 0, 1, 2).tolist()
    with pytest.raises(op.OptionError, match="among available actions"):
        op.evaluate(scan(stocked(500), features="x"), policy)
    with pytest.raises(op.OptionError, match="cannot follow --available"):
        op.learn(op.scan_logs(log, bandit=True, state=pl.col("x") > 0, available="listed"))


def test_a_fitted_logger_keeps_to_the_available_actions():
    logs = scan(
        stocked().drop("propensity"), features=pl.lit(0), available="mask", behavior="estimate"
    )
    own = headline(op.evaluate(logs, scores({0: 1, 1: 2, 2: 3})))
    assert own["lower"] < 1 + (stocked()["x"] <= 0).mean() < own["upper"] < own["lower"] + 0.2
