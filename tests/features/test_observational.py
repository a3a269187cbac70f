"""Propensities that are fitted to features, and the sensitivity to what was not recorded."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import brentq, linprog

import offpolicy as op
from offpolicy.policies import always
from tests.features.logs import RULE, customers, figures, headline, scan

LOG = customers(4000, lean=0.7).drop("propensity")


def observed(log=LOG, **options):
    return scan(log, behavior="estimate", **options)


def test_recorded_confounding_is_removed():
    assert LOG.filter(action="c")["reward"].mean() > 2.3
    result = op.evaluate(observed(), always("c"))
    own = headline(result)
    assert own["lower"] < 1.3 < own["upper"] < own["lower"] + 0.7
    assert own["verdict"] == "caution"
    assert result.models.filter(model="logger")["explained"].item() > 0.02
    assert "Something unrecorded could overturn this" in result.summary()


def test_a_log_that_is_sorted_by_action_gives_the_same():
    expected = figures(op.evaluate(observed(), RULE))
    found = figures(op.evaluate(observed(LOG.sort("action"), batch_rows=900), RULE))
    assert found == pytest.approx(expected, rel=1e-6)


def test_the_state_counts_among_the_features():
    own = headline(op.evaluate(observed(features="x", state=pl.col("y").round(1)), always("c")))
    assert own["lower"] < 1.3 < own["upper"]


@pytest.mark.parametrize(("as_text", "cluster"), [(False, False), (True, "store"), (True, False)])
def test_confounding_by_a_code_is_removed_or_named(as_text, cluster):
    """Good stores treat more often, and the treatment does nothing."""
    rng = np.random.default_rng(0)
    store = rng.integers(200, size=8000)
    quality = rng.normal(size=200)[store]
    action = (rng.random(8000) < 1 / (1 + np.exp(-0.8 * quality))).astype(int)
    log = pl.DataFrame(
        {"store": store, "action": action, "reward": quality + rng.normal(size=8000)}
    )
    log = log.with_columns(pl.col("store").cast(pl.String).str.zfill(4)) if as_text else log
    result = op.evaluate(
        observed(log, features=["store", pl.int_range(pl.len()).shuffle(0).alias("age")]),
        always(1),
        cluster=cluster,
    )
    if as_text and not cluster:
        assert result.lifts["lower"].item() < 0 < result.lifts["upper"].item()
    else:
        assert "Rows with one value of 'store'" in headline(result)["reason"]


def test_a_decision_is_as_frail_as_its_frailest_metric():
    log = customers(3000).with_columns(calm=pl.col("x").shuffle(1))
    metrics = {"reward": "reward", "calm": op.Metric("calm", margin=0.1)}
    result = op.evaluate(op.scan_logs(log, bandit=True, estimated=True), RULE, metrics=metrics)
    leading, guardrail = result.sensitivity["odds_ratio"]
    assert 1 < guardrail < leading
    assert f"by {guardrail:.3g} or more" in result.summary()


def test_poor_overlap_is_insufficient():
    log = LOG.filter((pl.col("action") != "c") | (pl.col("x") < 0.8))
    own = headline(op.evaluate(observed(log), always("c")))
    assert own["verdict"] == "insufficient"
    assert "overlap is poor" in own["reason"]


@pytest.mark.parametrize(
    ("policy", "options"), [(RULE, {"estimators": ["wis"]}), (pl.lit(1 / 3), {})]
)
def test_what_cannot_allow_for_the_fit_is_withheld(policy, options):
    assert (
        "only the doubly robust" in headline(op.evaluate(observed(), policy, **options))["reason"]
    )


def test_the_odds_ratio_is_a_close_lower_bound_on_the_linear_programs():
    """Each treated row's 1/μ − 1 may move by Λ either way, so long as their sum stays."""
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"action": rng.integers(2, size=600)}).with_columns(
        reward=pl.col("action") + rng.normal(size=600)
    )
    result = op.evaluate(op.scan_logs(log, bandit=True, propensity=0.5, estimated=True), always(1))
    treated = log.filter(action=1)["reward"].to_numpy()

    def room_left(odds):
        worst = linprog(
            treated, A_eq=[np.ones(len(treated))], b_eq=[len(treated)], bounds=(1 / odds, odds)
        )
        return result.lifts["lower"].item() + (worst.fun - treated.sum()) / 600

    sharp, found = brentq(room_left, 1.001, 20), result.sensitivity["odds_ratio"].item()
    assert 1 + 0.7 * (sharp - 1) < found <= sharp


