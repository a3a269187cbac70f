"""The cross-fitted reward model, through `evaluate`."""

import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.features import sample
from tests.features.logs import ACTIONS, BEST, FEATURES, RULE, customers, figures, headline, scan

LOG = customers(3000, lean=0.5)
COARSE = LOG.with_columns(pl.col("x", "y").round(0), pl.col("reward").round(0))


def error_over_wis(result):
    errors = dict(result.estimates.select("estimator", "std_error").iter_rows())
    return errors["wdr"] / errors["wis"]


def test_the_headline_is_doubly_robust_and_near_the_best_possible():
    result = op.evaluate(scan(LOG), RULE)
    own = headline(result)
    assert (own["estimator"], result.lifts["estimator"].item()) == ("wdr", "wdr")
    assert own["lower"] < BEST < own["upper"]
    # With the true model: Var(3y + 2 red + best) + E[1/μ], over n.
    weights = (LOG["action"] == LOG["rule"]).to_numpy() / LOG["propensity"].to_numpy()
    assert own["std_error"] == pytest.approx(np.sqrt((10.3 + np.mean(weights**2)) / 3000), rel=0.07)
    assert result.models["explained"].item() == pytest.approx(1 - 1 / LOG["reward"].var(), abs=0.02)


def test_a_useless_model_costs_nothing():
    noise = LOG.with_columns(pl.col("reward").shuffle(1))
    assert error_over_wis(op.evaluate(scan(noise), RULE)) == pytest.approx(1, abs=0.005)


def test_a_column_policy_gets_a_model_that_is_blind_to_the_action():
    assert error_over_wis(op.evaluate(scan(LOG), (pl.col("action") == pl.col("rule")) * 1.0)) < 0.75


def test_features_that_all_repeat_still_predict():
    labels = pl.format("{} {}", "y", "colour")
    assert error_over_wis(op.evaluate(scan(COARSE, features=labels), RULE)) < 0.8


