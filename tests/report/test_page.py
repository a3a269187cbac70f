import html
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.report import evidence
from tests.report import cases
from tests.report.cases import DATA, coin_log, evaluated, leaning

COMMUTE = DATA / "commute.parquet", "--policy", DATA / "policy.csv"


def words(page, tag="body"):
    inner = re.search(f"<{tag}\\b[^>]*>(.*?)</{tag}>", page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", inner)).split())


def opening(policies, log=None, tag="h1", **options):
    result = op.evaluate(coin_log() if log is None else log, policies, **options)
    return words(op.render_report(result), tag)


def test_the_decision_comes_first_and_the_inputs_last():
    text = words(cases.page("one"))
    parts = ["'planner' is better", "The evidence", "Run by run", "What limits", "Inputs and"]
    assert sorted(parts, key=text.index) == parts
    assert "commute.parquet" in text[text.index("Inputs and") :]


@pytest.mark.parametrize(
    ("leanings", "expected"),
    [
        ([0.1], "'0.1' is worse"),
        ([0.1, 0.9, 0.6], "'0.9' is better"),
        ([0.1, 0.2], "None of the 2 policies is shown to be better"),
        ([], "The logged policy earned"),
    ],
)
def test_the_opening_sentence(leanings, expected):
    assert opening({str(p): leaning(p) for p in leanings}).startswith(expected)


def test_the_largest_gain_is_not_called_the_best_without_proof():
    twins = opening({"a": leaning(0.9), "b": leaning(0.9), "c": leaning(0.6)}, tag="header")
    assert "'a' has the largest gain, but is not shown to beat 'b'." in twins
    assert "also shown to beat" in opening({"a": leaning(0.9), "c": leaning(0.6)}, tag="header")


def test_the_opening_sentence_over_segments():
    log = coin_log(segments=3)
    both = opening(
        {"bad": leaning(0.1), "timid": leaning(0.55), "good": leaning(0.9)},
        log,
        "header",
        by="shop",
    )
    assert "'good' is better in 3." in both
    neither = opening({"bad": leaning(0.1), "poor": leaning(0.2)}, log, by="shop")
    assert neither.startswith("None of the 2 policies")


@pytest.mark.parametrize("name", ["value", "verdict", "difference", "decision", "policy"])
def test_a_segment_column_may_have_one_of_our_names(name):
    log = coin_log(segments=2).rename({"shop": name})
    assert "'a' is better in 2." in opening({"a": leaning(0.9)}, log, "header", by=name)


def test_caution_stands_beside_the_decision():
    bars = evidence.overall_lifts(evaluated("ten")[0]).bars
    assert [bar.name for bar in bars if bar.caution] == ["tries a third"]


def test_too_small_a_log_cannot_tell():
    assert "cannot tell" in opening({"a": leaning(0.1), "b": leaning(0.9)}, coin_log(10))


def test_an_insufficient_estimate_shows_no_number():
    result = evaluated("insufficient")[0]
    values = result.estimates.filter(policy="planner")["value"].drop_nulls()
    numbers = [*values, result.comparisons["difference"].item()]
    assert len(numbers) > 3
    for page in (cases.page("insufficient"), f"<body>{result._repr_html_()}</body>"):
        shown = [float(n) for n in re.findall(r"-?\d+\.\d{2,}", words(page))]
        assert not [n for n in numbers if any(abs(n - other) < 0.006 for other in shown)]
    assert "closer to the logger" in words(cases.page("insufficient"))


def test_bars_lie_where_their_numbers_say():
    table = evidence.overall_lifts(evaluated("ten")[0])
    places = {bar.name: bar.places for bar in table.bars}
    gain, half, loss = (places[f"lean {p}"][1] - table.reference for p in (1.0, 0.75, 0.0))
    assert (half / gain, loss / gain) == pytest.approx((0.5, -1), abs=0.05)
    assert all(0 <= p[0] <= p[1] <= p[2] <= 100 for p in places.values() if p)


def test_many_segments_lead_with_the_surest_and_list_all():
    result = evaluated("segments")[0]
    (glance,) = evidence.segment_intervals(result).values()
    (appendix,) = evidence.segment_intervals(result, in_full=True).values()
    assert len(glance.bars) + glance.left_out == len(appendix.bars) == 200
    assert {"0", "1"} <= {bar.name for bar in glance.bars}
    assert all(bar.outcome == ("better" if int(bar.name) % 3 else "worse") for bar in glance.bars)


def test_unseen_actions_and_heavy_episodes_are_pointed_out():
    text = words(cases.page("ten"))
    assert "tries a third : where the log lacks its actions" in text
    assert text.count("its heaviest episodes") == 1


@pytest.mark.parametrize(
    "source",
    [
        "s3://KEY:SECRET@bucket/logs",
        "s3://KEY:SEC/RET+SECRET@bucket/logs",
        "https://KEY:SEC@RET SECRET@bucket/logs",
        "https://bucket/logs?X-Amz-Credential=KEY&sig=SECRET",
        "https://bucket/logs#SECRET",
        Path("s3://KEY:SECRET@bucket/logs"),
        ["bucket/logs", "https://KEY:SEC?SECRET@host/", "https://host/?by=a@b.c&sig=SECRET"],
        {"url": "s3://bucket/logs", "aws_access_key_id": "KEY", "options": {"token": "SECRET"}},
    ],
)
def test_credentials_never_reach_the_page(source):
    page = op.render_report(evaluated("logger")[0], inputs={"Source": source})
    assert "bucket/logs" in page
    assert "KEY" not in page
    assert "SECRET" not in page


def test_inputs_that_are_unset_or_many():
    inputs = {"Clip": None, "Seed": 0, "Files": [f"part-{n}" for n in range(500)]}
    text = words(op.render_report(evaluated("logger")[0], inputs=inputs))
    assert "Clip" not in text
    assert "Seed 0" in text
    assert "part-19 and 480 more" in text


@pytest.mark.parametrize("rows", [0, 1])
def test_a_history_that_has_just_begun(rows):
    page = op.render_report(evaluated("one")[0], history=cases.history("one").head(rows))
    assert ("Run by run" in page) == bool(rows)


def test_the_command_writes_the_report_and_prints_as_before(cli, tmp_path):
    done = cli("evaluate", *COMMUTE, "--clip", 50, "--report", tmp_path / "r.html")
    assert (done.code, done.out) == (0, cli("evaluate", *COMMUTE, "--clip", 50).out)
    text = words((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert all(part in text for part in ("policy.csv", "Clip 50", "Share of weight"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing/r.html", "does not exist"), (".", "is a folder"), ("log.csv", ".html")],
)
def test_a_bad_path_is_refused_before_the_log_is_read(cli, tmp_path, name, cause):
    done = cli("evaluate", tmp_path / "absent.parquet", "--report", tmp_path / name)
    assert done.code == 2
    assert cause in done.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "options",
    [
        {"history": pl.DataFrame({"run": ["a"]})},
        {"policies": {"planner": DATA / "policy.csv"}},
        {"logs": DATA / "commute.parquet", "policies": {"other": DATA / "policy.csv"}},
    ],
)
def test_a_failed_report_leaves_the_old_one(tmp_path, options):
    path = tmp_path / "r.html"
    evaluated("one")[0].report(path)
    before = path.read_bytes()
    with pytest.raises(op.OptionError):
        evaluated("one")[0].report(path, **options)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_only_an_evaluation_has_a_report(tmp_path):
    with pytest.raises(op.OptionError, match="result of evaluate"):
        op.write_report(op.solve("gridworld"), tmp_path / "r.html")


def test_jupyter_shows_text_as_text_and_cuts_long_tables():
    assert "<img" not in evaluated("hostile")[0]._repr_html_()
    assert "390 more rows" in evaluated("segments")[0]._repr_html_()


def test_libraries_load_only_when_used_and_pyplot_never():
    script = (
        "import sys, offpolicy as op; op.write_report; "
        f"result = op.evaluate({str(COMMUTE[0])!r}, {str(COMMUTE[2])!r}); result._repr_html_(); "
        "assert not {'matplotlib', 'jinja2'} & set(sys.modules); "
        "op.render_report(result); result.plot()._repr_png_(); "
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("least", [-40, 0])
def test_a_failed_gate_stands_beside_the_decision(least):
    @dataclass(frozen=True, repr=False)
    class Gated(op.Evaluation):
        gates: pl.DataFrame

    result = evaluated("one")[0]
    gates = result.headlines.filter(policy="planner").select(
        "policy", passed=pl.col("lower") > least
    )
    page = op.render_report(Gated(**vars(result), gates=gates))
    assert ("did not pass" in words(page, "header")) == (least == 0)


def test_a_doubt_that_only_the_whole_log_raises_is_told():
    # In each shop 52% of the rows took the action, which is within chance only for so few.
    rng = np.random.default_rng(0)
    action = np.concatenate([rng.permutation(500) < 260 for _ in range(20)])
    log = pl.DataFrame({"shop": np.arange(10_000) // 500, "action": action, "propensity": 0.5})
    log = log.with_columns(reward=rng.random(10_000))
    result = op.evaluate(op.scan_logs(log, bandit=True), op.policies.always(True), by="shop")
    whole = result.overall.headlines.row(1, named=True)
    assert set(result.headlines["verdict"]) == {"ok"}
    assert whole["verdict"] != "ok"
    text = words(op.render_report(result))
    assert f"over the whole log: {whole['reason']}" in text
    assert "Every estimate passed" not in text


def test_a_lift_over_a_doubted_baseline_is_marked():
    untried = pl.when(pl.col("episode") % 50 == 0).then(2).otherwise(0)
    policies = {"new": op.policies.always(1), "old": op.policies.chosen(untried)}
    result = op.evaluate(coin_log(), policies, baseline="old")
    verdicts = dict(result.headlines["policy", "verdict"].rows())
    assert (verdicts["new"], verdicts["old"]) == ("ok", "caution")
    (bar,) = evidence.scorecard(result, "new")
    assert (bar.outcome, bar.caution) == ("better", True)


@pytest.mark.parametrize("states", [[0, 1], [0, 1, 2, 3]])
def test_the_chart_of_weights_stops_at_the_horizon(states):
    # Each of the 16 sequences of four actions is logged once, and 4 begin with two 1s.
    rows = [(e, t, t, e >> t & 1, float(e), 0.5) for e in range(16) for t in range(4)]
    names = ["episode", "step", "state", "action", "reward", "propensity"]
    log = pl.DataFrame(rows, names, orient="row")
    policies = {"ones": pl.DataFrame({"state": states, "action": 1})}
    page = op.render_report(op.evaluate(log, policies, horizon=2), logs=log, policies=policies)
    assert "(75% have 0, not drawn)" in words(page)
