import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.policy.deterministic import always, chosen, matched
from offpolicy.policy.per_action import probabilities, scores
from tests.mail import MAIL

LOG = ["mail.parquet", "--bandit", "--propensity", "0.5"]
BY_ACTION = {1: "uplift", 0: 0}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MAIL.write_parquet("mail.parquet")


def expected(policies, log=MAIL, scan=None, **options):
    logs = op.scan_logs(log, bandit=True, **(scan or {"propensity": 0.5}))
    return op.evaluate(logs, policies, **options)


def assert_same(outcome, result):
    assert outcome.code == 0, outcome.err
    for name in ("estimates", "comparisons"):
        assert outcome.json[name] == result.tables()[name].to_dicts()


@pytest.mark.parametrize(
    ("flags", "policies"),
    [
        ("--always 0", always(0)),
        ("--always a=1 --always b=0", {"a": always(1), "b": always(0)}),
        ("--chosen pick", chosen("pick")),
        ("--chosen pick --epsilon 0.2", {"pick (epsilon=0.2)": chosen("pick", 0.2)}),
        (
            "--chosen a=pick --chosen b=pick --epsilon b=0.2",
            {"a": chosen("pick"), "b": chosen("pick", 0.2)},
        ),
        ("--matched m=agrees", {"m": matched("agrees")}),
        ("--probabilities 1=p --probabilities 0=rest", probabilities({1: "p"}, rest=0)),
        ("--probabilities a:both", {"a": probabilities("both")}),
        ("--scores s:1=uplift --scores s:0=0 --temperature 2", {"s": scores(BY_ACTION, 0, 2)}),
    ],
)
def test_flags_give_the_policies_of_the_python_call(cli, flags, policies):
    assert_same(cli("evaluate", *LOG, *flags.split(), "--format", "json"), expected(policies))


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Float64, pl.String])
def test_a_typed_action_matches_a_column_of_any_type(cli, dtype):
    MAIL.cast({"action": dtype}).write_parquet("mail.parquet")
    one, zero = ("true", "false") if dtype == pl.Boolean else ("1", "0")
    flags = f"--always {one} --probabilities {one}=1 --probabilities {zero}=rest --estimator wis"
    rows = cli("evaluate", *LOG, *flags.split(), "--format", "json").json["estimates"]
    mean = MAIL.filter(action=1)["reward"].mean()
    assert [row["value"] for row in rows[1:]] == pytest.approx([mean, mean])


