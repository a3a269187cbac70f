"""A uniform experiment in which action 1 earns 1 more on average, with policies in columns."""

import numpy as np
import polars as pl

_rng = np.random.default_rng(0)
_uplift, _action = _rng.normal(1, 1, 2000), _rng.integers(2, size=2000)
_noise = _rng.normal(5, 1, 2000)
MAIL = (
    pl.DataFrame({"uplift": _uplift, "action": _action, "reward": _noise + _action * _uplift})
    .with_columns(pick=(pl.col("uplift") > 0).cast(pl.Int64), p=1 / (1 + (-pl.col("uplift")).exp()))
    .with_columns(
        agrees=pl.col("pick") == pl.col("action"), both=pl.concat_list(1 - pl.col("p"), "p")
    )
)
