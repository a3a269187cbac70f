"""A new estimator, kind of policy, metric or source needs no change to the package."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.cache.entries import Cache
from offpolicy.estimators import WIS, Estimator
from offpolicy.inference.estimate import mean_of
from offpolicy.inference.trust import FINAL_WEIGHTS
from offpolicy.logs import Column, LazyRows, Part, Source
from offpolicy.policy.kinds import PolicyKind, Target
from offpolicy.sums.statistic import statistic
from tests import oracle
from tests.samples import close, example, shuffled

CALLS, READS = [], []


@statistic
def first_step_terms(rows, policy, metric):
    CALLS.append(policy)
    episodes = rows.episodes
    weights = episodes.first(rows.ratios(policy))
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


class ToyRows(LazyRows):
    """A third of the shuffled log, made by the process that reads it."""

    def __init__(self, third, bonus, is_counted):
        self.third, self.bonus, self.schema = third, bonus, dict(LOG.schema)
        self.count = len(range(third, LOG.height, 3)) if is_counted else None

    def scan(self, columns, keys):
        READS.append(self.third)
        rows = shuffled(LOG).gather_every(3, self.third)
        return rows.lazy().with_columns(pl.col("reward") + self.bonus)


@dataclass(frozen=True)
class ToySource(Source):
    """Counted, it is like a lake table's files, and uncounted like a query's stream."""

    is_counted: bool = True
    bonus: float = 0.0

    def parts(self, expected):
        thirds = (ToyRows(third, self.bonus, self.is_counted) for third in range(3))
        return [Part.of(f"toy {r.third}", r, contents=f"toy {r.third} {r.bonus}") for r in thirds]


def expected(heads, bonus=0.0):
    target = pl.when(action=1).then(heads).otherwise(1 - heads)
    scored = LOG.with_columns(pl.col("reward") + bonus, target=target)
    shops = (oracle.episodes_of(scored.filter(shop=shop)) for shop in range(3))
    return [np.mean([oracle.weights(e)[0] * oracle.returns(e, 0.9)[0] for e in s]) for s in shops]


def found(logs, heads, executor=None):
    options = {"gamma": 0.9, "by": "shop", "estimators": [FIRST_STEP], "executor": executor}
    result = op.evaluate(logs, {"coin": Coin(heads)}, **options)
    rows = result.estimates.filter(estimator="first step")
    assert (rows["lower"] < rows["value"]).all()
    return rows["value"].to_list()


@pytest.fixture(params=[True, False], ids=["counted", "streamed"])
def source(request):
    return ToySource(is_counted=request.param)


def test_they_work_by_segment(source):
    assert found(op.scan_logs(source, batch_rows=500), 0.6) == close(expected(0.6))
    assert found(source, 0.6) == close(expected(0.6))


def test_they_work_from_the_cache(source, tmp_path):
    runs = [(0.6, 0.0, True), (0.6, 0.0, False), (0.7, 0.0, True), (0.7, 1.0, True)]
    for heads, bonus, is_new in runs:
        CALLS.clear()
        READS.clear()
        logs = op.scan_logs(replace(source, bonus=bonus), batch_rows=500)
        logs = replace(logs, cache=Cache(tmp_path / "cache"))
        assert found(logs, heads) == close(expected(heads, bonus))
        assert bool(CALLS) == bool(READS) == is_new


def test_they_work_on_dask(source, client):
    CALLS.clear()
    READS.clear()
    logs = op.scan_logs(source, batch_rows=500)
    assert found(logs, 0.6, client.get_executor(pure=False)) == close(expected(0.6))
    assert not CALLS
    assert not READS


def test_a_sum_that_was_not_declared_is_an_error():
    forgetful = replace(FIRST_STEP, statistics=WIS.statistics)
    with pytest.raises(KeyError, match="first_step_terms"):
        op.evaluate(LOG, Coin(0.6), estimators=[forgetful])
