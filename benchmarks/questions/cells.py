"""The cells, by the table that they stand in. A seed draws only their logs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from benchmarks.questions import measures, prices
from benchmarks.questions.bandits import POOLS
from benchmarks.questions.slates import Lists, without_repeats
from benchmarks.study.trials import Trial


@dataclass(frozen=True)
class Cell:
    group: str
    name: str
    size: int
    draw: Callable[[np.random.Generator, int], Trial]


def known(name: str, rng: np.random.Generator, rows: int) -> Trial:
    return POOLS[name]().trial(rng, rows)


def estimated(name: str, rng: np.random.Generator, rows: int) -> Trial:
    return known(name, rng, rows).without("propensity").scanned(behavior="estimate")


def as_column(rng: np.random.Generator, rows: int) -> Trial:
    return replace(known("watch", rng, rows), policy=pl.col("target"))


def returning(rng: np.random.Generator, rows: int) -> Trial:
    trial = POOLS["watch"]().trial(rng, rows, visits=10)
    return trial.with_columns(user_id=pl.int_range(pl.len()) // 10)


def thinned(rng: np.random.Generator, rows: int) -> Trial:
    """A tenth of the rows without revenue are kept."""
    trial, has_revenue = known("revenue", rng, 5 * rows), pl.col("reward") > 0
    kept = trial.frame.filter(has_revenue | pl.Series(rng.random(5 * rows) < 0.1))
    return replace(
        trial, frame=kept.with_columns(sample_weight=pl.when(has_revenue).then(1).otherwise(10))
    )


def _each(group: str, draw: Callable[..., Trial], sizes: dict[str, tuple[int, ...]]) -> list[Cell]:
    return [
        Cell(group, name, size, partial(draw, name)) for name, own in sizes.items() for size in own
    ]


def _lists(
    users: str, slots: int, change: float, size: int, slate: str, features: bool = False
) -> Cell:
    name = f"{users} users, {slots} slots, as {slate}" + ", features" * features
    return Cell(
        "slates",
        name,
        size,
        partial(Lists(slots, users, change).trial, slate=slate, features=features),
    )


_KNOWN = {"watch": (2_000, 20_000), "letter": (10_000,), "digits": (2_000,), "revenue": (10_000,)}
_KNOWN |= {"clicks20": (20_000,), "noise": (10_000,), "tiers": (2_000,), "messy": (5_000,)}
_ESTIMATED = {
    "linear treatment": (2_000,),
    "curved treatment": (2_000, 20_000),
    "near-certain treatment": (5_000,),
}
_ESTIMATED |= {"tiers": (5_000,), "watch": (3_000, 15_000), "digits": (2_000,), "noise": (5_000,)}
_ESTIMATED |= {"ten offers, softmax": (5_000,), "ten offers, ε-greedy": (5_000,)}

CELLS = [
    *_each("features", known, _KNOWN),
    Cell("features", "watch, policy as a column", 5_000, as_column),
    Cell("features", "watch, returning customers", 5_000, returning),
    Cell("features", "revenue, zeros thinned", 5_000, thinned),
    *_each("estimated", estimated, _ESTIMATED),
    *(Cell("metrics", "revenue per click", size, measures.per_click) for size in (3_000, 50_000)),
    Cell("metrics", "cost per click", 5_000, partial(measures.per_click, always_costs=True)),
    Cell("metrics", "median", 500, partial(measures.latency, level=0.5)),
    *(
        Cell("metrics", "95% quantile", n, partial(measures.latency, level=0.95))
        for n in (1_000, 30_000)
    ),
    Cell("metrics", "90% quantile of counts", 2_000, partial(measures.counts, level=0.9)),
    *(
        Cell("metrics", "CVaR, low tail", n, partial(measures.tail, upper=False))
        for n in (1_000, 20_000)
    ),
    *(
        Cell("metrics", "CVaR, long high tail", n, partial(measures.tail, upper=True))
        for n in (1_000, 20_000)
    ),
    _lists("independent", 3, 1.0, 1_000, "independent"),
    _lists("independent", 10, 1.0, 3_000, "independent"),
    _lists("independent", 10, 1.0, 1_000, "independent", features=True),
    _lists("cascade", 3, 0.7, 3_000, "cascade"),
    _lists("cascade", 10, 0.25, 5_000, "cascade"),
    _lists("cascade", 3, 0.7, 3_000, "cascade", features=True),
    _lists("independent", 3, 1.0, 2_000, "additive"),
    _lists("independent", 10, 1.0, 5_000, "additive"),
    _lists("independent", 10, 1.0, 1_000, "additive", features=True),
    Cell(
        "slates", "no repeats, as independent", 5_000, partial(without_repeats, slate="independent")
    ),
    Cell(
        "slates",
        "no repeats, as additive (wrong)",
        5_000,
        partial(without_repeats, slate="additive"),
    ),
    *(
        replace(c := _lists("cascade", 5, 1.0, n, "independent"), name=f"{c.name} (wrong)")
        for n in (1_000, 20_000)
    ),
    *(
        replace(c := _lists("cascade", slots, 1.0, n, "additive"), name=f"{c.name} (wrong)")
        for slots, n in ((5, 50_000), (3, 50_000), (3, 200_000))
    ),
    *(
        Cell("prices", curve, size, partial(prices.priced, curve=curve))
        for curve in prices.CURVES
        for size in (2_000, 50_000)
    ),
    Cell(
        "prices",
        "peak, bandwidth 2 by eye",
        20_000,
        partial(prices.priced, curve="peak", bandwidth=2),
    ),
    Cell("loggers", "two loggers", 1_000, measures.two_loggers),
    Cell("loggers", "two loggers, 4 steps", 2_000, partial(measures.two_loggers, steps=4)),
    Cell(
        "loggers",
        "two loggers, other customers (wrong)",
        5_000,
        partial(measures.two_loggers, unalike=True),
    ),
]
