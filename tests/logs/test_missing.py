"""One error names every column that is missing, and no other."""

import re

import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import offpolicy as op
from offpolicy.policies import always, chosen, matched, probabilities, scores

LOG = pl.DataFrame({"arm": [0, 1] * 20, "Spend": range(40), "age": 30, "pick": 1})
TABLE = pl.DataFrame({"state": ["a"], "action": [1]})


def named(message):
    return sorted(re.findall(r"no column '([^']+)'", str(message)))


def missing(call, *arguments, **options):
    with pytest.raises(op.LogError) as caught:
        call(*arguments, **options)
    return named(caught.value)


def test_evaluate_names_the_columns_of_every_part_of_the_question():
    logs = op.scan_logs(
        LOG,
        action="arm",
        features=["age", "height", pl.col("a") / pl.col("b")],
        available="stock",
        behavior=chosen("served", epsilon=0.1),
        where="country = 'DE'",
    )
    model = LogisticRegression().fit(pl.DataFrame({"age": [1, 2], "tenure": [3, 4]}), [0, 1])
    policies = {
        "sound": chosen("pick"),
        "chosen": chosen("pik"),
        "matched": matched("agrees"),
        "lottery": probabilities({1: "p"}, rest=0),
        "uplift": scores({1: "uplift", 0: 0}),
        "column": pl.col("target"),
        "model": model,
    }
    metrics = {"spend": "spend", "rate": op.Metric("revenue", per="clicks")}
    options = {"by": "region", "cluster": "user", "q_hat": "q", "v_hat": {"sound": "v"}}
    expected = """episode height a b stock served country pik agrees p uplift target tenure revenue
        clicks region user q v"""
    assert missing(op.evaluate, logs, policies, metrics=metrics, **options) == sorted(
        expected.split()
    )


@pytest.mark.parametrize(
    ("call", "arguments", "options", "expected"),
    [
        (op.evaluate, [], {}, "episode reward"),
        (op.evaluate, [TABLE], {}, "action episode propensity reward state"),
        (op.evaluate, [always(1)], {}, "action episode propensity reward"),
        (op.evaluate, [pl.col("pick")], {}, "episode propensity reward"),
        (op.evaluate, [], {"gamma": 0.9, "gamma_per": "1d"}, "episode reward time"),
        (op.check, [chosen("pik")], {}, "action episode pik propensity reward"),
        (op.annotate, [pl.col("target")], {}, "episode propensity reward target"),
        (op.values, [], {}, "episode reward state"),
        (op.values, [TABLE], {"method": "batch-td"}, "action episode reward state"),
        (op.learn, [], {}, "action episode propensity reward state"),
        (op.learn, [], {"method": "model"}, "action episode reward state"),
        (op.split, [], {"cluster": ["user", "shop"]}, "episode shop user"),
    ],
)
def test_each_call_names_only_the_roles_that_it_needs(call, arguments, options, expected):
    assert missing(call, LOG, *arguments, **options) == expected.split()


def test_a_column_that_is_named_but_not_needed_stops_nothing():
    logs = op.scan_logs(LOG, bandit=True, reward="spend", available="stock", next_state="after")
    assert op.evaluate(logs).headlines["value"].item() == pytest.approx(19.5)


def test_the_command_names_them_all_with_their_fixes(cli, tmp_path):
    LOG.write_csv(path := tmp_path / "log.csv")
    flags = "--bandit --reward spent --target t --chosen pik --feature height --by region"
    outcome = cli("evaluate", path, *flags.split())
    assert outcome.code == 2
    assert named(outcome.err) == ["action", "height", "pik", "propensity", "region", "spent", "t"]
    assert "- no column 'spent'. Did you mean 'Spend'? Name the right column" in outcome.err
    assert "It has 'arm', 'Spend', 'age', 'pick'." in outcome.err


def test_a_job_names_them_all(tmp_path):
    LOG.write_csv(tmp_path / "log.csv")
    (tmp_path / "job.toml").write_text(
        'logs = "log.csv"\nout = "out"\nbandit = true\nby = "region"\nwhere = "size > 1"\n'
        '[columns]\naction = "arm"\n[targets]\nt = "t"\n[chosen]\nrule = "pik"\n'
        '[metrics]\nspend = "spend"\nleft = "left"\n[window]\ncolumn = "day"\ndays = 7\n'
    )
    expected = ["day", "left", "pik", "propensity", "region", "size", "t"]
    assert missing(op.run, tmp_path / "job.toml") == expected


def test_a_condition_on_a_missing_column_is_refused_under_a_window(tmp_path):
    LOG.with_columns(day=pl.date(2025, 1, 1)).write_parquet(tmp_path / "log.parquet")
    (tmp_path / "job.toml").write_text(
        'logs = "log.parquet"\nout = "out"\nbandit = true\nwhere = "size > 1"\n'
        '[columns]\nreward = "spend"\n[window]\ncolumn = "day"\nsince = 2025-01-01\n'
    )
    with pytest.raises(op.LogError, match=r"no column 'size'.* 'arm', 'Spend', 'age'"):
        op.run(tmp_path / "job.toml")


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("segment", ["age", (pl.col("age") > pl.col("age").median())])
def test_the_columns_that_only_some_files_lack(tmp_path, ending, segment):
    files = LOG, LOG.drop("age", "pick"), LOG.rename({"Spend": "Spent"})
    for number, rows in enumerate(files):
        getattr(rows, f"write_{ending}")(tmp_path / f"{number}.{ending}")
    logs = op.scan_logs(tmp_path, bandit=True, reward="Spend")
    with pytest.raises(op.LogError, match="Did you mean 'Spent'") as caught:
        op.evaluate(logs, by=[segment, "pick"])
    found = re.findall(r"(\d)\.\w+ has no column '(\w+)'", str(caught.value))
    assert found == [("1", "age"), ("1", "pick"), ("2", "Spend")]


@pytest.mark.parametrize("column", [3, [3], pl.Series([1.0]), True])
def test_what_is_no_column_is_refused(column):
    with pytest.raises(op.OptionError, match="by its name or as a Polars expression"):
        op.scan_logs(LOG, state=column)