def test_an_undecided_lift_needs_no_confounding_and_logged_propensities_have_no_table():
    log = customers(500).with_columns(pl.col("reward").shuffle(1))
    results = [
        op.evaluate(op.scan_logs(log, bandit=True, estimated=k), RULE) for k in (True, False)
    ]
    assert results[0].sensitivity["odds_ratio"].to_list() == [1]
    assert results[1].sensitivity is None


def test_nhefs_agrees_with_the_published_effect(public_data):
    """Hernán and Robins (2020) find 3.44 kg, with a standard error of 0.53."""
    path = public_data / "nhefs" / "nhefs.csv"
    features = [
        name
        for name in pl.read_csv(path, n_rows=0).columns
        if name not in ("seqn", "qsmk", "wt82_71")
    ]
    logs = op.scan_logs(
        path, bandit=True, action="qsmk", reward="wt82_71", features=features, behavior="estimate"
    )
    result = op.evaluate(logs, {"quit": always(1), "smoke": always(0)}, baseline="smoke")
    lift = result.lifts.row(0, named=True)
    assert (lift["difference"], lift["std_error"]) == pytest.approx((3.44, 0.53), abs=0.2)
    assert lift["decision"] == "better"


def treated_by_income(spelling):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    action = (rng.random(2000) < 1 / (1 + np.exp(-x))).astype(int)
    income = [spelling(row, value) for row, value in enumerate(1000 * (x + 5))]
    log = pl.DataFrame({"income": income, "action": action, "reward": x + rng.normal(size=2000)})
    return observed(log, features="income")


@pytest.mark.parametrize(
    ("spelling", "quoted"),
    [
        (lambda row, x: f"{x:.2f}" if row else "#DIV/0!", "#div/0!"),
        (lambda row, x: f"{x:.0f}" if row % 20 else "unknown", "unknown"),
        (lambda row, x: f"${x:,.2f}", r"\$"),
        (lambda row, x: f"{x:.2f}".replace(".", ","), ","),
        (lambda row, x: f"{x / 100:.2f}%", "%"),
        (lambda row, x: f"{row % 28 + 1:02}/{row % 11 + 1:02}/{1950 + x // 150:.0f}", "/19"),
    ],
)
def test_amounts_that_cannot_be_read_are_not_dropped_as_rare_labels(spelling, quoted):
    with pytest.raises(op.LogError, match=f"amounts or dates.*{quoted}"):
        op.evaluate(treated_by_income(spelling), always(1))


def test_a_few_numbers_beside_a_word_are_labels():
    logs = treated_by_income(lambda row, x: f"{x // 250:.0f}" if x < 7000 else "more")
    lift = op.evaluate(logs, always(1)).lifts.row(0, named=True)
    assert lift["lower"] < 0 < lift["upper"]


def test_available_actions_need_a_fitted_logger():
    """The third offer is in stock in the slack season only, and no offer has any effect."""
    rng = np.random.default_rng(0)
    is_slack = rng.random(4000) < 0.2
    log = pl.DataFrame(
        {
            "state": 0,
            "stock": np.where(is_slack, "0|1|2", "0|1"),
            "action": rng.integers(2 + is_slack),
            "reward": rng.normal(10, 1, 4000) - 5 * is_slack,
        }
    )
    with pytest.raises(op.OptionError, match=r"--available.*--feature"):
        op.evaluate(
            op.scan_logs(log, bandit=True, behavior="estimate", available="stock"), always(0)
        )
    logs = observed(log, features="state", available="stock")
    lift = op.evaluate(logs, always(0)).lifts.row(0, named=True)
    assert lift["lower"] < 0 < lift["upper"]
