"""The transition tables of Gymnasium's toy-text environments."""

from typing import Any

import numpy as np
import polars as pl

from offpolicy.errors import ModelError
from offpolicy.tabular.models.columns import EXPECTED
from offpolicy.tabular.models.conformance import RECORD_IT, Row, checked_start

# These watch, check or draw, and leave each step as it is. A time limit is given as a horizon.
_PASSIVE_WRAPPERS = {
    "AutoResetWrapper",
    "Autoreset",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
    "Wrapper",
}


def read_environment(environment: Any) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The model table and the start table, if they describe the environment as it is given."""
    inner = getattr(environment, "unwrapped", environment)
    rows = _rows(inner)
    _require_passive_wrappers(environment, inner)
    start = checked_start(inner, rows)
    return (
        pl.DataFrame(rows, list(EXPECTED), orient="row", infer_schema_length=None),
        pl.DataFrame({"state": list(start), "probability": np.array([*start.values()], float)}),
    )


def _rows(inner: Any) -> list[Row]:
    # An ending belongs to the transition: Taxi ends in states that also have rows of their own.
    try:
        rows = [
            (int(state), int(action), None if ends else int(after), float(chance), float(reward))
            for state, actions in inner.P.items()
            for action, outcomes in actions.items()
            for chance, after, reward, ends in outcomes
        ]
    except (AttributeError, TypeError, ValueError):
        rows = []
    if not rows:
        raise ModelError(
            f"{type(inner).__name__} has no transition table `P`, with a list of (probability, "
            f"next state, reward, terminated) for each numbered state and action. {RECORD_IT}"
        )
    return rows


def _require_passive_wrappers(layer: Any, inner: Any) -> None:
    """`P` knows nothing of wrappers, and no trial could show that one never changes a step."""
    while layer is not inner and hasattr(layer, "env"):
        for method in ("reset", "step"):
            owner = getattr(getattr(layer, method), "__qualname__", "").partition(".")[0]
            package = getattr(getattr(layer, method), "__module__", "").partition(".")[0]
            if package not in ("gymnasium", "gym") or owner not in _PASSIVE_WRAPPERS:
                raise ModelError(
                    f"The wrapper {type(layer).__name__} can change what {type(inner).__name__} "
                    f"does, and the table `P` would not show it. {RECORD_IT} For the problem "
                    "without its wrappers, give `env.unwrapped`."
                )
        layer = layer.env
