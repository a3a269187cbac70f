"""The thresholds at which a model is withheld or leads, each from both sides."""

import numpy as np
import polars as pl
import pytest

from benchmarks.long.problems import machine
from offpolicy.markov.on_features import Findings
from offpolicy.markov.question import Question
from offpolicy.markov.withholding import failed_tests, too_thin
from tests.markov.oracle import evaluated, headline, model_row


@pytest.mark.parametrize(("thin", "withheld"), [(0.045, False), (0.055, True)])
def test_a_twentieth_may_be_thin(thin, withheld):
    assert too_thin(np.array([thin]), False).where.item() == withheld


@pytest.mark.parametrize(("rows", "withheld"), [(2, True), (3, False)])
def test_three_rows_make_a_pair_known(rows, withheld):
    log = pl.DataFrame({"episode": np.arange(600) // 3, "state": np.arange(600) % 3, "action": 0})
    is_rare = (pl.col("episode") < rows) & (pl.col("state") == 0)
    log = log.with_columns(action=is_rare * 1, reward=np.random.default_rng(0).random(600))
    log = log.with_columns(propensity=pl.when(is_rare).then(0.01).otherwise(0.99))
    policy = pl.DataFrame({"state": [0, 1, 2], "action": [1, 0, 0], "probability": 1.0})
    reason = model_row(evaluated(log, policy))["reason"]
    assert ("fewer than" in reason) == withheld


@pytest.mark.parametrize(("z", "withheld"), [(2.0, False), (2.11, True)])
def test_one_test_fires_on_four_logs_in_a_hundred(z, withheld):
    scores = 10 * np.tile([1.0, -1.0], 5000) + 10 * z / 100
    assert failed_tests(scores[None, :, None], {"it": 1}).where.item() == withheld


@pytest.mark.parametrize(("gap", "withheld"), [(1.8, False), (2.2, True)])
def test_two_maps_may_lie_two_errors_apart(gap, withheld):
    found = Findings(1, 1024)
    found.values[:], found.influences[:] = 0.0, np.tile([1.0, -1.0], 512) / 32
    found.values[-2], found.ess[:] = gap, 100
    faults = found.answer(Question(1.0, False, False, 10, 9, False)).faults
    assert any(np.any(fault.where) for fault in faults) == withheld


@pytest.mark.parametrize(("share", "leader"), [(0.06, "wdr"), (0.11, "model")])
def test_the_model_leads_once_it_halves_the_interval(share, leader):
    world = machine()
    policy = world.table((1 - share) * world.logger + share * world.target)
    result = evaluated(world.log(2000, 0, steps=60), policy)
    own, robust = model_row(result), result.estimates.filter(estimator="wdr").row(0, named=True)
    ratio = (own["upper"] - own["lower"]) / (robust["upper"] - robust["lower"])
    assert (0.25 < ratio < 1, headline(result)["estimator"]) == (True, leader), ratio
