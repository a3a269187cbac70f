"""The estimates of version 0.1.0 still stand. The changelog lists how intervals have changed."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.evaluation import pinned

KEYS = ["case", "shop", "policy"]


@pytest.fixture(scope="module")
def found():
    return pinned.results()


def released(table):
    return pl.read_parquet(pinned.FOLDER / f"{table}.parquet")


def assert_kept(found, expected, keys, figures):
    rows = expected.select(keys).join(found, keys, "left", nulls_equal=True, maintain_order="left")
    assert_frame_equal(rows[figures], expected[figures], rel_tol=1e-9, abs_tol=1e-9)


def test_every_estimate_and_error_is_that_of_the_release(found):
    keys = [*KEYS, "estimator"]
    assert_kept(found["estimates"], released("estimates"), keys, ["value", "std_error"])


def test_the_weights_are_those_of_the_release(found):
    figures = ["episodes", "steps", "mean_weight", "max_weight_share", "unseen"]
    assert_kept(found["diagnostics"], released("diagnostics"), KEYS, figures)
    for table in ("ess_by_step", "heaviest_episodes"):
        assert_frame_equal(found[table], released(table), rel_tol=1e-9, abs_tol=1e-9)


def test_a_comparison_by_the_same_estimator_has_the_same_difference(found):
    keys = [*KEYS, "baseline", "estimator"]
    expected = released("comparisons").join(found["comparisons"], keys, "semi", nulls_equal=True)
    assert expected.height > 15
    assert_kept(found["comparisons"], expected, keys, ["difference", "std_error"])
