"""A quick slice of the coverage study, against exact truth."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from benchmarks.study.cells import CELLS
from benchmarks.study.decisions import false_winners
from benchmarks.study.episode_traps import subscribers
from benchmarks.study.measure import Outcome, measure
from benchmarks.study.nightly import SERIES
from benchmarks.study.problems import bandit, icu_sepsis
from benchmarks.study.report import Row, record
from benchmarks.study.scores import Answer, Rate, ask, gains_found, wrong_decisions
from benchmarks.study.sound import SOUND
from benchmarks.study.trials import two_actions

SLICE = {
    ("Clicks", 10_000),
    ("Rare clicks", 1_000),
    ("Heavy-tailed revenue", 300),
    ("Hidden mass", 2_000),
    ("Clustered clicks", 1_500),
    ("Densities", 300),
    ("Horizon 5, logger's table", 300),
    ("Aliased unequal lengths", 300),
    ("Persistence pays", 2_000),
}


@pytest.mark.parametrize(
    "cell", [c for c in CELLS if (c.name, c.episodes) in SLICE], ids=lambda cell: cell.name
)
def test_intervals_cover_the_truth(cell):
    outcome = measure(cell, seed=1, count=100, brief=True)
    for coverage in (outcome.value, outcome.difference):
        assert coverage.answered >= 50
        assert coverage.holds
        assert coverage.is_tight or not outcome.is_easy


def test_equal_candidates_seldom_give_a_winner():
    rng = np.random.default_rng(1)
    assert false_winners(bandit(rng, "rare"), 3_000, 80, rng) <= 2


def test_icu_sepsis_refuses_the_optimum_and_covers_a_mild_change(public_data):
    optimum, mild = icu_sepsis(public_data, 1.0, supported=False), icu_sepsis(public_data, 0.1)
    (logs,) = mild.logs(200_000, 1, np.random.default_rng(1))
    result = op.evaluate(logs, {"optimum": optimum.target, "mild": mild.target})
    _, refused, answered = result.headlines.to_dicts()
    assert refused["verdict"] == "insufficient"
    assert answered["lower"] < mild.truths[0] < answered["upper"]
    assert "optimum" in result.unsupported_states["policy"]


def test_the_generator_earns_its_exact_value():
    policy = two_actions([0.9, 0.2])
    world = replace(subscribers(12), logger=policy)
    log = world.log(np.random.default_rng(1), 20_000, policy)
    discounted = pl.col("reward") * 0.9 ** pl.col("step")
    returns = log.group_by("episode").agg(discounted.sum())["reward"]
    error = returns.std() / len(returns) ** 0.5
    assert returns.mean() == pytest.approx(world.value(policy, gamma=0.9), abs=4 * error)


def answer(decision, true_lift, width=1.0, log="a"):
    lift = {"decision": decision, "lower": width and 0.0, "upper": width}
    return Answer({"verdict": "ok"}, lift, 0.0, true_lift, log)


def test_each_side_counts_its_own_wrong_decisions():
    cases = [("better", 0), ("better", -1), ("better", 1), ("worse", 1), ("undecided", 1)]
    answers = [answer(*case) for case in cases]
    assert (wrong_decisions(answers).count, str(gains_found(answers))) == (2, "33.3%")
    assert (str(Rate(18, 500, 0.025)), str(Rate(25, 500, 0.025))) == ("3.6%", "5.0% ✗")


def test_a_refusal_is_neither_answered_nor_wrong():
    trial = SOUND[0].draw(np.random.default_rng(1), 100).with_columns(propensity=2.0)
    outcome = Outcome(ask(trial)[0])
    assert outcome.value.answered == wrong_decisions(outcome.answers).count == 0
    assert record(outcome)["withheld"] == 1


def test_versions_are_compared_on_the_same_logs():
    def outcome(widths, logs):
        return Outcome([answer("better", 1, *pair) for pair in zip(widths, logs, strict=True)])

    saved = record(outcome([2.0, 9.0, None, 9.0], "abcd"))
    ratio, withheld = Row(SOUND[0], outcome([3.0, None, 1.0, 1.0], "abcx"), saved).against()
    assert (ratio, withheld.count, withheld.total) == ("1.50 ✗", 1, 3)


@pytest.mark.parametrize("series", [SERIES[0], SERIES[-1]], ids=lambda series: series.name)
def test_the_screen_of_nights_is_the_textbook_z(series):
    log = series.draw(np.random.default_rng(1))
    rows = series.rows(log, series.days(40))
    w, r = (rows["target"] / rows["propensity"]).to_numpy(), rows["reward"].to_numpy()
    influence = (w / w.mean() - 1) * (r - r.mean())
    z = influence.sum() / np.sqrt((influence**2).sum())
    assert series.scores(log)[40] == pytest.approx(z, rel=0.03)
