import io

import polars as pl
import pytest

import offpolicy as op
from offpolicy.progress import reporting_to
from tests.samples import example, row

LOG, POLICY, _ = example(episodes=1000)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.write_parquet("log.parquet")
    POLICY.write_csv("new.csv")
    return tmp_path


def test_json_holds_the_tables_of_the_python_call(cli):
    found = cli(
        "evaluate",
        "log.parquet",
        "--policy",
        "new.csv",
        "--target",
        "col=TARGET",
        "--gamma",
        0.9,
        "--format",
        "json",
    ).json
    expected = op.evaluate(LOG, {"new": "new.csv", "col": pl.col("target")}, gamma=0.9)
    assert (found["gamma"], found["episodes"]) == (0.9, 1000)
    for name, frame in expected.tables().items():
        assert found[name] == frame.to_dicts()


def test_the_answer_comes_first_in_words(cli):
    pl.DataFrame({"action": [0, 1], "probability": [0.3, 0.7]}).write_csv("eager.csv")
    outcome = cli("evaluate", "log.parquet", "--policy", "eager.csv")
    assert outcome.out.startswith("'eager' is better than the logged policy: +")
    assert "gamma = 1" in outcome.out
    assert (outcome.code, outcome.err) == (0, "")


def test_predictions_are_named_by_policy(cli):
    flags = [
        "--target",
        "a=target",
        "--target",
        "b=propensity",
        "--q-hat",
        "q_hat",
        "--v-hat",
        "a=v_hat",
    ]
    found = cli("evaluate", "log.parquet", *flags, "--format", "json").json["estimates"]
    assert [r["estimator"] for r in found if r["headline"]] == ["mean", "wdr", "wpdis"]


def test_users_text_stays_text(cli):
    names = pl.Series(["=1+1", "[red]x[/]\x1b[2J", "-5"])
    LOG.with_columns(shop=names.gather(LOG["episode"] % 3)).write_parquet("log.parquet")
    shown = cli("evaluate", "log.parquet", "--by", "shop").out
    assert "[red]x[/]\\x1b[2J" in shown
    sheet = cli("evaluate", "log.parquet", "--by", "shop", "--format", "csv").out
    assert pl.read_csv(io.StringIO(sheet))["shop"].to_list()[:2] == ["-5", "'=1+1"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("evaluate", "missing.parquet"),
        ("evaluate", "log.parquet", "--gamma", "high"),
        ("evaluate", "log.parquet", "--polcy", "new.csv"),
        ("evaluate", "log.parquet", "--target", "nothing"),
        ("evaluate", "log.parquet", "--policy", "missing.csv"),
        ("annotate", "log.parquet", "--out", "log.parquet"),
        ("annotate", "log.parquet", "--out", "no/such/folder.parquet"),
        ("annotate", "log.parquet", "--out", "old.parquet", "--step", "state"),
        ("split", "log.parquet", "--train", "old.parquet", "--test", "b.xlsx"),
        ("evaluat",),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(cli, folder, arguments):
    (folder / "old.parquet").write_text("old")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    outcome = cli(*arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err.startswith("Error: ")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_check_prints_its_findings_and_exits_with_2(cli):
    assert cli("check", "log.parquet", "--policy", "new.csv", "--format", "json").json["ok"]
    outcome = cli("check", "log.parquet", "--propensity", "reward")
    assert outcome.code == 2
    assert "breaks 2 rules" in outcome.out
    assert "--log-propensity" in outcome.err


def test_annotate_and_split_write_what_python_returns(cli):
    assert cli("annotate", "log.parquet", "--policy", "new.csv", "--out", "steps.parquet").code == 0
    assert pl.read_parquet("steps.parquet").equals(op.annotate(LOG, "new.csv").collect())
    files = cli(
        "split", "log.parquet", "--train", "a.parquet", "--test", "b.csv", "--format", "json"
    ).json["files"]
    assert sum(file["rows"] for file in files) == LOG.height
    held_out = op.evaluate(op.split(LOG)[1], POLICY)
    assert row(op.evaluate("b.csv", POLICY))["value"] == pytest.approx(row(held_out)["value"])


def test_long_work_reports_its_progress():
    reports = []
    with reporting_to(lambda *report: reports.append(report)):
        op.evaluate(op.scan_logs(LOG, batch_rows=LOG.height // 2 + 1))
    assert reports[-2:] == [("Weighing episodes", 1, 2), ("Weighing episodes", 2, 2)]
