"""The transition tables of Gymnasium's toy-text environments."""

from typing import Any

import numpy as np
import polars as pl

from offpolicy.errors import ModelError
from offpolicy.tabular.models.columns import EXPECTED


def read_environment(environment: Any) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """The model table and the start table. Wrappers, such as a time limit, are left out."""
    inner = getattr(environment, "unwrapped", environment)
    if not isinstance(getattr(inner, "P", None), dict):
        raise ModelError(
            f"{type(inner).__name__} has no transition table `P`. Record it with `simulate`, and "
            "give the log to `Model.from_logs`."
        )
    # An ending belongs to the transition: Taxi ends in states that also have rows of their own.
    rows = [
        (int(state), int(action), None if ends else int(successor), float(chance), float(reward))
        for state, actions in inner.P.items()
        for action, outcomes in actions.items()
        for chance, successor, reward, ends in outcomes
    ]
    table = pl.DataFrame(rows, list(EXPECTED), orient="row", infer_schema_length=None)
    start = getattr(inner, "initial_state_distrib", None)
    if start is None:
        return table, None
    return table, pl.DataFrame({"state": np.arange(len(start)), "probability": start})
