import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.logs import Batches
from offpolicy.logs.ordering import in_order


@pytest.mark.parametrize(
    "dtype", [pl.Int64, pl.Float64, pl.Decimal(9, 2), pl.Date, pl.Datetime("ns", "UTC")], ids=str
)
def test_episodes_go_by_time_of_any_type_and_then_by_row(dtype):
    times = np.random.default_rng(0).integers(-200, 200, 2000)
    log = pl.DataFrame({"episode": np.arange(2000), "time": pl.Series(times).cast(dtype)})

    def episodes(ordered):
        return [episode for batch in ordered for episode in batch.frame["episode"]]

    with Batches(op.scan_logs(log, batch_rows=100), []) as batches:
        found = in_order(batches, lambda _: [], episodes, "Ordering")
    assert found == sorted(range(2000), key=times.__getitem__)
