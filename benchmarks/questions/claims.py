"""Learned gains, planning, rankings, segments, bandwidths and pooling, against exact truth.

python -m benchmarks.questions.claims [SEED] [PART ...]
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.questions import measures, prices
from benchmarks.questions.bandits import POOLS, Pool, greedy
from benchmarks.study.problems import table
from benchmarks.study.trials import World, clicks, normal
from benchmarks.timing import print_table

Rows = Iterator[list[object]]


def share_won(pool: Pool, rng: np.random.Generator, rows: int) -> float:
    """Of the gap from the logger to the best policy."""
    logs = op.scan_logs(pool.log(rng, rows), bandit=True, features=pool.features.columns)
    choice = op.learn(logs).policy.predict(pool.features[:40_000])
    if choice.has_nulls():
        return 0.0
    mean = pool.mean[: len(choice)]
    logged = (mean * pool.logger[: len(choice)]).sum(axis=1).mean()
    return (mean[np.arange(len(choice)), choice].mean() - logged) / (
        mean.max(axis=1).mean() - logged
    )


def learning(rng: np.random.Generator) -> Rows:
    yield ["Problem", "Rows", "Logs", "Mean share won", "Least", "Worse than the logger"]
    sizes = {"letter": 50_000, "watch": 50_000, "revenue": 200_000, "clicks20": 1_000_000}
    cells = [
        (n, POOLS[n](), size, 3)
        for n, size in sizes.items()
        if n != "letter" or "OFFPOLICY_PUBLIC_DATA" in os.environ
    ]
    for name, rows in (("watch", 1_000), ("revenue", 3_000), ("clicks20", 10_000)):
        pool = POOLS[name]()
        cells.append(
            (f"{name}, a good logger", replace(pool, logger=greedy(pool.target, 0.3)), rows, 20)
        )
    for name, pool, rows, logs in cells:
        won = np.array([share_won(pool, rng, rows) for _ in range(logs)])
        yield [name, f"{rows:,}", logs, f"{won.mean():.0%}", f"{won.min():.0%}", (won < 0).sum()]


def planning(rng: np.random.Generator) -> Rows:
    yield ["Log", "Pilot", "Plans, of 200", "Median plan", "Lift found"]
    logger = measures.LOGGER
    worlds = {
        "Normal rewards": (World(logger, measures.LEVELS, normal(2)), 1_000),
        "Clicks": (World(logger, measures.RATES, clicks), 2_000),
        "2% clicks, raised by half": (
            World(np.full((1, 2), 0.5), np.array([[0.01, 0.03]]), clicks),
            10_000,
        ),
        "3 steps": (World(logger, measures.LEVELS, normal(1), steps=3), 1_000),
    }
    for name, (world, pilot) in worlds.items():
        plans, found = [], []
        target = measures.TARGET if len(world.mean) > 1 else np.array([[0.0, 1.0]])
        for _ in range(200):
            trial = world.trial(rng, pilot, target, as_table=True)
            if (planned := trial.evaluate().plan(lift=trial.lift)["episodes"].item()) is None:
                continue
            plans.append(planned)
            decision = (
                world.trial(rng, plans[-1], target, as_table=True).evaluate().lifts["decision"]
            )
            found.append(decision.item() == ("better" if trial.lift > 0 else "worse"))
        yield [name, f"{pilot:,}", len(plans), f"{np.median(plans):,.0f}", f"{np.mean(found):.1%}"]


def ranking(rng: np.random.Generator) -> Rows:
    yield [
        "50 candidates",
        "Winner's value covered",
        "Its lift overstated by",
        "`expected` overstated by",
    ]
    for name, spread in (("All equal", 0.0), ("Small differences", 0.15)):
        world = World(
            np.full((20, 4), 0.25),
            spread * np.random.default_rng(6).normal(size=(20, 4)),
            normal(1),
        )
        policies = {str(k): np.eye(4)[own] for k, own in enumerate(rng.integers(4, size=(50, 20)))}
        tables, outcomes = {k: table(own) for k, own in policies.items()}, []
        for _ in range(50):
            result = op.evaluate(world.trial(rng, 3_000, world.logger).logs(), tables)
            first = result.ranking.row(0, named=True)
            value, own = (
                world.value(policies[first["policy"]]),
                result.headlines.filter(policy=first["policy"]),
            )
            lift = value - world.value(world.logger)
            outcomes.append(
                [
                    own["lower"][0] <= value <= own["upper"][0],
                    first["difference"] - lift,
                    first["expected"] - lift,
                ]
            )
        covered, plain, expected = np.mean(outcomes, axis=0)
        yield [name, f"{covered:.0%}", f"{plain:+.3f}", f"{expected:+.3f}"]


def segments(rng: np.random.Generator) -> Rows:
    yield ["Two segments", "One is decided and one not", "Said to differ"]
    for name, lifts in (("Equal lifts", [0.14, 0.14]), ("One has none", [0.3, 0.0])):
        world, outcomes = World(np.full((2, 2), 0.5), np.outer(lifts, [0, 1]), normal(1)), []
        for _ in range(200):
            result = world.trial(rng, 2_000, np.eye(2)[[1, 1]], as_table=True).evaluate(by="state")
            outcomes.append(
                [result.lifts["decision"].n_unique() > 1, result.heterogeneity["differs"].item()]
            )
        yield [name, *(f"{share:.1%}" for share in np.mean(outcomes, axis=0))]


def bandwidths(rng: np.random.Generator) -> Rows:
    yield ["Curve", "Rows", "RMSE / the best fixed bandwidth's"]
    widths = 2.0 ** (-np.arange(-6, 20) / 4)[:, None]
    for curve, rows in ((curve, rows) for curve in prices.CURVES for rows in (2_000, 20_000)):
        errors = []
        for _ in range(150):
            trial = prices.priced(rng, rows, curve)
            worth, price, reward, density = trial.frame.to_numpy().T
            weights = np.maximum(1 - ((price - worth) / widths) ** 2, 0) / density
            own = trial.evaluate().headlines["value"][1]
            errors.append(np.append(own, weights @ reward / weights.sum(axis=1)) - trial.value)
        own, *fixed = np.sqrt(np.square(errors).mean(axis=0))
        yield [curve, f"{rows:,}", f"{own / min(fixed):.2f}"]


def pooling(rng: np.random.Generator) -> Rows:
    yield ["Rows", "Median width", "Wider than pooled"]
    widths = []
    for _ in range(100):
        trial = measures.two_loggers(rng, 4_000)
        plain = replace(trial, scan={"bandit": True})
        alone = (
            replace(plain, frame=trial.frame.filter(pl.col("by") == name))
            for name in ("near", "far")
        )
        ends = [
            own.evaluate().headlines["upper", "lower"].to_numpy()[1]
            for own in (trial, plain, *alone)
        ]
        widths.append([np.nan_to_num(upper - lower, nan=np.inf) for upper, lower in ends])
    names = (
        "Pooled",
        "Each row's own propensity",
        "The near logger's alone",
        "The far logger's alone",
    )
    for name, own in zip(names, np.array(widths).T, strict=True):
        yield [name, f"{np.median(own):.3f}", f"{(own > np.array(widths)[:, 0]).mean():.0%}"]


def main(seed: str = "0", *parts: str) -> None:
    for part in (learning, planning, ranking, segments, bandwidths, pooling):
        if part.__name__ in parts or not parts:
            rows = part(np.random.default_rng(int(seed)))
            print_table(next(rows), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
