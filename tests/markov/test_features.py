"""The fitted Q on feature states: as the Q̂ of `wdr`, and as a model that leads."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import offpolicy as op
from benchmarks.long.continuous import Pole
from benchmarks.long.problems import machine, subscribers
from offpolicy.learners import episode_sample
from tests.markov.oracle import evaluated, headline, model_row

CHANCES = op.policies.probabilities("chances")


def drifting(episodes, steps, chance=0.9, seed=1):
    """x′ = x / 2 + a + noise and r = x, so under a constant chance of a = 1 the mean x is known."""
    rng, state, parts = np.random.default_rng(seed), np.zeros(episodes), []
    for step in range(steps):
        action = rng.integers(2, size=episodes)
        rows = {"episode": np.arange(episodes), "step": step, "x": state, "action": action}
        parts.append(pl.DataFrame(rows | {"reward": state + rng.normal(0, 0.1, episodes)}))
        state = state / 2 + action + rng.normal(0, 0.1, episodes)
    log = (
        pl.concat(parts)
        .sort("episode", "step")
        .with_columns(propensity=0.5, side=pl.col("episode") % 2)
    )
    log = log.with_columns(target=pl.when(action=1).then(chance).otherwise(1 - chance))
    return (
        log,
        op.policies.probabilities({1: chance}, rest=0),
        2 * chance * (1 - 0.5 ** np.arange(steps)).sum(),
    )


def scanned(log, **options):
    return op.scan_logs(log, features="x", **options)


@pytest.mark.parametrize("as_column", [False, True])
def test_the_fitted_q_leads_wdr_and_takes_noise_out(as_column):
    log, policy, truth = drifting(2000, 6, 0.7)
    result = op.evaluate(scanned(log), {"new": pl.col("target") if as_column else policy})
    rows = {row["estimator"]: row for row in result.estimates.to_dicts()}
    assert rows["wdr"]["headline"]
    assert rows["wdr"]["lower"] < truth < rows["wdr"]["upper"]
    assert rows["model"]["value"] == approx(truth, rel=0.02)
    assert as_column or rows["wdr"]["std_error"] < 0.4 * rows["wpdis"]["std_error"]


def test_no_episode_is_predicted_by_a_fit_that_saw_it():
    """The features name each episode's own luck, which only a fit that saw it could know."""
    rng, episodes = np.random.default_rng(0), 60
    episode = np.arange(episodes).repeat(50)
    log = pl.DataFrame({"episode": episode, "reward": rng.normal(size=episodes)[episode]})
    log = log.with_columns(
        x=pl.format("e{}", "episode"), action=rng.integers(2, size=log.height), propensity=0.5
    )
    result = op.evaluate(
        scanned(log), op.policies.probabilities({1: 0.5}, rest=0), by="episode", estimators="model"
    )
    rows = result.estimates.pivot("estimator", index="episode", values="value")
    assert abs(np.corrcoef(rows["model"], rows["mean"])[0, 1]) < 0.4


def test_on_a_pole_it_has_under_half_the_error_of_wpdis_and_does_not_lead():
    world, errors = Pole(), []
    truth = world.value(world.target, 20_000)
    for seed in range(6):
        result = op.evaluate(world.log(300, seed), {"new": CHANCES})
        errors.append(
            result.estimates.filter(pl.col("estimator").is_in(["wpdis", "wdr"]))["value"] - truth
        )
    plain, robust = np.sqrt(np.mean(np.square(errors), axis=0))
    assert robust < plain / 2
    assert (
        "on random Fourier features, disagree"
        in model_row(evaluated(world.log(300, 0), CHANCES))["reason"]
    )


def test_two_maps_that_agree_lead_in_each_segment_whatever_the_batches(monkeypatch):
    monkeypatch.setattr(episode_sample, "MOST_STEPS", 8000)
    log, policy, truth = drifting(400, 30)
    whole = evaluated(scanned(log), policy, by="side")
    for row in whole.headlines.filter(policy="new").to_dicts():
        assert (row["estimator"], row["verdict"]) == ("model", "caution")
        assert row["lower"] < truth < row["upper"] < row["lower"] + 0.1 * truth
    assert whole.lifts["decision"].to_list() == ["better"] * 2
    parts = evaluated(scanned(log.reverse(), batch_rows=3000), policy, by="side")
    assert_frame_equal(parts.estimates, whole.estimates, rel_tol=1e-6)


@pytest.mark.parametrize(
    ("world", "drawn"), [(machine(), {"steps": 30}), (subscribers(), {"window": 24})]
)
def test_on_a_few_labels_it_is_the_tabular_model(world, drawn):
    log, policy = world.log(1000, 0, **drawn), world.table(world.target)
    tabular = model_row(evaluated(log, policy))
    linear = model_row(
        evaluated(op.scan_logs(log, features=pl.format("s{}", "state").alias("x")), policy)
    )
    assert linear["value"] == approx(tabular["value"], abs=0.7 * tabular["std_error"])
    assert linear["std_error"] == approx(tabular["std_error"], rel=0.25)
    assert linear["verdict"] == "caution"


def test_features_that_hide_the_past_withhold_it():
    log, policy, _ = drifting(400, 30)
    blind = log.with_columns(x=np.random.default_rng(1).normal(size=log.height))
    assert "depends on the recent actions" in model_row(evaluated(scanned(blind), policy))["reason"]


def test_small_logs_and_idle_features_do_no_harm():
    log, policy, _ = drifting(8, 3)
    for rows in (
        log,
        log.with_columns(x=None),
        log.with_columns(x=1.0, reward=0.0),
        log.filter(episode=0),
    ):
        assert headline(evaluated(scanned(rows), policy))["verdict"] == "insufficient"


def test_a_job_with_its_cache_gives_the_same(tmp_path):
    log, policy, _ = drifting(200, 20)
    log.with_columns(chances=[0.1, 0.9]).write_parquet(tmp_path / "log.parquet")
    keys = "logs = 'log.parquet'", "out = 'out'", "assume = 'markov'", "sequential = false"
    tables = "[columns]", "features = 'x'", "[probabilities]", "new = 'chances'"
    (job := tmp_path / "job.toml").write_text("\n".join([*keys, "batch_rows = 1500", *tables]))
    expected = evaluated(scanned(log), policy).estimates
    assert headline(evaluated(scanned(log), policy))["estimator"] == "model"
    for _ in range(2):
        assert_frame_equal(op.run(job).estimates, expected, rel_tol=1e-6)
