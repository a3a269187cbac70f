"""Estimates as aggregate expressions, for `select` and `group_by().agg()`.

They take rows in any order, and equal those of `evaluate`, without its checks and intervals. A
group must hold whole episodes. Pass `episode=None` if every row is an episode of its own. With
`gamma_per`, γ applies to that span of `time` and not to a row.
"""

from dataclasses import dataclass

import polars as pl

from offpolicy.errors import require_unit_interval
from offpolicy.expr.columns import log_ratio
from offpolicy.expr.time_spans import SpanSource
from offpolicy.expr.windows import (
    IntoColumn,
    IntoColumns,
    IntoNumber,
    as_number,
    by_row,
    running_sum,
    spans_elapsed,
    within_episodes,
)


@dataclass(frozen=True)
class _Episodes:
    """Expressions over rows, from which the aggregates take one value for each episode."""

    log_ratio: pl.Expr
    episode: IntoColumns | None
    step: IntoColumn | None
    sample_weight: IntoColumn | None

    @property
    def log_weight(self) -> pl.Expr:
        """Each row's log wₜ, with the sample weight multiplied in."""
        own = self.running(self.log_ratio)
        return own if self.sample_weight is None else own + as_number(self.sample_weight).log()

    @property
    def shares(self) -> pl.Expr:
        """Each episode's share of the last weights, which cannot overflow."""
        final = self.last(self.log_weight)
        relative = (final - final.max()).exp()
        return relative / relative.sum()

    @property
    def count(self) -> pl.Expr:
        """n: the number of episodes, or the sum of their sample weights."""
        if self.sample_weight is None:
            return self.last(by_row(self.log_ratio)).len()
        return self.last(by_row(self.sample_weight)).sum()

    def running(self, value: pl.Expr) -> pl.Expr:
        if self.episode is None:
            return by_row(value)
        return running_sum(value, episode=self.episode, step=self.step)

    def log_discount(self, gamma: float, per: SpanSource | None, time: IntoColumn) -> pl.Expr:
        """log γᵗ, where t counts rows or else spans of time."""
        require_unit_interval("gamma", gamma)
        t = self._within(pl.int_range(pl.len()), 0)
        if per is not None and self.episode is not None:
            t = spans_elapsed(time, per, self.episode, self.step)
        return pl.when(t > 0).then(t * pl.lit(float(gamma)).log()).otherwise(0.0)

    def returns(self, reward: IntoColumn, log_discount: pl.Expr) -> pl.Expr:
        return self.last(self.running(as_number(reward) * log_discount.exp()))

    def last(self, value: pl.Expr) -> pl.Expr:
        is_last = self._within(pl.int_range(1, pl.len() + 1) == pl.len(), True)
        return value if self.episode is None else value.filter(is_last)

    def _within(self, value: pl.Expr, at_one_step: object) -> pl.Expr:
        if self.episode is None:
            return pl.lit(at_one_step)
        return within_episodes(value, self.episode, self.step)


def _total(log_factor: pl.Expr, value: pl.Expr) -> pl.Expr:
    """Σ exp(log_factor) · value, in which a factor too large for a float does not spoil a 0."""
    return pl.when(value != 0).then(log_factor.exp() * value).otherwise(0.0).sum()


def _defined(estimate: pl.Expr, name: str) -> pl.Expr:
    return pl.when(estimate.is_finite()).then(estimate).alias(name)


def ois(
    target: IntoColumn,
    propensity: IntoNumber = "propensity",
    reward: IntoColumn = "reward",
    *,
    gamma: float = 1.0,
    gamma_per: SpanSource | None = None,
    time: IntoColumn = "time",
    log_propensity: IntoColumn | None = None,
    sample_weight: IntoColumn | None = None,
    episode: IntoColumns | None = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """Ordinary importance sampling, Σ wG / n; null if it is too large to be a number."""
    ratios = log_ratio(target, propensity, log_propensity=log_propensity)
    rows = _Episodes(ratios, episode, step, sample_weight)
    returns = rows.returns(reward, rows.log_discount(gamma, gamma_per, time))
    return _defined(_total(rows.last(rows.log_weight), returns) / rows.count, "ois")


def wis(
    target: IntoColumn,
    propensity: IntoNumber = "propensity",
    reward: IntoColumn = "reward",
    *,
    gamma: float = 1.0,
    gamma_per: SpanSource | None = None,
    time: IntoColumn = "time",
    log_propensity: IntoColumn | None = None,
    sample_weight: IntoColumn | None = None,
    episode: IntoColumns | None = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """Weighted importance sampling, Σ wG / Σ w; null if no episode has any weight."""
    ratios = log_ratio(target, propensity, log_propensity=log_propensity)
    rows = _Episodes(ratios, episode, step, sample_weight)
    returns = rows.returns(reward, rows.log_discount(gamma, gamma_per, time))
    return _defined(pl.when(rows.count > 0).then((rows.shares * returns).sum()), "wis")


def pdis(
    target: IntoColumn,
    propensity: IntoNumber = "propensity",
    reward: IntoColumn = "reward",
    *,
    gamma: float = 1.0,
    gamma_per: SpanSource | None = None,
    time: IntoColumn = "time",
    log_propensity: IntoColumn | None = None,
    sample_weight: IntoColumn | None = None,
    episode: IntoColumns | None = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """Per-decision importance sampling, Σ Σₜ γᵗ wₜ rₜ / n; null if it is too large."""
    ratios = log_ratio(target, propensity, log_propensity=log_propensity)
    rows = _Episodes(ratios, episode, step, sample_weight)
    total = _total(rows.log_weight + rows.log_discount(gamma, gamma_per, time), as_number(reward))
    return _defined(total / rows.count, "pdis")


def ess(
    target: IntoColumn,
    propensity: IntoNumber = "propensity",
    *,
    log_propensity: IntoColumn | None = None,
    sample_weight: IntoColumn | None = None,
    episode: IntoColumns | None = "episode",
    step: IntoColumn | None = "step",
) -> pl.Expr:
    """The effective sample size of the episodes' last weights, (Σw)² / Σw²; 0 if all are 0."""
    ratios = log_ratio(target, propensity, log_propensity=log_propensity)
    rows = _Episodes(ratios, episode, step, sample_weight)
    is_weightless = (rows.last(rows.log_weight) == float("-inf")).all()
    return _defined(pl.when(is_weightless).then(0.0).otherwise(1 / (rows.shares**2).sum()), "ess")
