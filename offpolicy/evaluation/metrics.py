"""`Metric`: an outcome that policies are judged by, as a user states it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

import polars as pl

from offpolicy.errors import OptionError
from offpolicy.logs import Column, ColumnSource, Logs
from offpolicy.logs.columns import names_in, reveals
from offpolicy.logs.scan import refuse_as_feature
from offpolicy.policy.arguments import name_of
from offpolicy.sums import rows

MOST_METRICS = 50


@dataclass(frozen=True, eq=False)
class Metric:
    """An outcome, and how to judge it. By default it is the mean return of its column.

    Attributes:
        column: The column or expression of each row's outcome.
        per: Another such column. The metric is then the ratio of the two expected returns.
        quantile: Ask for this quantile of the return, such as 0.95.
        cvar: Ask for the mean of this share of the worst returns, such as 0.05.
        lower_is_better: Whether a fall is a gain.
        margin: For any metric but the first, the harm that is tolerated, in its own units. With
            the default of 0, the metric must be shown to improve.
        reward_range: The lowest and the highest return that `column` can give an episode.
    """

    column: ColumnSource
    per: ColumnSource | None = None
    quantile: float | None = None
    cvar: float | None = None
    lower_is_better: bool = False
    margin: float = 0
    reward_range: tuple[float | None, float | None] | None = None

    def __post_init__(self) -> None:
        if not (
            isinstance(self.column, str | pl.Expr) and isinstance(self.per, str | pl.Expr | None)
        ):
            raise OptionError("A metric takes the name of a column of the log, or an expression.")
        if sum(each is not None for each in (self.per, self.quantile, self.cvar)) > 1:
            raise OptionError("A metric takes only one of per, quantile and cvar. Make several.")
        for name, share in (("quantile", self.quantile), ("cvar", self.cvar)):
            if share is not None and not (isinstance(share, Real) and 0 < share < 1):
                raise OptionError(f"{name} must be between 0 and 1, such as 0.05, not {share!r}.")
        if not (isinstance(self.margin, Real) and 0 <= self.margin < math.inf):
            raise OptionError(
                f"margin is the size of a tolerated harm: give 0 or more, not {self.margin!r}."
            )
        if not isinstance(self.lower_is_better, bool):
            raise OptionError(f"lower_is_better is true or false, not {self.lower_is_better!r}.")
        stated_range(self.reward_range)


MetricSource: TypeAlias = ColumnSource | Metric
Metrics: TypeAlias = Mapping[str, MetricSource] | Sequence[MetricSource] | MetricSource | None


def named_metrics(metrics: Metrics) -> dict[str, Metric]:
    """The metrics by name. One without a name takes its column's."""
    if metrics is None:
        return {}
    given: list[MetricSource]
    if isinstance(metrics, str | pl.Expr | Metric):
        given = [metrics]
    else:
        given = list(metrics.values() if isinstance(metrics, Mapping) else metrics)
    full = [each if isinstance(each, Metric) else Metric(each) for each in given]
    names = [name_of(each.column, "metric") for each in full]
    names = list(map(str, metrics)) if isinstance(metrics, Mapping) else names
    if len(set(names)) < len(names):
        raise OptionError("Several metrics have one name. Give each its own, in a mapping.")
    if not 1 <= len(names) <= MOST_METRICS:
        raise OptionError(f"Give from 1 to {MOST_METRICS} metrics, not {len(names)}.")
    return dict(zip(names, full, strict=True))


def bound_metrics(
    logs: Logs, metrics: Mapping[str, Metric], bounds: tuple[float, float]
) -> tuple[list[rows.Metric], list[Column]]:
    """The metrics on a log, or else its reward, and the columns that they read.

    `bounds` are those of the first metric, unless it has its own.
    """
    if not metrics:
        (reward,) = logs.columns("reward")
        return [rows.Metric(reward.label, reward.name, bounds)], [reward]
    sources = [s for m in metrics.values() for s in (m.column, m.per) if s is not None]
    for source in sources:
        refuse_as_feature(logs.roles.get("features", []), source, "a metric")
        if logs.where is not None and reveals(logs.where, source):
            raise OptionError(
                f"where reads the metric {names_in(source)[0]!r}, which a new policy would change, "
                "so the episodes that it keeps would not be the same. Filter on what was known "
                "before."
            )
    columns = logs.assign("metric", sources)
    names, bound = (column.name for column in columns), list[rows.Metric]()
    for name, metric in metrics.items():
        own = (
            bounds
            if metric.reward_range is None and not bound
            else stated_range(metric.reward_range)
        )
        column, per = (
            next(names),
            None if metric.per is None else rows.Metric(name_of(metric.per, "unit"), next(names)),
        )
        tail = 0 if metric.cvar is None else 1 if metric.lower_is_better else -1
        level = (
            metric.quantile if metric.cvar is None else 1 - metric.cvar if tail > 0 else metric.cvar
        )
        bound.append(
            rows.Metric(
                name, column, own, metric.lower_is_better, float(metric.margin), per, level, tail
            )
        )
    return bound, columns


def stated_range(given: Iterable[float | None] | None) -> tuple[float, float]:
    """The bounds of a return. One that is not known is None or infinite."""
    ends = [None, None] if given is None else list(given) if isinstance(given, Iterable) else []
    if len(ends) == 2 and all(end is None or isinstance(end, Real) for end in ends):
        low, high = (
            -math.inf if ends[0] is None else ends[0],
            math.inf if ends[1] is None else ends[1],
        )
        if low < high:
            return float(low), float(high)
    raise OptionError(
        f"reward_range takes the lowest and the highest return, such as (0, 1), not {given!r}."
    )
