import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.logs import Batches
from offpolicy.policies import always, chosen, probabilities
from offpolicy.policy.unsupported import unsupported
from offpolicy.policy.weighting import Weighting

ROWS = 600
WARY = probabilities({1: "p1", 2: "p2"}, rest=0)
UNIFORM = probabilities({1: 1 / 3, 2: 1 / 3}, rest=0)


def wary_log(writers):
    """Where `barred`, the logger never takes action 1."""
    rng = np.random.default_rng(0)
    barred = rng.random(ROWS) < 0.04
    return pl.DataFrame(
        {
            "barred": barred,
            "action": np.where(barred, rng.choice([0, 2], ROWS), rng.integers(3, size=ROWS)),
            "reward": rng.normal(size=ROWS),
            "p1": np.where(barred, 0, 1 / 3),
            "p2": np.where(barred, 1 / 2, 1 / 3),
            "writer": rng.choice(writers, ROWS),
            "one": 1,
        }
    )


@pytest.mark.parametrize(("writers", "other"), [(["a"], UNIFORM), (["a", "b"], WARY)])
def test_actions_that_no_logger_of_the_log_can_take_are_unseen(writers, other):
    log = wary_log(writers)
    logs = op.scan_logs(log, bandit=True, behavior={"a": WARY, "b": other}, logger="writer")
    policies = {"table": always(1), "column": chosen("one"), "mixed": chosen("one", epsilon=0.6)}
    unseen = dict(op.evaluate(logs, policies).diagnostics["policy", "unseen"].rows())
    barred = sum(log["barred"]) / ROWS
    for name, chance in {"table": 1, "column": 1, "mixed": 0.4 + 0.6 / 3}.items():
        assert unseen[name] == pytest.approx(chance * barred)


def test_a_logger_covers_nothing_after_an_action_that_it_cannot_take():
    log = pl.DataFrame(
        {
            "episode": [0, 0, 1, 1],
            "step": [0, 1, 0, 1],
            "action": [0, 0, 1, 1],
            "reward": 0.0,
            "writer": ["a", "a", "b", "b"],
            "zero": 0,
            "one": 1,
        }
    )
    logs = op.scan_logs(log, behavior={"a": chosen("zero"), "b": chosen("one")}, logger="writer")
    weighting = Weighting.of(logs, {"new": chosen("one")})
    with Batches(logs, weighting.columns, None) as batches:
        (mass,) = batches.map(
            lambda batch: unsupported(batch, weighting.targets["new"], weighting.logger), "Testing"
        )
    assert mass.tolist() == [0, 1, 0, 0]
