"""The one recurrence behind returns and weights: a running sum within each episode."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints
from offpolicy.errors import require_unit_interval

IntoColumn: TypeAlias = str | pl.Expr
IntoColumns: TypeAlias = IntoColumn | Sequence[IntoColumn]


def as_expr(column: IntoColumn) -> pl.Expr:
    return pl.col(column) if isinstance(column, str) else column


def as_exprs(columns: IntoColumns) -> list[pl.Expr]:
    several = [columns] if isinstance(columns, str | pl.Expr) else columns
    return [as_expr(column) for column in several]


def as_number(column: IntoColumn) -> pl.Expr:
    """A 64-bit float in which null is NaN, so that a gap spoils a sum and is not skipped."""
    return as_expr(column).cast(pl.Float64).fill_null(float("nan"))


def within_episodes(value: pl.Expr, episode: IntoColumns, step: IntoColumn | None) -> pl.Expr:
    return value.over(as_exprs(episode), order_by=step)


def running_sum(
    value: IntoColumn,
    decay: float = 1.0,
    *,
    reverse: bool = False,
    episode: IntoColumns = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """yₜ = xₜ + decay · yₜ₋₁ within each episode, or with yₜ₊₁ if `reverse`.

    It is a true recurrence: dividing a cumulative sum by decayᵗ fails on long episodes.
    """
    require_unit_interval("decay", decay)
    # A literal is one value until it is spread over the rows.
    number = (
        as_number(value) + pl.repeat(0.0, pl.len()) if _is_constant(value) else as_number(value)
    )
    if decay == 0:
        return number
    if decay == 1:
        total = number.cum_sum(reverse=reverse)
    elif reverse:
        total = number.reverse().ewm_sum(alpha=1 - decay).reverse()
    else:
        total = number.ewm_sum(alpha=1 - decay)
    return within_episodes(total, episode, step)


def _is_constant(value: IntoColumn) -> bool:
    return not as_expr(value).meta.root_names()


def running_sum_in_lockstep(
    values: Floats, origins: Ints, running: Ints, decay: float, stride: int
) -> Floats:
    """`running_sum` for rows in order, advancing all episodes together, one step at a time.

    `origins` are the rows at which the sums begin, longest episode first; `running[t]` episodes
    have more than t steps; and `stride` is 1 to go forward or −1 to go back.
    """
    sums, rows, carried = np.empty(len(values)), origins.copy(), np.zeros(len(origins))
    for count in running.tolist():
        rows, carried = rows[:count], carried[:count]
        if decay != 1:
            carried *= decay
        carried += values.take(rows)
        sums[rows] = carried
        rows += stride
    return sums
