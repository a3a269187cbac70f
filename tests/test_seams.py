"""A new estimator, kind of policy or metric needs no change to the package."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.cache.entries import Cache
from offpolicy.estimators import WIS, Estimator
from offpolicy.inference.estimate import mean_of
from offpolicy.inference.trust import FINAL_WEIGHTS
from offpolicy.logs import Column
from offpolicy.policy.kinds import PolicyKind, Target
from offpolicy.sums.statistic import statistic
from tests import oracle
from tests.samples import close, example, shuffled

CALLS = []


@statistic
def first_step_terms(rows, policy, metric):
    CALLS.append(policy)
    episodes = rows.episodes
    weights = np.exp(episodes.first(rows.weights(policy).logarithms))
    return episodes.mean(weights * rows.returns(metric), np.zeros(episodes.segments))


FIRST_STEP = Estimator(
    name="first step",
    statistics=lambda case: [first_step_terms(case.policy, case.metric)],
    estimate=lambda sums, case: mean_of(sums[first_step_terms(case.policy, case.metric)]),
    trust=FINAL_WEIGHTS,
)


@dataclass(frozen=True)
class BoundCoin(Target):
    action: Column
    heads: float

    def probability(self, batch):
        return np.where(batch.numbers(self.action.name) == 1, self.heads, 1 - self.heads)


@dataclass(frozen=True)
class Coin(PolicyKind):
    heads: float

    def bind(self, binding):
        return BoundCoin(binding.column("action", "action"), self.heads)


LOG = example(episodes=900)[0].with_columns(shop=pl.col("episode") % 3)


def expected(heads):
    scored = LOG.with_columns(target=pl.when(action=1).then(heads).otherwise(1 - heads))
    shops = (oracle.episodes_of(scored.filter(shop=shop)) for shop in range(3))
    return [np.mean([oracle.weights(e)[0] * oracle.returns(e, 0.9)[0] for e in s]) for s in shops]


def found(logs, heads, executor=None):
    options = {"gamma": 0.9, "by": "shop", "estimators": [FIRST_STEP], "executor": executor}
    result = op.evaluate(logs, {"coin": Coin(heads)}, **options)
    rows = result.estimates.filter(estimator="first step")
    assert (rows["lower"] < rows["value"]).all()
    return rows["value"].to_list()


@pytest.fixture
def logs(tmp_path):
    shuffled(LOG).write_parquet(tmp_path / "log.parquet")
    return op.scan_logs(tmp_path / "log.parquet", batch_rows=500)


def test_they_work_by_segment(logs):
    assert found(logs, 0.6) == close(expected(0.6))


def test_they_work_from_the_cache(logs, tmp_path):
    for heads, is_new in ((0.6, True), (0.6, False), (0.7, True)):
        CALLS.clear()
        assert found(replace(logs, cache=Cache(tmp_path / "cache")), heads) == close(
            expected(heads)
        )
        assert bool(CALLS) == is_new


def test_they_work_on_dask(logs, client):
    CALLS.clear()
    assert found(logs, 0.6, client.get_executor(pure=False)) == close(expected(0.6))
    assert not CALLS


def test_a_sum_that_was_not_declared_is_an_error():
    forgetful = replace(FIRST_STEP, statistics=WIS.statistics)
    with pytest.raises(KeyError, match="first_step_terms"):
        op.evaluate(LOG, Coin(0.6), estimators=[forgetful])
