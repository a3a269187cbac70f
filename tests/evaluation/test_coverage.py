"""A quick slice of the coverage study, against exact truth."""

import numpy as np
import pytest

import offpolicy as op
from benchmarks.study.cells import CELLS
from benchmarks.study.decisions import false_winners
from benchmarks.study.measure import measure
from benchmarks.study.problems import bandit, icu_sepsis

SLICE = {
    ("Clicks", 10_000),
    ("Rare clicks", 1_000),
    ("Heavy-tailed revenue", 300),
    ("Hidden mass", 2_000),
    ("Clustered clicks", 1_500),
    ("Densities", 300),
    ("Horizon 5, logger's table", 300),
    ("Aliased unequal lengths", 300),
    ("Persistence pays", 2_000),
}


@pytest.mark.parametrize(
    "cell", [c for c in CELLS if (c.name, c.episodes) in SLICE], ids=lambda cell: cell.name
)
def test_intervals_cover_the_truth(cell):
    outcome = measure(cell, seed=1, count=100)
    for coverage in (outcome.value, outcome.difference):
        assert coverage.answered >= 50
        assert coverage.holds
        assert coverage.is_tight or not outcome.is_easy


def test_equal_candidates_seldom_give_a_winner():
    rng = np.random.default_rng(1)
    assert false_winners(bandit(rng, "rare"), 3_000, 80, rng) <= 2


def test_icu_sepsis_refuses_the_optimum_and_covers_a_mild_change(public_data):
    optimum, mild = icu_sepsis(public_data, 1.0, supported=False), icu_sepsis(public_data, 0.1)
    (logs,) = mild.logs(200_000, 1, np.random.default_rng(1))
    result = op.evaluate(logs, {"optimum": optimum.target, "mild": mild.target})
    _, refused, answered = result.headlines.to_dicts()
    assert refused["verdict"] == "insufficient"
    assert answered["lower"] < mild.truths[0] < answered["upper"]
    assert "optimum" in result.unsupported_states["policy"]
