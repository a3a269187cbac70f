import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.logs import Batch


@pytest.mark.parametrize("scale", [1, 2**30, 2**59])
@pytest.mark.parametrize("episodes", [1, 40, 300])
def test_a_batch_has_the_first_visits_of_the_public_expression(scale, episodes):
    rng = np.random.default_rng(0)
    starts = np.append(0, np.sort(rng.choice(np.arange(1, 300), episodes - 1, replace=False)))
    state = rng.integers(6, size=300) * scale
    log = pl.DataFrame({"episode": starts.searchsorted(np.arange(300), "right"), "state": state})
    codes, rows, is_first = Batch(log, (), starts).visits(state)
    expected = log.select(op.expr.first_visit(step=None)).to_series().to_numpy()
    assert rows.tolist() == sorted(range(300), key=state.__getitem__)
    assert (codes == state[rows]).all()
    assert (is_first == expected[rows]).all()