@pytest.mark.parametrize("log", [LOG, COARSE], ids=["distinct", "repeated"])
@pytest.mark.parametrize("most", [300_000, 60])
def test_order_and_batches_change_nothing(log, most, monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", most)
    expected = figures(op.evaluate(scan(log), RULE))
    other = scan(log.sample(fraction=1, shuffle=True, seed=1), batch_rows=700)
    assert figures(op.evaluate(other, RULE)) == pytest.approx(expected, rel=1e-8)


def test_one_step_episodes_equal_a_bandit():
    numbered = scan(LOG.with_row_index("episode"), bandit=False)
    assert figures(op.evaluate(numbered, RULE)) == pytest.approx(
        figures(op.evaluate(scan(LOG), RULE))
    )


def test_workers_give_the_same(client, tmp_path):
    LOG.write_parquet(tmp_path / "log.parquet")
    logs = scan(tmp_path / "log.parquet", batch_rows=1000)
    policies = {"rule": RULE, "f": lambda rows: np.where(rows["x"].to_numpy() > 0, "a", "b")}
    found = op.evaluate(logs, policies, executor=client.get_executor(pure=False))
    assert figures(found) == pytest.approx(figures(op.evaluate(logs, policies)), rel=1e-8)


@pytest.mark.parametrize("features", [["x"], [pl.col("user_id").cast(pl.Float64).alias("number")]])
def test_a_model_cannot_learn_a_clusters_own_noise(features):
    """Each customer has one x and one level, which only their own rows could reveal."""
    rng = np.random.default_rng(2)
    log = LOG.with_columns(
        user_id=np.arange(3000) // 50,
        x=np.repeat(rng.normal(size=60), 50),
        reward=np.repeat(rng.normal(size=60), 50),
    )
    assert op.evaluate(scan(log, features=features), RULE).models["explained"].item() < 0.25
    assert (
        op.evaluate(scan(log, features=features), RULE, cluster=False).models["explained"].item()
        > 0.9
    )


def test_a_rows_own_reward_never_reaches_its_prediction():
    """Twins share their features, and the reward is noise."""
    twins = pl.concat([LOG.head(1500)] * 2).with_columns(LOG["reward"].shuffle(3))
    assert error_over_wis(op.evaluate(scan(twins), RULE)) > 0.99


@pytest.mark.parametrize(
    "y",
    [
        pl.col("y").cast(pl.Float32),
        pl.col("y").cast(pl.Decimal(9, 4)),
        pl.when(pl.col("x") < 1.7).then("y"),
        pl.when(pl.col("x") < 1.7).then(pl.col("y").cast(pl.String)).otherwise(pl.lit("NA")),
        pl.when(pl.col("x") < 1.7).then("y").otherwise(float("inf")),
        pl.format("band {}", (pl.col("y") * 3).round()),
        (pl.col("y") * 3).round().cast(pl.String).cast(pl.Categorical),
        pl.lit(date(2024, 1, 1)) + pl.duration(days=(pl.col("y") * 100).cast(pl.Int64)),
        pl.when(pl.col("x") < 1.7).then(pl.concat_list("x", "y")),
        pl.concat_arr("x", "y"),
        pl.format("[{}, {}]", "x", "y"),
        (
            pl.datetime(2024, 1, 1) + pl.duration(hours=(pl.col("y") * 999).cast(pl.Int64))
        ).dt.to_string("%FT%T"),
    ],
    ids=[
        "narrow",
        "decimal",
        "nulls",
        "NA",
        "infinite",
        "text",
        "category",
        "date",
        "list",
        "array",
        "list as text",
        "time as text",
    ],
)
def test_every_kind_of_feature_predicts(y):
    log = LOG.head(1200).with_columns(
        y.alias("y"), nothing=None, same=1, id=pl.format("c{}", pl.int_range(pl.len()))
    )
    result = op.evaluate(scan(log, features=[*FEATURES, "nothing", "same", "id"]), RULE)
    assert result.models["explained"].item() > 0.7


@pytest.mark.parametrize("rows", [1, 2, 5, 50])
def test_a_tiny_log_is_insufficient(rows):
    assert headline(op.evaluate(scan(LOG.head(rows)), RULE))["verdict"] == "insufficient"


def test_a_huge_offset_changes_only_the_value():
    plain, moved = (
        headline(op.evaluate(scan(LOG.with_columns(pl.col("reward") + k)), RULE)) for k in (0, 1e9)
    )
    assert moved["value"] - 1e9 == pytest.approx(plain["value"], abs=0.01)
    assert moved["std_error"] == pytest.approx(plain["std_error"], rel=0.01)


@pytest.mark.parametrize("copy", [pl.col("reward") * 2 + 1, pl.col("action") + "!"])
def test_a_copy_of_an_outcome_is_refused_under_any_name(copy):
    with pytest.raises(op.LogError, match=r"'leak' tells the (reward|action)"):
        op.evaluate(scan(LOG.with_columns(leak=copy), features=["x", "leak"]), RULE)


@pytest.mark.parametrize(
    "later",
    [
        (pl.col("action") == "a") & (pl.col("reward") > 3),
        pl.col("x").shuffle(1) + 0.7 * (pl.col("action") == "b"),
        pl.when(pl.col("action") != "c").then(pl.col("y").round().cast(pl.String) + " times"),
    ],
    ids=["opened", "shifted", "missing"],
)
def test_a_feature_from_after_the_action_is_named(later):
    logs = scan(LOG.with_columns(later=later), features=["y", "later", "x"])
    assert "'later' goes with the action" in headline(op.evaluate(logs, RULE))["reason"]
    assert op.check(logs).problems["column"].to_list() == ["later"]
    with pytest.raises(op.LogError, match="'later' goes with the action"):
        op.learn(logs)


def test_arms_by_customer_do_not_make_their_features_suspect():
    log = pl.concat([LOG.head(150).with_row_index("user_id")] * 20)
    assert "goes with" not in (headline(op.evaluate(scan(log), RULE))["reason"] or "")


def test_the_users_regressor_replaces_the_model():
    from sklearn.dummy import DummyRegressor
    from sklearn.linear_model import LinearRegression, LogisticRegression

    unfitted = LinearRegression()
    linear, dummy = (
        op.evaluate(scan(LOG), RULE, reward_model=m) for m in (unfitted, DummyRegressor())
    )
    # Without the actions' own slopes, x is left unexplained: 1 + E[x²] · 2/3.
    assert linear.models["explained"].item() == pytest.approx(
        1 - 1.65 / LOG["reward"].var(), abs=0.02
    )
    assert error_over_wis(dummy) == pytest.approx(1, abs=0.005)
    assert not hasattr(unfitted, "coef_")
    with pytest.raises(op.OptionError, match="regressor such as"):
        op.evaluate(scan(LOG), RULE, reward_model=LogisticRegression())
    with pytest.raises(op.OptionError, match="Name them with features"):
        op.evaluate(op.scan_logs(LOG, bandit=True), RULE, reward_model=unfitted)


def test_all_forms_of_one_policy_agree():
    chances = {
        a: (pl.col("colour") == "red") * 0.3 * (k - 1) + 1 / 3 for k, a in enumerate(ACTIONS)
    }
    table = pl.DataFrame({"colour": ["red", "blue"]}).with_columns(**chances)
    forms = {"table": table, "columns": op.policies.probabilities(chances)}
    forms["function"] = lambda rows: rows.select(**chances)
    values = op.evaluate(scan(LOG, state="colour"), forms).headlines["value"][1:]
    assert values.to_list() == pytest.approx([values[0]] * 3, rel=1e-9)


def test_too_wide_a_row_is_refused():
    log = LOG.head(3).with_columns(x=np.zeros((3, 5000)))
    with pytest.raises(op.LogError, match="4,096 is the limit"):
        op.evaluate(scan(log), RULE)


def test_a_log_without_features_loads_no_learner():
    code = (
        "import sys, offpolicy as op; op.evaluate('data/commute.parquet', 'data/policy.csv'); "
        "print({'lightgbm', 'sklearn', 'numba', 'scipy.optimize'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_page_shows_the_models_and_the_overlap():
    result = op.evaluate(scan(LOG), RULE)
    shares = LOG["propensity"].is_between(0.05, 0.2, closed="left").mean()
    assert result.overlap.filter(propensity_to=0.2)["rows"].item() == pytest.approx(shares)
    page = op.render_report(result)
    assert f"{result.models['explained'].item():.1%}" in page
    assert "Overlap, by the logger" in page
