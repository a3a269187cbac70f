"""Ranked lists, continuous actions and pooled loggers, against plain formulas and exact truth."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from benchmarks.questions import measures, prices
from benchmarks.questions.slates import Lists, without_repeats


def rng():
    return np.random.default_rng(0)


def values(result):
    return dict(result.estimates.filter(policy="new").select("estimator", "value").iter_rows())


def covers(trial, **options):
    result = trial.evaluate(**options)
    own, lift = result.headlines.row(1, named=True), result.lifts.row(0, named=True)
    return own["lower"] < trial.value < own["upper"] and lift["lower"] < trial.lift < lift["upper"]


def matrices(trial, slots):
    frame = trial.frame
    return (
        (frame["target"] / frame["propensity"]).to_numpy().reshape(-1, slots),
        frame["reward"].to_numpy().reshape(-1, slots),
    )


@pytest.mark.parametrize("slate", ["independent", "cascade", "additive"])
def test_each_click_model_is_its_formula(slate):
    trial = Lists(4, "independent", 0.7).trial(rng(), 500, slate)
    ratios, rewards = matrices(trial, 4)
    shuffled = replace(trial, frame=trial.frame.sample(fraction=1, shuffle=True, seed=0))
    found, pages = values(shuffled.scanned(batch_rows=300).evaluate()), rewards.sum(axis=1)
    if slate == "additive":
        assert found["pi"] == pytest.approx(np.mean((ratios.sum(axis=1) - 3) * pages))
        assert found["wpi"] == pytest.approx(
            (pages @ ratios / ratios.sum(axis=0)).sum() - 3 * pages.mean()
        )
        return
    weights = ratios.cumprod(axis=1) if slate == "cascade" else ratios
    assert found["pdis"] == pytest.approx((weights * rewards).sum() / 500)
    assert found["wpdis"] == pytest.approx(
        ((weights * rewards).sum(axis=0) / weights.sum(axis=0)).sum()
    )


@pytest.mark.parametrize("features", [False, True])
@pytest.mark.parametrize(
    ("users", "slate"), [("independent",) * 2, ("cascade",) * 2, ("independent", "additive")]
)
def test_the_right_click_model_covers(users, slate, features):
    trial = Lists(3, users, 0.7).trial(rng(), 3000, slate, features)
    assert covers(trial)
    assert trial.evaluate().headlines["estimator"][1] in (
        ("wdr", "wpi") if features else ("wpdis", "wpi")
    )


def test_slates_go_by_segment_and_cluster():
    trial = Lists(3, "independent", 0.7).trial(rng(), 3000, "independent")
    result = trial.evaluate(by="kind", cluster=pl.col("episode") // 3)
    alone = replace(trial, frame=trial.frame.filter(kind=2)).evaluate()
    assert result.headlines.filter(kind=2)["value"].to_list() == pytest.approx(
        alone.headlines["value"].to_list()
    )


@pytest.mark.parametrize(
    ("trial", "words"),
    [
        (lambda: Lists(5, "cascade", 1.0).trial(rng(), 1000, "independent"), "Use slate='cascade'"),
        (lambda: without_repeats(rng(), 2000, "additive"), "did not fill the slots independently"),
        (lambda: Lists(5, "cascade", 1.0).trial(rng(), 50_000, "additive"), "do not add up"),
    ],
)
def test_a_wrong_click_model_is_withheld(trial, words):
    assert words in trial().evaluate().headlines["reason"][1]


def test_a_value_past_every_logged_return_keeps_its_width():
    own = without_repeats(rng(), 3000, "independent").with_columns(
        reward=(pl.col("action") == pl.col("step")) * 1.0
    )
    noisy = own.with_columns(reward=pl.col("reward") * pl.Series(rng().random(15_000) < 0.9))
    found = noisy.evaluate().headlines.row(1, named=True)
    assert found["value"] - found["lower"] > 1.5 * found["std_error"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.with_columns(reward=pl.lit(1.0)), "one reward for the page"),
        (lambda t: t.asked(gamma=0.9), "takes no"),
        (lambda t: t.asked(slate="independent", estimators=["wis"]), "weighs each slot alone"),
        (lambda t: t.asked(metrics=op.Metric("reward", quantile=0.5)), "not its distribution"),
        (lambda t: t.scanned(bandit=True), "Drop --bandit"),
        (lambda t: t.asked(slate="ranked"), "slate"),
        (lambda t: t.asked(bandwidth=1), "smooths a --chosen policy"),
    ],
)
def test_slate_options_without_meaning_are_refused(change, words):
    with pytest.raises(op.InputError, match=words):
        change(Lists(3, "independent", 0.7).trial(rng(), 50, "additive")).evaluate()


def test_a_given_bandwidth_is_the_kernel_estimate():
    trial = prices.priced(rng(), 2000, "demand", bandwidth=0.7)
    worth, price, reward, density = trial.frame.to_numpy().T
    weights = np.maximum(1 - ((price - worth) / 0.7) ** 2, 0) * 0.75 / 0.7 / density
    found = values(trial.scanned(batch_rows=500).evaluate())
    assert (found["ois"], found["wis"]) == pytest.approx(
        (np.mean(weights * reward), np.average(reward, weights=weights))
    )


@pytest.mark.parametrize("bandwidth", ["auto", 2.0])
@pytest.mark.parametrize("curve", ["peak", "kink"])
def test_the_interval_holds_the_smoothing_bias(curve, bandwidth):
    assert covers(prices.priced(rng(), 20_000, curve, bandwidth))


def test_a_guardrail_gets_a_bandwidth_that_suits_it():
    trial = prices.priced(rng(), 20_000, "line")
    trial = trial.with_columns(peak=(-((pl.col("action") - pl.col("worth")) ** 2) * 8).exp())
    own = trial.evaluate(metrics=["reward", "peak"]).headlines.row(-1, named=True)
    assert own["lower"] < 1 < own["upper"] + 0.02
    assert own["value"] > 0.9


def test_a_bid_just_under_a_reserve_price_is_not_credited_with_the_win():
    bid = rng().uniform(0, 10, 20_000)
    log = pl.DataFrame(
        {
            "action": bid,
            "reward": (bid >= 5) * (8 - bid) + np.random.default_rng(1).normal(size=20_000),
        }
    )
    logs = op.scan_logs(log, bandit=True, density=True, propensity=0.1)
    own = op.evaluate(logs, op.policies.chosen(pl.lit(4.98)), bandwidth="auto").headlines.row(
        1, named=True
    )
    assert own["lower"] < 0 < own["upper"]


def test_the_bandwidth_keeps_within_the_loggers_range():
    price = rng().uniform(0, 10, 20_000)
    log = pl.DataFrame(
        {"action": price, "reward": 1 + np.random.default_rng(1).normal(size=20_000)}
    )
    logs = op.scan_logs(log, bandit=True, density=True, propensity=0.1)
    policies = {str(at): op.policies.chosen(pl.lit(at)) for at in (9.5, 12.0)}
    _, near, beyond = op.evaluate(logs, policies, bandwidth="auto").headlines.to_dicts()
    assert near["lower"] < 1 < near["upper"] < near["lower"] + 0.35
    assert beyond["verdict"] == "insufficient"


def test_a_price_on_features_is_doubly_robust():
    trial = prices.priced(rng(), 4000, "line").with_columns(
        reward=pl.col("reward") + 2 * (pl.col("worth") - 10)
    )
    errors = [
        t.evaluate().headlines["std_error"][1]
        for t in (trial.asked(bandwidth=0.5), trial.asked(bandwidth=0.5).scanned(features="worth"))
    ]
    assert errors[1] < 0.6 * errors[0]


@pytest.mark.parametrize("steps", [1, 3])
def test_loggers_are_pooled_by_their_mixture(steps):
    trial = measures.two_loggers(rng(), 900, steps)
    frame = trial.frame[150 * steps :]
    state, action = (frame[name].to_numpy().reshape(-1, steps) for name in ("state", "action"))
    near, far = (
        own["probability"].to_numpy().reshape(4, 3)[state, action].prod(axis=1)
        for own in trial.scan["behavior"].values()
    )
    weights = measures.TARGET[state, action].prod(axis=1) / (0.4 * near + 0.6 * far)
    expected = np.mean(weights * frame["reward"].to_numpy().reshape(-1, steps).sum(axis=1))
    assert values(replace(trial, frame=frame).scanned(batch_rows=400).evaluate())[
        "ois"
    ] == pytest.approx(expected)


def test_loggers_that_served_other_customers_are_pooled_only_by_segment():
    trial = measures.two_loggers(rng(), 6000, unalike=True)
    assert "served different customers" in trial.evaluate().headlines["reason"][1]
    own = trial.evaluate(by="state").overall.headlines.row(1, named=True)
    assert own["lower"] < trial.value < own["upper"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.scanned(logger=None), "need both"),
        (
            lambda t: t.with_columns(by=pl.col("by").replace("far", "other")),
            "names none of the loggers",
        ),
        (
            lambda t: t.with_columns(by=pl.col("by").reverse()).scanned(propensity="propensity"),
            "differs from",
        ),
    ],
)
def test_loggers_that_do_not_fit_are_refused(change, words):
    with pytest.raises(op.InputError, match=words):
        change(measures.two_loggers(rng(), 100)).evaluate()


def test_the_command_takes_all_three(cli, tmp_path):
    pooled = measures.two_loggers(rng(), 400)
    for name, table in (pooled.scan["behavior"] | {"new": pooled.policy}).items():
        table.write_csv(tmp_path / f"{name}.csv")
    loggers = [
        word for name in ("near", "far") for word in ("--behavior", f"{name}={tmp_path / name}.csv")
    ]
    cases = [
        (pooled, ["--bandit", "--logger", "by", *loggers, "--policy", tmp_path / "new.csv"]),
        (
            prices.priced(rng(), 900, "peak"),
            ["--bandit", "--density", "--chosen", "worth", "--bandwidth", "auto"],
        ),
        (
            Lists(3, "independent", 0.7).trial(rng(), 400, "additive"),
            ["--target", "target", "--slate", "additive"],
        ),
    ]
    for trial, flags in cases:
        trial.frame.write_parquet(path := tmp_path / "log.parquet")
        done = cli("evaluate", path, *flags, "--format", "json", "--report", tmp_path / "r.html")
        assert done.json["comparisons"][0]["lower"] == pytest.approx(
            trial.evaluate().lifts["lower"].item()
        )
