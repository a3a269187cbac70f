"""The one recurrence behind returns and weights: a running sum within each episode."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import polars as pl

from offpolicy.errors import require_unit_interval
from offpolicy.expr.time_spans import SpanSource, in_spans, time_span

IntoColumn: TypeAlias = str | pl.Expr
IntoNumber: TypeAlias = IntoColumn | float
IntoColumns: TypeAlias = IntoColumn | Sequence[IntoColumn]

_ROWS_WORTH_DOUBLING = 5_000
_VALUE, _STEP = pl.col("value"), pl.col("step")
_EPISODE = (_STEP == 0).cum_sum()
# Polars decays over whole ticks. After so many half-lives, nothing of a float is left.
_TICKS_PER_HALF_LIFE, _MOST_HALF_LIVES = 1 << 36, 1_100


def as_expr(column: IntoNumber) -> pl.Expr:
    if isinstance(column, pl.Expr):
        return column
    return pl.col(column) if isinstance(column, str) else pl.lit(column)


def as_exprs(columns: IntoColumns) -> list[pl.Expr]:
    several = [columns] if isinstance(columns, str | pl.Expr) else columns
    return [as_expr(column) for column in several]


def as_number(column: IntoNumber) -> pl.Expr:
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
    """A decaying sum within each episode: yₜ = xₜ + decay · yₜ₋₁, or with yₜ₊₁ if `reverse`.

    It is a true recurrence: dividing a cumulative sum by decayᵗ fails on long episodes.
    """
    require_unit_interval("decay", decay)
    number = by_row(value)
    if decay == 0:
        return number
    if decay == 1:
        total = number.cum_sum(reverse=reverse)
    elif reverse:
        total = number.reverse().ewm_sum(alpha=1 - decay).reverse()
    else:
        total = number.ewm_sum(alpha=1 - decay)
    return within_episodes(total, episode, step)


def spans_elapsed(
    time: IntoColumn, gamma_per: SpanSource, episode: IntoColumns, step: IntoColumn | None
) -> pl.Expr:
    """The time since the episode's first row, in spans of `gamma_per`; NaN if it is unknown."""
    since = within_episodes(as_expr(time) - as_expr(time).first(), episode, step)
    return as_number(in_spans(since, time_span(gamma_per)))


def timed_sum_to_go(
    value: IntoColumn, decay: float, elapsed: pl.Expr, episode: IntoColumns, step: IntoColumn | None
) -> pl.Expr:
    """yₜ = xₜ + decay^(elapsedₜ₊₁ − elapsedₜ) · yₜ₊₁ within each episode.

    It is NaN before a time that is unknown or runs backwards.
    """
    later = elapsed.reverse()
    gap = (later.shift() - later).fill_null(0.0)
    is_known = (gap >= 0) & gap.is_not_nan()
    rate = -math.log2(decay) if decay else 1e300
    half_lives = pl.when(is_known).then(gap * rate).otherwise(0.0).clip(0, _MOST_HALF_LIVES)
    ticks = (half_lives * _TICKS_PER_HALF_LIFE).round().cast(pl.Int64).cum_sum()
    number = pl.when(is_known).then(by_row(value).reverse()).otherwise(math.nan)
    total = number.ewm_sum_by(ticks, half_life=f"{_TICKS_PER_HALF_LIFE}i").reverse()
    return within_episodes(total, episode, step)


def by_row(value: IntoColumn) -> pl.Expr:
    """A literal is one value until it is spread over the rows."""
    is_constant = not as_expr(value).meta.root_names()
    return as_number(value) + pl.repeat(0.0, pl.len()) if is_constant else as_number(value)


def running_sum_in_order(
    values: pl.Series, steps: pl.Series, longest: int, decay: float, reverse: bool
) -> pl.Series:
    """`running_sum` for rows in order, whose `steps` count from 0 to below `longest`."""
    if len(values) < _ROWS_WORTH_DOUBLING or decay == 0:
        rounds = [running_sum("value", decay, reverse=reverse, episode=_EPISODE, step=None)]
    else:
        rounds = [_doubling(k, decay, reverse) for k in _distances(longest)]
    return _after(rounds, values, steps)


def running_product_in_order(values: pl.Series, steps: pl.Series, longest: int) -> pl.Series:
    """yₜ = x₀ ⋯ xₜ for such rows. It spares a logarithm and an exponential, but may overflow."""
    if len(values) < _ROWS_WORTH_DOUBLING:
        rounds = [within_episodes(_VALUE.cum_prod(), _EPISODE, None)]
    else:
        rounds = [_product_doubling(k) for k in _distances(longest)]
    return _after(rounds, values, steps)


def _after(rounds: list[pl.Expr], values: pl.Series, steps: pl.Series) -> pl.Series:
    query = pl.DataFrame({"value": values, "step": steps}).lazy()
    for each in rounds:
        query = query.with_columns(each)
    return query.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())["value"]


def _distances(longest: int) -> list[int]:
    """Rounds that join rows 1, 2, 4, … steps apart give a running total (Hillis & Steele, 1986).

    Unlike a window, they have no cost for each episode.
    """
    return [1 << power for power in range((longest - 1).bit_length())]


@lru_cache(maxsize=256)
def _doubling(k: int, decay: float, reverse: bool) -> pl.Expr:
    """Each row's partial sum, plus decayᵏ times that of the row k steps away in its episode."""
    return _VALUE + _partner(_VALUE if decay == 1 else _VALUE * decay**k, k, reverse, 0.0)


@lru_cache(maxsize=64)
def _product_doubling(k: int) -> pl.Expr:
    return _VALUE * _partner(_VALUE, k, False, 1.0)


def _partner(value: pl.Expr, k: int, reverse: bool, nothing: float) -> pl.Expr:
    """The value k rows before, or after if `reverse`; `nothing` if that is in another episode."""
    # Of two rows k apart, the later one's step tells whether they share an episode.
    together = (_STEP.shift(-k, fill_value=0) if reverse else _STEP) >= k
    other = value.shift(-k if reverse else k, fill_value=nothing)
    return pl.when(together).then(other).otherwise(nothing)
