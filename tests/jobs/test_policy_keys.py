import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import offpolicy as op
from offpolicy.policy.deterministic import always, chosen, matched
from offpolicy.policy.per_action import probabilities, scores
from tests.mail import MAIL

HALF = "[columns]\npropensity = 0.5\n"


@pytest.fixture
def run(tmp_path):
    MAIL.write_parquet(tmp_path / "mail.parquet")

    def run(text):
        start = 'logs = "mail.parquet"\nout = "out"\nbandit = true\nreport = true\n'
        (tmp_path / "job.toml").write_text(start + text)
        return op.run(tmp_path / "job.toml")

    return run


def test_every_kind_of_policy_and_option(run, tmp_path):
    found = run(f"""
        reward_range = [-50, inf]
        horizon = 1
        cluster = false
        estimated = true
        sequential = 700
        {HALF}
        [always]
        a = 0
        [chosen]
        b = "pick"
        c = {{column = "pick", epsilon = 0.2}}
        [matched]
        d = "agrees"
        [probabilities]
        e = {{1 = "p", 0 = "rest"}}
        f = {{columns = {{1 = "p"}}, rest = 0}}
        [scores]
        g = {{1 = "uplift", 0 = -inf}}
        h = {{columns = "both", temperature = 2}}
    """)
    lottery = probabilities({1: "p"}, rest=0)
    policies = [always(0), chosen("pick"), chosen("pick", 0.2), matched("agrees"), lottery, lottery]
    policies += [scores({1: "uplift", 0: float("-inf")}), scores("both", temperature=2)]
    expected = op.evaluate(
        op.scan_logs(MAIL, bandit=True, propensity=0.5, estimated=True),
        dict(zip("abcdefgh", policies, strict=True)),
        reward_range=(-50, None),
        horizon=1,
        cluster=False,
        sequential=700,
    )
    assert_frame_equal(found.estimates, expected.estimates)
    assert_frame_equal(found.comparisons, expected.comparisons)
    text = (tmp_path / "out/manifest.json").read_text()
    options = json.loads(text, parse_constant=pytest.fail)["options"]
    assert (options["reward_range"], options["cluster"]) == ([-50, "inf"], False)
    assert options["scores"]["g"] == {"1": "uplift", "0": "-inf"}
    page = (tmp_path / "out/report.html").read_text()
    assert all(words in page for words in ("-50 to inf", "c: epsilon: 0.2", "<dt>cluster</dt>"))


@pytest.mark.parametrize(
    ("text", "logger"),
    [
        ('{probabilities = {1 = 0.5, 0 = "rest"}}', probabilities({1: 0.5}, rest=0)),
        ('{chosen = "pick", epsilon = 1}', chosen("pick", 1)),
    ],
)
def test_the_logger_as_a_table(run, text, logger):
    found = run(f"sequential = false\nbehavior = {text}\n[always]\nall = 1")
    expected = op.evaluate(op.scan_logs(MAIL, bandit=True, behavior=logger), {"all": always(1)})
    assert_frame_equal(found.estimates, expected.estimates)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('sequential = "yes"', "sequential: .*whole number"),
        ("reward_range = 1", "reward_range: .*lowest and the highest"),
        ("cluster = true", "cluster: .*or false"),
        ("behavior = {epsilon = 0.1}", "behavior: Give exactly one"),
        ("[columns]\npropensity = true", "columns.propensity: Give a column"),
        ("[always]\nhorizon = 5", "belongs above all tables"),
        ("[always]\na = [1]", "always.a: An action is"),
        ('[chosen]\na = {column = "pick", epsilom = 0.1}', "chosen.a: .*epsilon"),
        ('[chosen]\na = {column = "pick", epsilon = 2}', "chosen.a: epsilon"),
        ('[always]\na = 1\n[chosen]\na = "pick"', "Several policies"),
        ('[scores]\na = {1 = "p", 0 = 0, epsilon = 0.1}', "among the actions"),
    ],
)
def test_mistakes_are_named(run, text, words):
    with pytest.raises(op.OptionError, match=words):
        run(text)


def test_the_cache_and_a_window_serve_these_policies(site):
    site.write(log := site.log.with_columns(pick=pl.col("step") % 2))
    late = log.filter(pl.col("at").min().over("episode") >= pl.datetime(2025, 1, 3))
    window = {"column": "at", "since": "2025-01-03"}
    for epsilon, is_reused in ((0.8, False), (0.8, True), (0.9, False)):
        entry = {"column": "pick", "epsilon": epsilon}
        found = site.run(policies={}, chosen={"a": entry}, window=window)
        assert found.reused == found.batches * is_reused
        expected = op.evaluate(late, {"a": chosen("pick", epsilon)})
        assert_frame_equal(found.estimates, expected.estimates)


def test_no_gate_passes_a_policy_that_an_audit_withholds(run):
    found = run("[columns]\npropensity = 0.25\n[always]\na = 1\n[[gates]]\ness_above = 10")
    assert found.diagnostics.filter(policy="a")["ess"].item() > 10
    assert not found.passed
    assert run(f"{HALF}[always]\na = 1\n[[gates]]\ness_above = 10").passed


def test_a_gate_on_the_verdict_says_that_it_let_a_worse_policy_pass(run, tmp_path):
    found = run(f'{HALF}[always]\na = 0\nb = 1\n[[gates]]\nleast_verdict = "ok"')
    assert found.passed
    assert found.gates["found"].to_list() == ["ok, but the policy is worse", "ok"]
    assert "let a worse policy pass: 'a'." in found.summary()
    assert "let a worse policy pass: a." in (tmp_path / "out/report.html").read_text()
    assert found.comparisons.filter(pl.col("policy") == "a")["decision"].item() == "worse"
