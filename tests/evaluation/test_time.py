"""A discount by time is that of rewards which were discounted beforehand."""

import polars as pl
import pytest
from pytest import approx

import offpolicy as op
from benchmarks.long.problems import evenly, subscribers

WORLD = subscribers(timed=True, churn=2, target=evenly(5, 0.65, 0.35))
LOG, POLICY = WORLD.log(1500, 0), WORLD.table(WORLD.target)
DISCOUNT = 0.97 ** ((pl.col("time") - pl.min("time").over("episode")) / pl.duration(days=1))
BY_TIME = {"gamma": 0.97, "gamma_per": "1d"}


def values(result):
    return dict(result.estimates.select("estimator", "value").rows())


def test_the_sampling_estimates_and_given_predictions():
    log = LOG.with_columns(q=20.0 + pl.col("state"))
    asked = {"estimators": ["ois", "wis", "pdis", "wpdis", "dr", "wdr"], "q_hat": "q", "v_hat": "q"}
    found = op.evaluate(op.scan_logs(log, batch_rows=1000), POLICY, **asked, **BY_TIME)
    expected = op.evaluate(log.with_columns(pl.col("reward", "q") * DISCOUNT), POLICY, **asked)
    assert values(found) == approx(values(expected))
    assert "gamma = 0.97 per 1d" in found.summary()


def test_even_steps_give_what_a_discount_for_each_step_gives():
    log = LOG.with_columns(time=pl.col("step") * 12)
    found, expected = (
        op.evaluate(log, POLICY, gamma=0.81, gamma_per=24),
        op.evaluate(log, POLICY, gamma=0.9),
    )
    assert values(found) == approx(values(expected))
    assert found.diagnostics["ess"].to_list() == approx(expected.diagnostics["ess"].to_list())
    assert found.headlines["lower"].to_list() == approx(
        expected.headlines["lower"].to_list(), rel=1e-3
    )


def test_the_fitted_q_follows_the_pauses():
    result = op.evaluate(LOG, {"new": POLICY}, **BY_TIME)
    row, truth = result.headlines.row(1, named=True), WORLD.value(WORLD.target, None, 0.97, True)
    assert row["lower"] < truth < row["upper"]
    assert values(result)["model"] == approx(truth, abs=3 * row["std_error"])


@pytest.mark.parametrize(("gamma", "is_answered"), [(0.5, True), (0.999, False)])
def test_cuts_count_by_the_time_at_which_they_fall(gamma, is_answered):
    log = subscribers(timed=True).log(1500, 0, window=400)
    result = op.evaluate(log, POLICY, gamma=gamma, gamma_per="1d")
    assert (result.headlines["lower"][1] is not None) == is_answered


def test_time_that_runs_backwards_is_refused():
    with pytest.raises(op.LogError, match="earlier than at the step before"):
        op.evaluate(LOG.with_columns(pl.col("time").reverse()), POLICY, **BY_TIME)