@pytest.mark.parametrize(
    ("flags", "logger"),
    [
        ("--behavior-chosen pick --behavior-epsilon 1", chosen("pick", 1)),
        (
            "--behavior-probabilities 1=0.5 --behavior-probabilities 0=rest",
            probabilities({1: 0.5}, rest=0),
        ),
        ("--behavior-scores both --behavior-temperature 99", scores("both", temperature=99)),
    ],
)
def test_flags_give_the_logger(cli, flags, logger):
    found = cli("evaluate", *LOG[:2], *flags.split(), "--always", 1, "--format", "json")
    assert_same(found, expected(always(1), scan={"behavior": logger}))


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--reward-range -50 inf", {"reward_range": (-50, None)}),
        ("--reward-range -inf 1e3", {"reward_range": (None, 1000)}),
        ("--sequential", {"sequential": True}),
        ("--sequential 500", {"sequential": 500}),
        ("--horizon 1", {"horizon": 1}),
        ("--no-cluster", {"cluster": False}),
        ("--estimated", {"scan": {"propensity": 0.5, "estimated": True}}),
    ],
)
def test_options_may_stand_before_the_log(cli, flags, options):
    log = MAIL.with_columns(user_id=pl.int_range(pl.len()) // 4)
    log.write_parquet("mail.parquet")
    found = cli("evaluate", *flags.split(), *LOG, "--always", 1, "--format", "json")
    result = expected(always(1), log, **options)
    assert_same(found, result)
    assert (found.json["notes"], found.json["horizon"]) == (list(result.notes), result.horizon)


def test_a_column_named_like_a_number_wins(cli):
    MAIL.with_columns(pl.lit(0.25).alias("0.5")).write_parquet("mail.parquet")
    cli("annotate", *LOG, "--always", 1, "--out", "steps.parquet")
    np.testing.assert_allclose(pl.read_parquet("steps.parquet")["ratio"], 4 * MAIL["action"])


def test_values_and_check_take_them_too(cli):
    MAIL.with_columns(state=0).write_parquet("mail.parquet")
    (row,) = cli("values", *LOG, "--always", 1, "--format", "json").json["values"]
    assert row["value"] == pytest.approx(MAIL.filter(action=1)["reward"].mean())
    broken = cli("check", *LOG, "--probabilities", "1=p", "--probabilities", "0=p")
    assert broken.code == 2
    assert "does not sum to 1" in broken.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--always 1 --epsilon 0.1", "--epsilon needs --chosen or --scores"),
        ("--chosen pick --epsilon other=0.1", "'other'"),
        ("--chosen pick --epsilon 0.1 --epsilon 0.2", "twice"),
        ("--scores 1=p --scores 1=uplift", "once for each action"),
        ("--scores 1=p --scores 0=0 --scores epsilon=0.1", "Give --epsilon"),
        ("--probabilities 1=p --probabilities rest=0", "ACTION=rest"),
        ("--probabilities 1=rest --probabilities 0=rest", "Only one action"),
        ("--behavior estimate --behavior-chosen pick", "one logger"),
        ("--behavior-epsilon 0.1", "needs --behavior-chosen"),
        ("--cluster pick --no-cluster", "not both"),
        ("--sequential 0", "1 or more"),
        ("--sequential 1.5", "whole number"),
        ("--reward-range 1 0", "lowest and the highest"),
    ],
)
def test_mistakes_are_named(cli, flags, words):
    outcome = cli("evaluate", *LOG, *flags.split())
    assert outcome.code == 2
    assert words in outcome.err


@pytest.mark.parametrize("format", ["table", "json", "csv"])
def test_check_shows_a_problem_of_the_whole_log_and_a_note(cli, format):
    MAIL.with_columns(propensity=0.25, target=0.5).write_parquet("mail.parquet")
    outcome = cli("check", *LOG[:2], "--target", "target", "--format", format)
    assert outcome.code == 2
    assert outcome.err.removeprefix("Error: ")[:25] in outcome.out
    cut = MAIL.with_columns(
        episode=(pl.int_range(pl.len()) % 7 % 3 == 0).cum_sum(), terminated=False, propensity=0.5
    )
    cut.write_parquet("mail.parquet")
    (note,) = op.check(cut).notes
    outcome = cli("check", "mail.parquet", "--format", format)
    assert outcome.code == 0
    assert note[:40] in outcome.out + outcome.err


def test_ok_beside_a_worse_policy_is_explained_and_the_report_lists_the_inputs(cli, tmp_path):
    flags = "--always 0 --reward-range -50 inf --no-cluster --sequential 900 --report r.html"
    assert "rates the evidence, not the policy" in cli("evaluate", *LOG, *flags.split()).out
    page = (tmp_path / "r.html").read_text()
    for words in ("0.5 in every row", "-50 to inf", "planned for 900 rows", "always(&#39;0"):
        assert words in page
    assert "evidence ok" in page
    assert ">ok<" not in page


@pytest.mark.parametrize("header", ["Sample Weight", "sample-weight", "SampleWeight"])
def test_a_role_is_found_however_its_words_are_joined(cli, header):
    pl.DataFrame({"Reward": [1, 0], header: [1, 3]}).write_csv("log.csv")
    found = cli("evaluate", "log.csv", "--bandit", "--format", "json")
    assert found.json["estimates"][0]["value"] == pytest.approx(0.25)
    assert op.scan_logs(pl.DataFrame({"State": [0], "Next State": [1]})).has("next_state")
