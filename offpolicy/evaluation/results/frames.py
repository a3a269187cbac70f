"""Assembling result tables from blocks of rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

_OWN_NAMES = {
    *(
        "policy",
        "estimator",
        "headline",
        "value",
        "std_error",
        "lower",
        "upper",
        "verdict",
        "reason",
    ),
    *("baseline", "difference", "relative", "relative_lower", "relative_upper", "decision"),
    *("episodes", "steps", "ess", "mean_weight", "max_weight_share", "unseen", "missed"),
    *("truncated_share", "step", "run", "finished", "metric", "no_worse", "odds_ratio", "held_by"),
}


def by_segment(
    blocks: Sequence[Mapping[str, Any]], schema: Mapping[str, Any], segments: pl.DataFrame
) -> pl.DataFrame:
    """A table that lists every block's row for each segment in turn, after the `by` columns.

    A block's cell is one value for all segments, or one for each. Undefined numbers become null.
    """
    count = max(1, segments.height)
    columns = [
        _column(name, [b[name] for b in blocks], dtype, count) for name, dtype in schema.items()
    ]
    keys = segments[np.repeat(np.arange(count), len(blocks))] if segments.width else segments
    return pl.DataFrame([*keys, *columns])


def named_apart(segments: pl.DataFrame) -> pl.DataFrame:
    """The segments, with the prefix `by_` on a name that any result table has for itself."""
    return segments.rename(
        {name: f"by_{name}" for name in _OWN_NAMES.intersection(segments.columns)}
    )


def beside(keys: pl.DataFrame, measures: pl.DataFrame, role: str) -> pl.DataFrame:
    """The user's key columns and then ours; a key that has one of our names gets a prefix."""
    renamed = (key.alias(f"{role}_{key.name}") if key.name in measures else key for key in keys)
    return pl.DataFrame([*renamed, *measures])


def finite(name: str, numbers: np.ndarray) -> pl.Series:
    """A column in which null stands for whatever is not a finite number."""
    return pl.Series(name, np.where(np.isfinite(numbers), numbers, np.nan), nan_to_null=True)


def _column(name: str, cells: Sequence[Any], dtype: Any, count: int) -> pl.Series:
    is_number = dtype in (pl.Float64, pl.Int64)
    grid = np.empty((count, len(cells)), dtype=float if is_number else object)
    for index, cell in enumerate(cells):
        grid[:, index] = cell
    if is_number:
        return finite(name, grid.ravel()).cast(dtype)
    return pl.Series(name, grid.ravel().tolist(), dtype)
