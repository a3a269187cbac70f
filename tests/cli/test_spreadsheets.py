"""Logs as people save them from a spreadsheet."""

import numpy as np
import polars as pl
import pytest

import offpolicy as op


def test_yes_and_no_are_outcomes_and_a_fraction_is_a_propensity(cli, tmp_path):
    rows = ["A;Yes", "A;no", "B;YES", "B;yes", "C;No", "C;No"] * 50
    (path := tmp_path / "test.csv").write_text("\n".join(["Test Group;Converted?", *rows]))
    flags = "--bandit", "--action", "Test Group", "--reward", "Converted?", "--always", "A"
    found = cli("evaluate", path, *flags, "--propensity", "1/3", "--format", "json").json
    assert {row["value"] for row in found["estimates"]} == {0.5}
    assert found["diagnostics"][1]["mean_weight"] == pytest.approx(1, abs=1e-12)
    text = " ".join(cli("evaluate", path, *flags, "--propensity", "1/3").out.split())
    assert "would have had 'Converted?' in about 50.00% of rows" in text


def test_a_lone_letter_is_a_flag_but_no_amount():
    log = pl.DataFrame({"episode": [0, 1], "reward": [1.0, 2.0], "terminated": ["Y", "N"]})
    assert op.evaluate(log).truncated_share == 0.5
    with pytest.raises(op.LogError, match="not a number in 1 row"):
        op.evaluate(log.with_columns(reward=pl.Series(["12.5", "N"])))


def test_customers_who_are_still_active_are_noticed_by_their_months():
    rng = np.random.default_rng(0)
    rows = [
        (customer, f"2025-{month:02}", rng.integers(2), 10.0 + rng.random())
        for customer in range(1000)
        for month in range(1 + customer % 12, 13)[: rng.geometric(0.1)]
    ]
    log = pl.DataFrame(rows, ["episode", "time", "action", "reward"], orient="row")
    mild = op.policies.probabilities({1: 0.55}, rest=0)
    logs = op.scan_logs(log, propensity=0.5)
    by_day = op.scan_logs(log.with_columns(pl.col("time") + "-01"), propensity=0.5)
    found, expected = (
        op.evaluate(each, mild).headlines.row(1, named=True) for each in (logs, by_day)
    )
    assert (found["verdict"], found["reason"]) == ("insufficient", expected["reason"])


def test_a_fraction_is_a_propensity_in_a_job_and_in_python_unless_it_names_a_column(tmp_path):
    log = pl.DataFrame({"action": ["A", "B", "C", "C"] * 10, "reward": 1.0})
    log.write_csv(tmp_path / "log.csv")
    (tmp_path / "job.toml").write_text(
        'logs = "log.csv"\nout = "out"\nbandit = true\n'
        '[columns]\npropensity = "1/3"\n[always]\na = "A"\n'
    )

    def mean_weight(result):
        return result.diagnostics["mean_weight"][1]

    assert mean_weight(op.run(tmp_path / "job.toml")) == pytest.approx(3 / 4)
    for rows, expected in ((log, 3 / 4), (log.with_columns(pl.lit(0.5).alias("1/3")), 2 / 4)):
        logs = op.scan_logs(rows, bandit=True, propensity="1/3")
        assert mean_weight(op.evaluate(logs, op.policies.always("A"))) == pytest.approx(expected)
