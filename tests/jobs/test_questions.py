"""Baselines, metrics, features and several loggers in a job, and the gates on them."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from benchmarks.long.problems import machine
from offpolicy.evaluation.options import KEYWORDS
from offpolicy.jobs.spec import Job
from offpolicy.report.plot.series import history_rows
from tests.jobs.conftest import FIRST_DAY, runs_in
from tests.samples import assert_same_result

always, chosen = op.policies.always, op.policies.chosen
RELEASED = Path(__file__).parents[1] / "released/job"
KEYS = {"bandit": True, "policies": None, "batch_rows": 1500, "columns": {"propensity": 0.5}}
MAILS = {"always": {"none": 0, "mail": 1}, "baseline": "none"}
METRICS = {"spend": "reward", "leaves": {"column": "left", "lower_is_better": True}}


def mailing(rows=4000):
    """A mail raises spending by 1, and the chance of leaving from 0.1 to 0.3."""
    rng = np.random.default_rng(0)
    action, x = rng.integers(2, size=rows), rng.normal(size=rows)
    log = pl.DataFrame({"action": action, "x": x, "shop": np.arange(rows) % 2})
    return log.with_columns(
        reward=(5 + action * (1 + 2 * x) + rng.normal(size=rows)).clip(-5, 15),
        left=rng.random(rows) < 0.1 + 0.2 * action,
        open=pl.lit([0, 1]),
    )


@pytest.fixture
def mail(site):
    shutil.rmtree(site.logs)
    site.logs.mkdir()
    for number, rows in enumerate(mailing().iter_slices(1000)):
        rows.write_parquet(site.logs / f"{number}.parquet")
    return lambda **keys: site.run(**KEYS | keys)


def assert_equals_evaluate(site, mail, keys, policies, scan=None, **options):
    """With no cache, a new one and a full one, and after one more file."""
    scan = {"bandit": True, "batch_rows": 1500} | ({"propensity": 0.5} if scan is None else scan)
    expected = op.evaluate(op.scan_logs(site.logs, **scan), policies, **options)
    assert_same_result(expected, mail(**keys, cache=False))
    aside = (site.logs / "3.parquet").rename(site.folder / "aside")
    mail(**keys)
    aside.rename(site.logs / "3.parquet")
    for _ in range(2):
        assert_same_result(expected, found := mail(**keys))
    return found


def test_every_keyword_that_can_be_typed_is_a_key():
    assert KEYWORDS - Job.model_fields.keys() == {"reward_model"}


def test_a_baseline_and_metrics(site, mail):
    written = METRICS | {
        "net": {"sql": 'reward - 3 * cast("left" as int)', "margin": 1},
        "each": {"column": "reward", "per": {"sql": '1 + cast("left" as int)'}},
        "high": {"column": "reward", "quantile": 0.9, "reward_range": [-5, 15]},
        "low": {"column": "reward", "cvar": 0.2},
    }
    metrics = {
        "spend": "reward",
        "leaves": op.Metric("left", lower_is_better=True),
        "net": op.Metric(pl.col("reward") - 3 * pl.col("left"), margin=1),
        "each": op.Metric("reward", per=(1 + pl.col("left")).alias("unit")),
        "high": op.Metric("reward", quantile=0.9, reward_range=(-5, 15)),
        "low": op.Metric("reward", cvar=0.2),
    }
    keys = MAILS | {"metrics": written, "by": "shop"}
    keys["chosen"] = {"rule": {"sql": "case when x > 0 then 1 else 0 end"}}
    policies = {"none": always(0), "mail": always(1), "rule": chosen((pl.col("x") > 0).cast(int))}
    options = {"baseline": "none", "metrics": metrics, "by": "shop"}
    found = assert_equals_evaluate(site, mail, keys, policies, **options)
    assert found.reused == found.batches
    assert found.history.filter(run=found.run)["metric"].equals(found.headlines["metric"])
    assert pl.read_parquet(site.out / "overall_decisions.parquet").equals(found.overall.decisions)


@pytest.mark.parametrize("logger", [{"propensity": 0.5}, {"behavior": "estimate"}])
def test_features_and_a_saved_policy(site, mail, logger):
    roles = {"features": ["x", "shop"], "available": "open"}
    train = op.scan_logs(mailing(1500), bandit=True, propensity=0.5, **roles)
    op.learn(train).policy.save(saved := site.folder / "learned.json")
    keys = {"columns": roles | logger, "policies": {"learned": "learned.json"}}
    keys["behavior"] = keys["columns"].pop("behavior", None)
    assert_equals_evaluate(site, mail, keys, {"learned": saved}, roles | logger)
    (recorded,) = json.loads((site.out / "manifest.json").read_text())["inputs"]["policies"][
        "learned"
    ]
    assert (recorded["path"], recorded["bytes"]) == (str(saved), saved.stat().st_size)
    turned = mailing(1500).with_columns(-pl.col("reward"))
    op.learn(op.scan_logs(turned, bandit=True, propensity=0.5, **roles)).policy.save(saved)
    expected = op.evaluate(
        op.scan_logs(site.logs, bandit=True, **roles | logger), {"learned": saved}
    )
    assert_same_result(expected, mail(**keys))


def test_several_loggers(site, mail):
    pl.DataFrame({"action": [0, 1], "probability": 0.5}).write_csv(table := site.folder / "a.csv")
    keys = {"columns": {"logger": "shop"}, "always": {"mail": 1}}
    keys["loggers"] = {"0": "a.csv", "1": {"probabilities": {"0": 0.5, "1": "rest"}}}
    loggers = {0: table, 1: op.policies.probabilities({0: 0.5}, rest=1)}
    scan = {"behavior": loggers, "logger": "shop"}
    assert_equals_evaluate(site, mail, keys, {"mail": always(1)}, scan)


@pytest.mark.parametrize(
    "keys", [{"objective": "average"}, {"gamma": 0.9}, {"gamma": 0.5, "gamma_per": "1d"}]
)
def test_endless_streams_in_a_moving_window(site, keys):
    world = machine()
    log = world.log(60, 0, steps=80).drop("terminated", "truncated", strict=False)
    log = log.with_columns(at=FIRST_DAY + pl.duration(hours=2 * pl.col("step")), terminated=False)
    shutil.rmtree(site.logs)
    site.logs.mkdir()
    site.write(log)
    (policy := world.table(world.target)).write_csv(site.folder / "policy.csv")
    keys = keys | {"assume": "markov"}
    options = {"window": {"days": 4, "select": "active"}, "columns": {"time": "at"}}
    for day, cache in ((6, True), (7, True), (7, True), (7, False)):
        job = site.job(**keys, **options, batch_rows=2000, cache=cache)
        found = op.run(job, as_of=f"2025-01-0{day}")
        rows = log.filter(pl.col("at").dt.day().is_between(day - 4, day - 1))
        assert_same_result(
            op.evaluate(op.scan_logs(rows, time="at"), {"new": policy}, **keys), found
        )
    assert found.headlines["lower"].null_count() == 0


def test_an_average_has_its_own_plan_and_line(site):
    site.write(site.log.with_columns(terminated=False))
    average = {"objective": "average", "assume": "markov"}
    runs = [site.run(sequential=True, **keys) for keys in ({}, average, {})]
    assert [run.planned for run in runs] == [4 * 240, 4 * site.log.height, 4 * 240]
    assert runs_in(history_rows(runs[-1])) == [runs[0].run, runs[2].run]


def test_slates_and_bandwidths(site):
    found = site.run(slate="cascade")
    assert_same_result(site.fresh(slate="cascade"), found)
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"action": rng.random(500), "reward": rng.random(500), "price": 0.5})
    keys = {"bandit": True, "density": True, "columns": {"propensity": 1}, "bandwidth": 0.2}
    job = site.job(**keys, policies=None, chosen={"p": "price"}, batch_rows=None)
    logs = op.scan_logs(log, bandit=True, density=True, propensity=1)
    expected = op.evaluate(logs, {"p": chosen("price")}, bandwidth=0.2)
    assert_same_result(expected, op.run(job, logs=log))


@pytest.mark.parametrize(
    ("gates", "margin", "expected"),
    [
        ([{"lift_above": 0.5}], 0.3, [("mail", True)]),
        ([{"lift_above": 1.5}], 0.3, [("mail", False)]),
        ([{"lift_above": 0.5}], 0.1, [("mail", True), ("mail", False)]),
        ([{"policy": "logged", "lift_above": 0.2}], 0.3, [("logged", True)]),
        ([{"policy": "none", "value_above": 4.5}], 0, [("none", True)]),
        ([{"metric": "leaves", "no_worse": True}], 0.3, [("mail", True)]),
        ([{"metric": "leaves", "no_worse": True}], 0.2, [("mail", False)]),
        ([{"metric": "leaves", "lift_above": 0}], 0.3, [("mail", False)]),
        ([{"lift_above": 0}, {"metric": "leaves", "lift_above": -0.3}], 0, [("mail", True)] * 2),
        ([{"metric": "leaves", "value_below": 0.36}], 0, [("mail", True)]),
        ([{"metric": "leaves", "value_below": 0.3}], 0, [("mail", False)]),
    ],
)
def test_gates_go_by_the_baseline_and_each_metrics_direction(mail, gates, margin, expected):
    metrics = METRICS | {"leaves": METRICS["leaves"] | {"margin": margin}}
    found = mail(**MAILS, metrics=metrics, gates=gates, cache=False)
    assert found.gates.select("policy", "passed").rows() == expected


def test_a_guardrail_fails_only_in_its_segment(site, mail):
    for path in site.logs.iterdir():
        rows = pl.read_parquet(path)
        harmless = pl.when(shop=1).then("left").otherwise(pl.col("left").shuffle(0))
        rows.with_columns(left=harmless).write_parquet(path)
    found = mail(**MAILS, metrics=METRICS, by="shop", gates={"lift_above": 0}, report=True)
    rows = found.gates.select("shop", "metric", "passed").rows()
    assert rows == [(0, "spend", True), (1, "spend", True), (1, "leaves", False)]
    assert "FAILED: mail, the guardrail leaves holds" in (site.out / "report.html").read_text()


def test_metrics_by_their_columns_alone(mail):
    assert mail(metrics=["left", "reward"]).metrics["metric"].to_list() == ["left", "reward"]


@pytest.mark.parametrize(
    ("reward", "name"), [(None, "reward"), ("Left", "Left"), ({"sql": "reward - 1 as net"}, "net")]
)
def test_a_gate_may_name_the_reward(mail, reward, name):
    columns = {"propensity": 0.5} | ({"reward": reward} if reward else {})
    found = mail(**MAILS, columns=columns, gates={"metric": name, "lift_above": 99}, cache=False)
    assert found.gates.select("metric", "passed").rows() == [(name, False)]


def test_volume_needs_no_policy(mail):
    found = mail(gates=[{"episodes_above": 3999}, {"episodes_above": 4000}])
    assert found.gates.select("policy", "passed").rows() == [("logged", True), ("logged", False)]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"baseline": "nobody"}, "Unknown baseline 'nobody'"),
        ({"always": {"none": 0}, "gates": {"lift_above": 0}}, "besides the baseline"),
        ({"gates": {"policy": "none", "no_worse": True}}, "has no lift"),
        ({"gates": {"no_worse": False}}, "should be True"),
        ({"gates": {"metric": "leave", "no_worse": True}}, "Unknown metric 'leave'"),
        ({"gates": {"metric": "leaves", "value_above": 0}}, "Give value_below"),
        ({"metrics": None, "gates": {"metric": "a", "no_worse": True}}, "Choose from 'reward'"),
        ({"metrics": {"a": {"per": "x"}}}, "metrics.a.column: It is missing"),
        ({"metrics": {"a": {"column": "x", "margn": 1}}}, "Did you mean 'margin'"),
        ({"metrics": {"a": {"column": "x", "quantile": 95}}}, "between 0 and 1"),
        ({"metrics": {"a": 1}}, "Give a column's name"),
        ({"slate": "list"}, "Unknown slate"),
        ({"behavior": "estimate", "loggers": {"a": {"always": 1}}}, "not both"),
        ({"loggers": {"a": "estimate"}}, "no such file"),
    ],
)
def test_a_mistake_is_named(site, keys, words):
    with pytest.raises(op.OptionError, match=words):
        site.run(**KEYS | MAILS | {"metrics": METRICS} | keys)
    assert not site.out.exists()


def test_the_history_keeps_metrics_apart_as_they_come_and_go(tmp_path):
    job = shutil.copytree(RELEASED, tmp_path / "j", symlinks=True) / "job.toml"
    text = job.read_text()
    job.write_text(text + '\n[metrics]\ndouble = {sql = "2 * reward"}\nreward = "reward"\n')
    run = op.run(job)
    assert run.history["metric"].to_list() == ["reward"] * 6 + ["double"] * 2 + ["reward"] * 2
    assert history_rows(run)["value"].to_list() == pytest.approx([1, 1.6])
    assert history_rows(run.of_metric("reward"))["value"].to_list() == pytest.approx([0.5, 0.8] * 4)
    job.write_text(text)
    assert history_rows(op.run(job))["value"].to_list() == pytest.approx([0.5, 0.8] * 5)


def test_a_backfill_is_drawn_at_its_date(site):
    job = site.job(window={"column": "at", "days": 3})
    runs = [op.run(job, as_of=f"2025-01-0{day}") for day in (9, 5, 9)]
    drawn = history_rows(runs[-1]).filter(policy="new")
    assert [(when.day, when.year) for when in drawn["finished"]] == [(5, 2025), (9, 2025)]
    assert drawn["run"].to_list() == [run.run for run in runs[1:]]
