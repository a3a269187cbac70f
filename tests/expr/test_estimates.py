"""The aggregate expressions give what `evaluate` and the plain loops give."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given

import offpolicy as op
from tests import oracle
from tests.samples import TARGET, close, example, gammas, log_of, shuffled, small_logs

THREE = ["ois", "wis", "pdis"]


def aggregates(gamma, **roles):
    estimates = [getattr(op.expr, name)("target", gamma=gamma, **roles) for name in THREE]
    return [*estimates, op.expr.ess("target", **roles)]


def long_log(target):
    return log_of(np.random.default_rng(0), [3000] * 12, [[0.5, 0.5]], [target])


@given(small_logs(), gammas)
def test_they_equal_their_loops(case, gamma):
    found = shuffled(case[0]).select(aggregates(gamma)).row(0, named=True)
    for name in THREE:
        assert found[name] == close(oracle.estimate(oracle.episodes_of(case[0]), gamma, name))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("log", "gamma", "roles"),
    [
        (example(episodes=3000)[0], 0.9, {}),
        (example()[0], 1.0, {"sample_weight": "kept"}),
        (example()[0], 0.0, {"log_propensity": pl.col("propensity").log()}),
        (example()[0], 1.0, {"episode": None}),
        (long_log([0.499, 0.501]), 0.999, {}),
        (long_log([0.1, 0.9]), 1.0, {}),
        (long_log([0.1, 0.9]).with_columns(propensity=0.01), 0.5, {}),
        (long_log([0.0, 1.0]), 0.9, {}),
    ],
)
def test_they_equal_evaluate_by_segment(log, gamma, roles, lazy):
    log = shuffled(log.with_columns(shop=pl.col("episode") % 3, kept=1.0 + pl.col("episode") % 2))
    rows = (log.lazy() if lazy else log).group_by("shop").agg(aggregates(gamma, **roles))
    found = rows.lazy().sort("shop").collect()
    logs = op.scan_logs(log, bandit="episode" in roles, **roles)
    result = op.evaluate(logs, TARGET, gamma=gamma, by="shop", estimators=THREE)
    for name in THREE:
        expected = result.estimates.filter(estimator=name)["value"].to_list()
        assert found[name].to_list() == [e and pytest.approx(e, rel=1e-9, abs=0) for e in expected]
    assert found["ess"].to_list() == close(result.diagnostics["ess"][1::2].to_list())


def test_a_missing_value_gives_no_estimate():
    log = example()[0].with_columns(pl.col("target").shift(1))
    assert log.select(aggregates(1.0)).row(0) == (None,) * 4


def test_constants_count_for_every_row():
    log = pl.DataFrame({"target": [0.2, 0.5, 0.8], "propensity": 0.5, "reward": [1.0, 2.0, 6.0]})
    mean = (0.4 * 1 + 1 * 2 + 1.6 * 6) / 3
    expected = [mean, mean, mean, 9 / (0.4**2 + 1 + 1.6**2)]
    for roles in ({"sample_weight": pl.lit(2)}, {"propensity": 0.5}):
        assert list(log.select(aggregates(1.0, episode=None, **roles)).row(0)) == close(expected)
    same = (getattr(op.expr, name)(pl.lit(0.5), 0.5, episode=None) for name in [*THREE, "ess"])
    assert list(log.select(same).row(0)) == close([3.0] * 4)


def test_no_rows_give_no_estimate():
    assert example()[0].clear().select(aggregates(1.0)).row(0) == (None, None, None, 0)
