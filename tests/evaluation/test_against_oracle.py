import statistics

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import offpolicy as op
from tests import oracle
from tests.samples import TARGET, close, example, gammas, row, shuffled, small_logs

SIX = ["ois", "wis", "pdis", "wpdis", "dr", "wdr"]
PREDICTED = {"estimators": SIX, "q_hat": "q_hat", "v_hat": "v_hat"}


@given(small_logs(), gammas, st.booleans(), st.booleans(), st.sampled_from([6, 1000]))
def test_every_estimator_equals_its_loop(case, gamma, by_table, down_sampled, batch_rows):
    log, policy = case
    if down_sampled:
        log = log.with_columns(sample_weight=1.0 + pl.col("episode") % 3)
    logs = op.scan_logs(shuffled(log), batch_rows=batch_rows)
    result = op.evaluate(logs, policy if by_table else TARGET, gamma=gamma, **PREDICTED)
    episodes = oracle.episodes_of(log)
    no_weight = oracle.estimate(episodes, gamma, "wis") is None
    for estimator in SIX:
        value = row(result, estimator)["value"]
        if not (no_weight and estimator[0] == "w" and value is None):
            assert value == close(oracle.estimate(episodes, gamma, estimator)), estimator
    assert (row(result, "wis")["value"] is None) == no_weight


@given(small_logs(), gammas, st.sampled_from([6, 1000]))
def test_exact_errors_and_diagnostics_equal_their_loops(case, gamma, batch_rows):
    log, policy = case
    result = op.evaluate(op.scan_logs(log, batch_rows=batch_rows), policy, gamma=gamma, **PREDICTED)
    episodes = oracle.episodes_of(log)
    for estimator in ("ois", "pdis", "dr"):
        terms = oracle.per_episode_terms(episodes, gamma, estimator)
        expected = statistics.stdev(terms) / len(terms) ** 0.5
        assert row(result, estimator)["std_error"] == close(expected)
    weights = np.array([oracle.weights(episode)[-1] for episode in episodes])
    found = result.diagnostics.row(1, named=True)
    assert (found["episodes"], found["steps"]) == (len(episodes), log.height)
    assert found["mean_weight"] == close(weights.mean())
    if weights.any():
        assert row(result, "wis")["std_error"] == close(oracle.norm(oracle.wis(episodes, gamma)[1]))
        by_wis = op.evaluate(log, policy, gamma=gamma, estimators="wis").diagnostics["ess"][1]
        assert by_wis == close(weights.sum() ** 2 / (weights**2).sum())
        assert found["max_weight_share"] == close(weights.max() / weights.sum())


@given(small_logs(), gammas)
def test_the_logger_as_target_gives_the_mean_return(case, gamma):
    log = case[0]
    mean = statistics.mean(oracle.returns(e, gamma)[0] for e in oracle.episodes_of(log))
    result = op.evaluate(log, pl.col("propensity"), gamma=gamma, estimators=SIX[:4])
    assert result.estimates["value"].to_list() == close([mean] * 5)
    assert result.comparisons["difference"].to_list() == [0.0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("estimator", ["wpdis", "wdr"])
def test_bucket_errors_are_near_the_exact_ones(seed, estimator):
    log, policy, _ = example(seed, episodes=1500)
    _, influence = oracle.stepwise(oracle.episodes_of(log), 0.9, robust=estimator == "wdr")
    found = row(op.evaluate(log, policy, gamma=0.9, **PREDICTED), estimator)
    assert found["std_error"] == pytest.approx(oracle.norm(influence), rel=0.07)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("bandit", [True, False])
def test_the_bandit_interval_equals_its_loop(seed, bandit):
    log, _, _ = example(seed, episodes=150, longest=1, spread=5.0)
    found = row(op.evaluate(op.scan_logs(log.drop("state"), bandit=bandit), TARGET, confidence=0.9))
    assert found["estimator"] == "wis"
    expected = oracle.wis_interval(oracle.episodes_of(log), 1.0, 0.9)
    assert (found["lower"], found["upper"]) == close(expected)


def test_bandit_predictions_equal_their_loop():
    log, _, _ = example(longest=1)
    result = op.evaluate(op.scan_logs(log, bandit=True, batch_rows=70), TARGET, **PREDICTED)
    episodes = oracle.episodes_of(log)
    for estimator in SIX:
        assert row(result, estimator)["value"] == close(oracle.estimate(episodes, 1.0, estimator))
    assert row(result)["estimator"] == "wdr"
    assert row(result)["std_error"] == close(oracle.norm(oracle.stepwise(episodes, 1.0, True)[1]))


@pytest.mark.parametrize(("clicks", "rows"), [(1, 50), (7, 1000), (500, 1000), (99, 100)])
def test_logged_clicks_get_the_clopper_pearson_bounds(clicks, rows):
    log = pl.DataFrame({"reward": np.arange(rows) < clicks})
    found = row(op.evaluate(op.scan_logs(log, bandit=True)), policy="logged")
    assert (found["lower"], found["upper"]) == close(tuple(binomtest(clicks, rows).proportion_ci()))


def test_ess_by_step_and_heaviest_episodes_equal_their_loops():
    log, policy, _ = example(episodes=60)
    result = op.evaluate(op.scan_logs(log, batch_rows=40), policy)
    weights = {e[0]["episode"]: oracle.weights(e) for e in oracle.episodes_of(log)}
    kept = np.array([[own[min(t, len(own) - 1)] for t in range(5)] for own in weights.values()])
    assert result.ess_by_step["ess"].to_list() == close(kept.sum(0) ** 2 / (kept**2).sum(0))
    shares = np.sort(kept[:, -1] / kept[:, -1].sum())[::-1]
    assert result.heaviest_episodes["weight_share"].to_list() == close(shares[:5])
    for episode, log_weight in result.heaviest_episodes.select("episode", "log_weight").rows():
        assert log_weight == close(np.log(weights[episode][-1]))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_fitted_q_of_one_step_equals_its_loop(weighted):
    log, policy, _ = example(episodes=80, longest=1)
    log = log.with_columns(sample_weight=1.0 + pl.col("episode") % 3 * weighted)
    rows, predicted = log.to_dicts(), []

    def pulled(others, toward, pseudo_visits=1):
        earned = sum(r["sample_weight"] * r["reward"] for r in others)
        return (earned + toward) / (sum(r["sample_weight"] for r in others) + pseudo_visits)

    for own in rows:
        others = [r for r in rows if r is not own]
        alike = [r for r in others if r["state"] == own["state"]]
        of_state = pulled(alike, pulled(others, 0, 0))
        q = [pulled([r for r in alike if r["action"] == a], of_state) for a in (0, 1)]
        v = policy.filter(state=own["state"])["probability"].dot(pl.Series(q))
        predicted.append([own | {"q_hat": q[own["action"]], "v_hat": v}])
    result = op.evaluate(op.scan_logs(log, bandit=True), policy, estimators=["dr", "wdr"])
    for estimator in ("dr", "wdr"):
        assert row(result, estimator)["value"] == close(oracle.estimate(predicted, 1.0, estimator))
