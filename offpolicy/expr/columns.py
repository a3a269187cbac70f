"""Returns, first-visit flags, ratios and weights: one value for each row."""

import polars as pl

from offpolicy.errors import require_unit_interval
from offpolicy.expr.time_spans import SpanSource, in_spans, time_span
from offpolicy.expr.windows import (
    IntoColumn,
    IntoColumns,
    IntoNumber,
    as_expr,
    as_exprs,
    as_number,
    running_sum,
    timed_sum_to_go,
    within_episodes,
)


def discounted_return(
    reward: IntoColumn = "reward",
    *,
    gamma: float = 1.0,
    gamma_per: SpanSource | None = None,
    time: IntoColumn = "time",
    episode: IntoColumns = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """The return from each row to the end of its episode: Gₜ = rₜ + γ Gₜ₊₁.

    With `gamma_per`, such as "1d", γ applies to that span of `time` and not to a row.
    """
    require_unit_interval("gamma", gamma)
    if gamma_per is None:
        total = running_sum(reward, gamma, reverse=True, episode=episode, step=step)
    else:
        since = as_expr(time) - as_expr(time).min()
        elapsed = as_number(in_spans(since, time_span(gamma_per)))
        total = timed_sum_to_go(reward, gamma, elapsed, episode, step)
    return total.alias("discounted_return")


def first_visit(
    state: IntoColumns = "state",
    *,
    episode: IntoColumns = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """Whether a row is its episode's first in that state."""
    visit = [*as_exprs(episode), *as_exprs(state)]
    if step is None:
        fields = (column.alias(str(index)) for index, column in enumerate(visit))
        key = pl.struct(fields) if len(visit) > 1 else visit[0]
        return key.is_first_distinct().alias("first_visit")
    (order,) = as_exprs(step)
    return (order == within_episodes(order.min(), visit, None)).alias("first_visit")


def first_visit_pair(
    state: IntoColumns = "state",
    action: IntoColumn = "action",
    *,
    episode: IntoColumns = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """Whether a row is its episode's first with that state and action."""
    pair = [*as_exprs(state), action]
    return first_visit(pair, episode=episode, step=step).alias("first_visit_pair")


def log_ratio(
    target: IntoColumn,
    propensity: IntoNumber = "propensity",
    *,
    log_propensity: IntoColumn | None = None,
) -> pl.Expr:
    """The logarithm of `ratio`. It is −∞ where the policy never takes the logged action."""
    logger = as_number(propensity).log() if log_propensity is None else as_number(log_propensity)
    return (as_number(target).log() - logger).alias("log_ratio")


def ratio(target: IntoColumn, propensity: IntoNumber = "propensity") -> pl.Expr:
    """The importance ratio of each row: ρₜ = target / propensity.

    `target` is the new policy's probability of the logged action.
    """
    return (as_number(target) / as_number(propensity)).alias("ratio")


def log_weight(
    target: IntoColumn,
    propensity: IntoNumber = "propensity",
    *,
    log_propensity: IntoColumn | None = None,
    episode: IntoColumns = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """The logarithm of `weight`, which neither overflows nor underflows on long episodes."""
    ratios = log_ratio(target, propensity, log_propensity=log_propensity)
    return running_sum(ratios, episode=episode, step=step).alias("log_weight")


def log_weight_to_go(
    target: IntoColumn,
    propensity: IntoNumber = "propensity",
    *,
    log_propensity: IntoColumn | None = None,
    episode: IntoColumns = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """The logarithm of `weight_to_go`, which neither overflows nor underflows."""
    ratios = log_ratio(target, propensity, log_propensity=log_propensity)
    return running_sum(ratios, reverse=True, episode=episode, step=step).alias("log_weight_to_go")


def weight(
    target: IntoColumn,
    propensity: IntoNumber = "propensity",
    *,
    episode: IntoColumns = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """The importance weight of the episode up to and including each row: wₜ = ρ₀ ⋯ ρₜ.

    On long episodes it can leave the range of floats; `log_weight` cannot.
    """
    return log_weight(target, propensity, episode=episode, step=step).exp().alias("weight")


def weight_to_go(
    target: IntoColumn,
    propensity: IntoNumber = "propensity",
    *,
    episode: IntoColumns = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """The importance weight of the return from each row on: the product of ρₜ to the last ρ."""
    logarithm = log_weight_to_go(target, propensity, episode=episode, step=step)
    return logarithm.exp().alias("weight_to_go")
