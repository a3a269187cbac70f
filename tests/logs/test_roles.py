import inspect
import subprocess
import sys

import polars as pl
import pytest

import offpolicy as op
from offpolicy.roles import LOG_ROLES


def test_scan_logs_takes_and_documents_each_role_as_the_table_has_it():
    parameters = inspect.signature(op.scan_logs).parameters
    for name, role in LOG_ROLES.items():
        assert ("Sequence" in str(parameters[name].annotation)) == role.several
        assert f"{name}: " in op.scan_logs.__doc__


def test_the_help_shows_each_role_without_importing_polars():
    command = [sys.executable, "-X", "importtime", "-m", "offpolicy", "check", "--help"]
    done = subprocess.run(command, capture_output=True, check=True, text=True)
    assert "cyclopts" in done.stderr
    assert "polars" not in done.stderr
    words = " ".join(done.stdout.replace("│", " ").split())
    for name, role in LOG_ROLES.items():
        assert (role.flag or f"--{name.replace('_', '-')}") in words
        assert role.help in words


@pytest.mark.parametrize(
    "feature", ["spend", "Offer", "propensity", pl.col("spend").log1p(), pl.col("offer") == "a"]
)
def test_a_feature_that_is_an_outcome_is_refused(feature):
    rows = pl.DataFrame({"offer": ["a"], "spend": [1.0], "propensity": [0.5], "age": [30]})
    with pytest.raises(op.OptionError, match="must be known before the action"):
        op.scan_logs(rows, bandit=True, action="offer", reward="spend", features=["age", feature])


def test_columns_named_features_and_available_play_no_role_unasked():
    rows = pl.DataFrame({"reward": [1.0, 3.0], "features": [{"a": 1}] * 2, "available": "yes"})
    assert op.check(op.scan_logs(rows, bandit=True)).ok


def test_counts_that_are_no_integers_and_an_empty_side_are_explained():
    logs = op.scan_logs(rows := pl.DataFrame({"user": 1, "reward": [0.0, 1.0]}), bandit=True)
    with pytest.raises(op.OptionError, match="an integer, not 1000"):
        op.scan_logs(rows, batch_rows=1e3)
    with pytest.raises(op.OptionError, match="seed must be a whole number"):
        op.split(logs, seed=None)
    with pytest.raises(op.OptionError, match="holdout must be between 0 and 1"):
        op.split(logs, "0.5")
    with pytest.raises(op.LogError, match="clusters such as users"):
        [side.collect() for side in op.split(logs, cluster="user")]
