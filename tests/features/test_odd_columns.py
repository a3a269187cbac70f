"""Sample weights on any scale, and lists as other programs write them."""

import polars as pl
import pytest

import offpolicy as op
from tests.features.logs import RULE, customers, figures, scan

LOG = customers(600, lean=0.5)


@pytest.mark.parametrize("scale", [0.001, 1000.0])
def test_the_scale_of_sample_weights_changes_nothing(scale):
    rows = LOG.drop("propensity").with_columns(pl.col("x", "y").round(0), w=pl.lit(scale))
    plain, weighed = (
        op.evaluate(scan(rows, behavior="estimate", **options), RULE)
        for options in ({}, {"sample_weight": "w"})
    )
    assert figures(weighed) == pytest.approx(figures(plain), rel=1e-4)
    assert weighed.models[:, -1].to_numpy() == pytest.approx(plain.models[:, -1].to_numpy())
