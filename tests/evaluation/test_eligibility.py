"""An arm that some customers could not get, where only the propensities say so."""

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.policies import always, chosen, probabilities
from tests.samples import assert_same_result, close, row

ROWS = 20_000
EVEN = [1 / 3] * 3, [0.5, 0.5, 0]
TABLE = pl.DataFrame(
    {"state": [0, 1, 1], "action": ["c", "a", "c"], "probability": [1.0, 0.5, 0.5]}
)


def offers(usual, dormant, digits=17):
    """No offer has any effect, and 3% of the accounts are dormant and spend nothing."""
    rng = np.random.default_rng(0)
    is_dormant = rng.random(ROWS) < 0.03
    chances = np.where(is_dormant[:, None], dormant, usual)
    action = (rng.random((ROWS, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return pl.DataFrame(
        {
            "dormant": is_dormant,
            "state": rng.integers(2, size=ROWS),
            "action": np.array(list("abc"))[action],
            "propensity": chances[np.arange(ROWS), action].round(digits),
            "reward": ~is_dormant * rng.normal(10, 3, ROWS),
            "risky": np.where(is_dormant, "c", "a"),
            "careful": np.where(is_dormant, "a", "c"),
        }
    )


def evaluated(log, policy, batch_rows=ROWS, **options):
    return op.evaluate(
        op.scan_logs(log, bandit=True, batch_rows=batch_rows), {"target": policy}, **options
    )


@pytest.mark.parametrize(
    "logger", [EVEN, (*EVEN, 2), ([0.5, 0.25, 0.25], [2 / 3, 1 / 3, 0])], ids=str
)
@pytest.mark.parametrize(
    ("policy", "on_the_third"),
    [
        (always("c"), 1.0),
        (chosen("risky"), 1.0),
        (chosen("careful", epsilon=0.3), 0.1),
        (probabilities({"c": 0.8}, rest="a"), 0.8),
        (TABLE, 1 - pl.col("state") / 2),
    ],
    ids=["always", "chosen", "exploring", "probabilities", "table"],
)
def test_an_arm_that_a_row_could_not_get_is_unseen_there(logger, policy, on_the_third):
    log = offers(*logger)
    result = evaluated(log, policy)
    expected = log.select((pl.col("dormant") * on_the_third).mean()).item()
    assert result.diagnostics["unseen"][1] == close(expected)
    assert result.lifts["lower"][0] < 0 < result.lifts["upper"][0]


@pytest.mark.parametrize(
    ("logger", "policy"),
    [
        (EVEN, chosen("careful")),
        (EVEN, always("a")),
        (([1 / 3] * 3, [0.5, 0.25, 0.25]), always("c")),
        # Once rounded, these add up to 1 without the third arm, and to 1.01 with it.
        (([1 / 3] * 3, [2 / 3, 1 / 6, 1 / 6], 2), always("c")),
    ],
)
def test_nothing_is_unseen_if_the_logger_could_follow_the_policy(logger, policy):
    assert evaluated(offers(*logger), policy).diagnostics["unseen"][1] == 0


def test_it_goes_by_segment_and_sample_weight_in_any_batches():
    log = offers(*EVEN).with_columns(sample_weight=1 + pl.col("state")).sort("dormant", "action")
    log = log.with_columns(region=pl.col("dormant") | (pl.int_range(ROWS) % 2 == 0))
    result = evaluated(log, chosen("risky"), by="region")
    own = log.filter("region")
    share = np.average(own["dormant"], weights=own["sample_weight"])
    assert result.diagnostics.filter(policy="target")["unseen"].to_list() == close([0, share])
    assert_same_result(result, evaluated(log, chosen("risky"), 3000, by="region"))
    assert row(result.overall)["verdict"] == "caution"
