"""Discounting by time, in the expressions and in `annotate`, against plain sums."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx

import offpolicy as op

START = datetime(2025, 3, 1)


def visits(episodes=30, seed=0):
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        hours = rng.integers(1, 100, rng.integers(1, 12)).cumsum()
        for step, hour in enumerate(hours.tolist()):
            numbers = rng.normal(), 0.5, rng.uniform(0.2, 0.8)
            rows.append((episode, step, hour, START + timedelta(hours=hour), *numbers))
    names = ["episode", "step", "hour", "time", "reward", "propensity", "target"]
    return pl.DataFrame(rows, names, orient="row")


def returns_to_go(log, gamma):
    rows = log.to_dicts()
    return [
        sum(
            gamma ** ((later["hour"] - row["hour"]) / 24) * later["reward"]
            for later in rows
            if later["episode"] == row["episode"] and later["step"] >= row["step"]
        )
        for row in rows
    ]


@pytest.mark.parametrize("gamma", [0, 1e-30, 0.9, 1])
@pytest.mark.parametrize(
    ("span", "time"),
    [("1d", "time"), ("23h60m", "time"), (timedelta(days=1), "time"), (24, "hour"), ("24", "hour")],
)
def test_returns_are_discounted_by_the_time_between_rows(gamma, span, time):
    log = visits().sample(fraction=1, shuffle=True, seed=1)
    expected = approx(returns_to_go(log, gamma), abs=1e-9)
    found = log.select(op.expr.discounted_return(gamma=gamma, gamma_per=span, time=time))
    assert found.to_series().to_list() == expected
    rows = op.annotate(op.scan_logs(log, time=time), gamma=gamma, gamma_per=span).collect()
    assert rows["discounted_return"].to_list() == expected


def test_the_estimates_equal_those_of_rewards_discounted_beforehand():
    log = visits()
    days = (pl.col("hour") - pl.col("hour").min().over("episode")) / 24
    beforehand = log.with_columns(pl.col("reward") * 0.8**days)
    for estimate in (op.expr.ois, op.expr.wis, op.expr.pdis):
        found = log.reverse().select(estimate("target", gamma=0.8, gamma_per="1d")).item()
        assert found == approx(beforehand.select(estimate("target")).item())


def test_a_very_long_episode_does_not_underflow():
    log = pl.DataFrame({"episode": 0, "time": np.arange(100_000) * 2, "reward": 1.0})
    found = log.select(op.expr.discounted_return(gamma=0.5, gamma_per=1, step="time"))
    assert found.to_series()[:-50].to_numpy() == approx(4 / 3)


def test_an_unknown_time_spoils_the_rows_before_it():
    log = pl.DataFrame({"episode": 0, "step": range(4), "time": [0, None, 2, 3], "reward": 1.0})
    found = log.select(op.expr.discounted_return(gamma=0.5, gamma_per=1)).to_series()
    assert found.to_list() == approx([np.nan, np.nan, 1.5, 1], nan_ok=True)


@pytest.mark.parametrize(("span", "time"), [(1, "time"), ("1d", "hour")])
def test_a_span_of_the_other_kind_is_never_guessed_at(span, time):
    with pytest.raises(pl.exceptions.PolarsError):
        visits().select(op.expr.discounted_return(gamma=0.5, gamma_per=span, time=time))
    with pytest.raises(op.OptionError, match=f"Column '{time}' holds"):
        op.annotate(op.scan_logs(visits(), time=time), gamma=0.5, gamma_per=span)


@pytest.mark.parametrize("span", ["1mo", "day", "", "0d", 0, -1, True, "nan", "999999999w"])
def test_bad_spans_are_refused(span):
    with pytest.raises(op.OptionError, match="gamma_per takes a span"):
        op.expr.discounted_return(gamma_per=span)


@pytest.mark.parametrize("batch_rows", [20, 1000])
def test_annotate_refuses_time_that_runs_backwards(batch_rows):
    wrong = pl.when(episode=29, step=1).then(pl.lit(START)).otherwise("time")
    logs = op.scan_logs(visits().with_columns(time=wrong), batch_rows=batch_rows)
    with pytest.raises(op.LogError, match="earlier than at the step before"):
        op.annotate(logs, gamma=0.5, gamma_per="1d")
    with pytest.raises(op.OptionError, match="--time"):
        op.annotate(visits().drop("time"), gamma=0.5, gamma_per="1d")


def test_the_command_reads_times_from_text(cli, tmp_path):
    log, out = tmp_path / "log.csv", tmp_path / "out.parquet"
    visits().write_csv(log)
    assert cli("annotate", log, "--gamma", 0.9, "--gamma-per", "1d", "--out", out).code == 0
    expected = approx(returns_to_go(visits(), 0.9), abs=1e-9)
    assert pl.read_parquet(out)["discounted_return"].to_list() == expected
