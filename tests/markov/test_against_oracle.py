"""Values and errors equal those of plain loops, however the log is cut up or worked on."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import offpolicy as op
from benchmarks.long.problems import evenly, machine, softly, subscribers
from benchmarks.long.worlds import World
from tests.markov.oracle import (
    derivatives,
    episodes_of,
    evaluated,
    model_row,
    model_value,
    returns_of,
)


def small_world(ending, pause=None):
    rng = np.random.default_rng(1)
    chances, rewards = rng.dirichlet([2, 2, 2], (3, 2)), rng.normal(1, 1, (3, 2, 3))

    def step(state, action):
        ends = ending * (1 + action)
        moves = zip(
            chances[state, action] * (1 - ends), range(3), rewards[state, action], strict=True
        )
        return [(ends, None, 0.0), *moves]

    target = softly([1, 0, 1], 2, 0.2)
    return World.of(step, [1, 2, 1], evenly(3, 0.6, 0.4), target, noise=0.5, pause=pause)


def by_days(row, after):
    return 0.9 ** ((after["time"] - row["time"]).total_seconds() / 86_400)


QUESTIONS = {
    "horizon": (0.03, {"steps": 8}, {}, {"horizon": 8, "last": 7}),
    "discounted": (
        0.03,
        {"steps": 8},
        {"gamma": 0.8},
        {"horizon": 8, "last": 7, "discount": lambda *_: 0.8},
    ),
    "whole episodes": (0.1, {}, {}, {}),
    "lifetime": (0.08, {"window": 25}, {}, {}),
    "further horizon": (0.05, {"steps": 6}, {"horizon": 10}, {"horizon": 10, "last": 5}),
    "average": (0.0, {"steps": 12}, {"objective": "average"}, {"horizon": "average", "last": 11}),
    "by time": (
        0.03,
        {"steps": 8},
        {"gamma": 0.9, "gamma_per": "1d"},
        {"horizon": 8, "last": 7, "discount": by_days},
    ),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("question", QUESTIONS)
def test_the_value_and_its_error(question, weighted):
    ending, drawn, options, asked = QUESTIONS[question]
    world = small_world(ending, np.array([1.0, 2, 4]) if "gamma_per" in options else None)
    log = world.log(130, 0, **drawn).drop(["time"] * ("window" in drawn))
    weights = 1.0 + weighted * (np.arange(130) % 3)
    log = log.with_columns(sample_weight=weights[log["episode"].to_numpy()]) if weighted else log
    episodes = episodes_of(log)
    result = evaluated(log, world.table(world.target), **options)

    def value(own):
        return model_value(episodes, world.target, own, **asked)

    assert model_row(result)["value"] == approx(value(weights), rel=1e-6)
    if weighted:
        # Episodes that share a bucket, and the allowance for each pair's mean, make the difference.
        moved = derivatives(value, weights)
        assert model_row(result)["std_error"] == approx(np.linalg.norm(moved), rel=0.08)
    if weighted and question == "horizon":
        logged = derivatives(lambda own: np.average(returns_of(log), weights=own), weights)
        lift = evaluated(log, world.table(world.target), estimators=["model"]).lifts
        assert lift["std_error"].item() >= 0.9 * np.linalg.norm(moved - logged)


def test_a_lift_has_the_error_of_the_paired_difference():
    world = small_world(0.0)
    world = World(**vars(world) | {"target": softly([1, 0, 1], 2, 0.0)})
    log, ones = world.log(60, 0, steps=30), np.ones(60)
    episodes, returns = episodes_of(log), returns_of(log)

    def lift(own):
        return model_value(episodes, world.target, own, 30, last=29) - np.average(
            returns, weights=own
        )

    found = evaluated(log, world.table(world.target)).lifts.row(0, named=True)
    assert (found["estimator"], found["difference"]) == ("model", approx(lift(ones)))
    assert found["std_error"] == approx(np.linalg.norm(derivatives(lift, ones)), rel=0.08)


def test_a_deterministic_policy_has_one_model_in_every_form():
    world, best = machine(), softly(np.digitize(np.arange(10), [3, 6]), 3, 0.0)
    log = world.log(400, 0, steps=40).with_columns(
        best=pl.col("state").replace_strict(dict(enumerate(best.argmax(1))))
    )
    forms = (
        world.table(best),
        op.policies.chosen("best"),
        (pl.col("best") == pl.col("action")) * 1.0,
    )
    table, *others = (model_row(evaluated(log, form)) for form in forms)
    for other in others:
        assert other["verdict"] == table["verdict"] == "caution"
        assert (other["value"], other["std_error"]) == approx(
            (table["value"], table["std_error"]), rel=1e-3
        )


CASES = {
    "horizon": (machine(), {"episodes": 300, "steps": 30}, {}),
    "lifetime": (
        subscribers(timed=True),
        {"episodes": 600, "window": 120},
        {"gamma": 0.99, "gamma_per": "1d"},
    ),
    "average": (machine(), {"episodes": 6, "steps": 1500}, {"objective": "average"}),
}


def drawn(case):
    world, sizes, options = CASES[case]
    log = world.log(seed=1, **sizes).with_columns(side=pl.col("episode") % 2)
    return log, world.table(world.target), options


@pytest.mark.parametrize("case", CASES)
def test_batches_and_the_order_of_rows_change_nothing(case):
    log, policy, options = drawn(case)
    whole = evaluated(log, policy, by="side", **options)
    scattered = op.scan_logs(log.sample(fraction=1, shuffle=True, seed=0), batch_rows=2000)
    parts = evaluated(scattered, policy, by="side", **options)
    assert whole.headlines.filter(policy="new")["estimator"].to_list() == ["model"] * 2
    for table in ("estimates", "comparisons"):
        assert_frame_equal(getattr(parts, table), getattr(whole, table), rel_tol=1e-5)


@pytest.mark.parametrize("case", ["horizon", "average"])
def test_each_segment_has_a_model_of_its_own(case):
    log, policy, options = drawn(case)
    log = log.with_columns(pl.col("reward") * (1 + pl.col("side")))
    rows = evaluated(log, policy, by="side", **options).estimates.filter(
        policy="new", estimator="model"
    )
    for side, value, error in rows.select("side", "value", "std_error").rows():
        alone = model_row(evaluated(log.filter(side=side), policy, **options))
        assert (value, error) == approx((alone["value"], alone["std_error"]), rel=1e-5)


def test_copies_of_an_episode_in_one_cluster_add_no_evidence():
    log, policy, _ = drawn("horizon")
    log = log.with_columns(owner="episode")
    copies = pl.concat(log.with_columns(pl.col("episode") + 1000 * k) for k in range(4))
    once, clustered = (model_row(evaluated(x, policy, cluster="owner")) for x in (log, copies))
    assert clustered["std_error"] == approx(once["std_error"], rel=0.05)
    assert model_row(evaluated(copies, policy))["std_error"] < 0.6 * once["std_error"]


def test_a_cluster_of_workers_gives_the_same(client, tmp_path):
    log, policy, options = drawn("lifetime")
    log.write_parquet(path := tmp_path / "log.parquet")
    found = evaluated(
        op.scan_logs(path, batch_rows=2000),
        policy,
        executor=client.get_executor(pure=False),
        **options,
    )
    assert_frame_equal(found.estimates, evaluated(log, policy, **options).estimates, rel_tol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_the_command_and_a_job_with_its_cache_give_the_same(case, cli, tmp_path):
    log, policy, options = drawn(case)
    log.write_parquet(tmp_path / "log.parquet")
    policy.write_parquet(tmp_path / "new.parquet")
    expected = evaluated(log, policy, **options)
    flags = [x for key, value in options.items() for x in (f"--{key.replace('_', '-')}", value)]
    given = tmp_path / "log.parquet", "--policy", tmp_path / "new.parquet", "--assume", "markov"
    printed = cli("evaluate", *given, *flags, "--format", "json").json
    assert [row["value"] for row in printed["estimates"]] == approx(
        expected.estimates["value"].to_list()
    )
    keys = {"logs": "log.parquet", "out": "out", "assume": "markov", "batch_rows": 2000} | options
    lines = [f"{key} = {value!r}" for key, value in keys.items()]
    rest = ["sequential = false", "report = true", "[policies]", "new = 'new.parquet'"]
    (job := tmp_path / "job.toml").write_text("\n".join([*lines, *rest]))
    for _ in range(2):
        assert_frame_equal(op.run(job).estimates, expected.estimates, rel_tol=1e-5)
