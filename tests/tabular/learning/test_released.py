"""Tables that the first release learned from `log.parquet`, 60 random walks, still open whole."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import offpolicy as op

FOLDER = Path(__file__).parents[2] / "released" / "learning"
LOG = FOLDER / "log.parquet"
pytestmark = pytest.mark.parametrize("suffix", ["parquet", "csv"])


def test_a_policy_opens_whole(suffix):
    stored, policy = (
        pl.read_parquet(FOLDER / "policy.parquet"),
        op.Policy(FOLDER / f"policy.{suffix}"),
    )
    assert policy.table.rows() == stored.drop("trained_on").rows()
    assert policy.trained_on == stored["trained_on"][0]


def test_its_training_log_is_recognised(suffix):
    def lower(log):
        result = op.evaluate(log, {"stored": FOLDER / f"policy.{suffix}"})
        return result.headlines.filter(policy="stored")["lower"].item()

    log, other = pl.read_parquet(LOG), op.simulate("random-walk", episodes=2000, seed=1)
    assert lower(other) is not None
    assert lower(pl.concat([other.filter(pl.col("episode") >= 60), log])) is None
    assert (
        op.learn(LOG).policy["trained_on"][0] == op.Policy(FOLDER / f"policy.{suffix}").trained_on
    )


def test_a_value_table_carries_on_as_one_run(suffix):
    later = op.simulate("random-walk", episodes=40, seed=1).with_columns(pl.col("episode") + 60)
    carried = op.values(later, method="td", initial=FOLDER / f"values.{suffix}")
    whole = op.values(pl.concat([pl.read_parquet(LOG), later]), method="td")
    assert_frame_equal(carried.values, whole.values, rel_tol=1e-9)
