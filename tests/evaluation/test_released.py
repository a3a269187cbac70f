"""What version 0.1.0 computed still stands, apart from what the changelog lists."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.evaluation import pinned


@pytest.fixture(scope="module")
def found():
    return pinned.results()


@pytest.mark.parametrize("table", pinned.TABLES)
def test_results_equal_those_of_the_release(found, table):
    expected = pl.read_parquet(pinned.FOLDER / f"{table}.parquet")
    assert_frame_equal(found[table], expected, rel_tol=1e-9, abs_tol=1e-9)
