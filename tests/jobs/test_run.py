"""Job files, gates and what is published."""

import json

import polars as pl
import pytest

import offpolicy as op
from tests.samples import TARGET, assert_same_result


def test_a_set_is_published_with_its_manifest(site, cli, monkeypatch):
    monkeypatch.chdir("/")
    done = cli("run", site.job(gamma=0.9, targets={"other": "target"}), "--format", "json")
    assert done.json["passed"]
    expected = op.evaluate(site.log, {"new": site.policy, "other": TARGET}, gamma=0.9)
    found = pl.read_parquet(site.out / "estimates.parquet")
    assert found["value"].to_list() == pytest.approx(expected.estimates["value"].to_list())
    manifest = json.loads((site.out / "manifest.json").read_text())
    assert (manifest["format"], manifest["options"]["gamma"]) == (1, 0.9)
    assert manifest["versions"]["polars"] == pl.__version__
    assert {(f["path"], f["bytes"]) for f in manifest["inputs"]["logs"]} == {
        (str(path), path.stat().st_size) for path in site.logs.iterdir()
    }
    assert pl.read_parquet_metadata(site.out / "gates.parquet")["offpolicy.format"] == "1"


def test_predictions_and_no_cache(site):
    options = {"q_hat": "q_hat", "v_hat": "v_hat"}
    for cache in (False, True, True):
        assert_same_result(site.fresh(**options), site.run(cache=cache, **options))
        assert (site.out / ".offpolicy-cache").exists() == cache


def test_history_outlives_old_sets_and_changes_of_segments(site):
    runs = [site.run(keep=2), site.run(keep=2, by="shop"), site.run(keep=2)]
    history = pl.read_parquet(site.out / "history.parquet")
    assert history.columns[:4] == ["run", "finished", "shop", "policy"]
    assert history["value"].to_list() == [value for r in runs for value in r.headlines["value"]]
    assert history["run"].unique(maintain_order=True).to_list() == [r.run for r in runs]
    assert sorted(path.name for path in (site.out / "runs").iterdir()) == [r.run for r in runs[1:]]


def test_a_segment_may_be_called_run(site):
    site.write(site.log.with_columns(run="shop"))
    assert site.run(by="run").history["by_run"].to_list() == [0, 0, 1, 1]


def test_the_report_is_part_of_the_set(site):
    site.run(report="night.html", gates={"lift_above": 99})
    assert "FAILED: new, lift_above" in (site.out / "night.html").read_text()
    site.run()
    assert not (site.out / "night.html").is_symlink()


@pytest.mark.parametrize("by", [[], ["shop"]])
def test_gates_hold_each_segment_to_the_lower_bounds(site, cli, by):
    site.write(site.log.with_columns(pl.col("reward").clip(0, 3)))
    result = site.run(by=by)
    figures = {
        "lift_above": result.comparisons["lower"],
        "value_above": result.headlines.filter(policy="new")["lower"],
        "ess_above": result.diagnostics.filter(policy="new")["ess"],
    }
    for gate, found in figures.items():
        assert cli("run", site.job(by=by, gates={gate: found.min() - 1e-6})).code == 0
        done = cli("run", site.job(by=by, gates=[{"policy": "new", gate: found.min() + 1e-6}]))
        assert (done.code, gate in done.err) == (3, True)
        assert pl.read_parquet(site.out / "gates.parquet")["passed"].equals(found > found.min())


def test_a_gate_that_cannot_be_judged_fails(site):
    site.log.filter(pl.col("episode") < 3).write_parquet(site.folder / "few.parquet")
    gates = {"least_verdict": "caution", "lift_above": -1e9, "value_above": -1e9}
    result = site.run(logs="few.parquet", gates=gates)
    assert result.gates["passed"].to_list() == [False] * 3


def test_all_mistakes_are_told_at_once(site, cli):
    job = site.job(
        gama=0.9,
        confidence=95,
        estimators=["wis", "best"],
        clip=True,
        reward="r",
        columns={"rewrd": "r", "by": "shop"},
        policies={"new": "nowhere.csv"},
        window={"since": 20250101},
        gates=[{"lift_abov": 0}],
    )
    done = cli("run", job)
    assert (done.code, site.out.exists()) == (2, False)
    for words in (
        "10 mistakes",
        "gama: Unknown key. Did you mean 'gamma'",
        "confidence must be",
        "Unknown estimator 'best'",
        "clip: Give a number",
        "reward: This key belongs under [columns]",
        "columns.rewrd: Unknown key. Did you mean 'reward'",
        "columns.by: This key belongs above all tables",
        "nowhere.csv: no such file",
        "window.since: Give a date",
        "gates[1].lift_abov: Unknown key. Did you mean 'lift_above'",
    ):
        assert words in done.err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"out": "logs/out"}, "among the logs"),
        ({"logs": "**/*.parquet"}, "among the logs"),
        ({"out": "policy.csv"}, "is a file. Give a folder"),
        ({"scratch": "s3://bucket/tmp"}, "local or mounted"),
        ({"out": "s3://bucket//out"}, "single slashes"),
        ({"out": "C:\new"}, "with / and not"),
        ({"logs": []}, "No log was given"),
        ({"report": "../page.html"}, "without folders"),
        ({"cache": "false"}, "without quotes"),
        ({"targets": {"new": "target"}}, "Several policies"),
        ({"gates": {"policy": "old", "lift_above": 0}}, "Unknown policy 'old'"),
        ({"gates": {"lift_above": 0}, "policies": {}}, "needs a policy"),
        ({"gates": {"policy": "new"}}, "Give least_verdict"),
        ({"window": {"days": 3}}, "dates each row"),
        ({"window": {"days": 3, "since": "2025-01-01"}}, "either since or days"),
    ],
)
def test_a_mistake_is_named(site, options, words):
    with pytest.raises(op.InputError, match=words):
        site.run(**options)


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), None),
        (lambda text: text.encode("utf-16"), "not UTF-8"),
        (lambda text: text.replace('"', "”").encode(), "curly quotes"),
        (lambda text: text.replace("\n", "\r").encode(), "carriage return"),
        (lambda text: f"```toml\n{text}\n```".encode(), "Remove the lines"),
        (lambda text: text.replace('"out"', '""').encode(), "out: It is empty"),
        (lambda text: b"", "logs: It is missing"),
    ],
)
def test_a_job_file_as_people_save_it(site, cli, saved, words):
    job = site.job()
    job.write_bytes(saved(job.read_text()))
    done = cli("run", job)
    assert (done.code, (words or "") in done.err) == (2 if words else 0, True)


def test_a_file_of_the_users_is_never_replaced(site):
    site.out.mkdir()
    (site.out / "estimates.parquet").write_text("mine")
    with pytest.raises(op.FileError, match="would be lost"):
        site.run()
    assert (site.out / "estimates.parquet").read_text() == "mine"
