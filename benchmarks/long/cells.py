"""The study's cells: a way to draw a log, the question asked of it, and the true answers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.long.continuous import Heating, Pole, Tutor
from benchmarks.long.problems import adverts, evenly, machine, maze, shop, subscribers
from benchmarks.long.worlds import World

MARKOV = {"assume": "markov"}
AVERAGE = MARKOV | {"objective": "average"}


@dataclass(frozen=True)
class Cell:
    """`truths` are the target's value and the logger's, in the first segment if there are any."""

    group: str
    name: str
    draw: Callable[[int], Any]
    policy: Any
    truths: tuple[float, float]
    options: dict[str, Any] = field(default_factory=dict)


def cell(group, name, world: World, episodes, steps=None, window=None, policy=None, **options):
    truth = partial(
        world.value, horizon=options.get("horizon", steps), gamma=options.get("gamma", 1)
    )
    truth = (
        world.average if "objective" in options else partial(truth, by_time="gamma_per" in options)
    )
    draw = partial(world.log, episodes, steps=steps or 100_000, window=window)
    policy = world.table(world.target) if policy is None else policy
    return Cell(group, name, draw, policy, (truth(world.target), truth(world.logger)), options)


def by_make() -> Cell:
    """The make is hidden from the state, but it is a segment."""
    both = machine("make")
    worlds = [
        World(**vars(both) | {"start": 2 * both.start * own}) for own in np.eye(2).repeat(10, 1)
    ]

    def draw(seed):
        logs = (world.log(500, 2 * seed + make, 80) for make, world in enumerate(worlds))
        return pl.concat(
            log.with_columns(pl.col("episode") + 500 * make, make=make)
            for make, log in enumerate(logs)
        )

    truths = worlds[0].value(both.target, 80), worlds[0].value(both.logger, 80)
    return Cell(
        "Markov", "Machine, by make", draw, both.table(both.target), truths, MARKOV | {"by": "make"}
    )


def in_clusters() -> Cell:
    """Each of 100 owners has 10 machines, and a bonus of their own on every step."""
    plain = cell("Markov", "Machine, in clusters", machine(), 1000, 80, **MARKOV, cluster="owner")

    def draw(seed):
        log, bonus = plain.draw(seed), np.random.default_rng(seed).normal(0, 0.1, 100)
        owner = log["episode"] // 10
        return log.with_columns(pl.col("reward") + bonus[owner.to_numpy()], owner=owner)

    return Cell(**vars(plain) | {"draw": draw})


def tabular_cells() -> list[Cell]:
    markov, hidden, lifetime = (
        partial(cell, g, **MARKOV) for g in ("Markov", "Hidden", "Lifetime")
    )
    average, timed = partial(cell, "Average", **AVERAGE), partial(cell, "Time", gamma_per="1d")
    slight = subscribers(timed=True, churn=3, target=evenly(5, 0.65, 0.35))
    return [
        markov("Machine", machine(), 1000, 80),
        markov("Shop", shop(), 1000, 60),
        markov("Maze", maze(), 1000, 80),
        markov("Rare clicks", adverts(rate=0.01), 1000, 60),
        markov("Machine, 100 episodes", machine(), 100, 80),
        markov("Machine, policy as a column", machine(), 1000, 80, policy=pl.col("target")),
        by_make(),
        in_clusters(),
        hidden("Machine: its make", machine("make"), 1000, 80),
        hidden("Machine: strain", machine("strain"), 1000, 80),
        hidden("Shop: the season", shop("season"), 1000, 60),
        hidden("Shop: its margin", shop("margin"), 1000, 60),
        hidden("Maze: worn tyres", maze("tyres"), 1000, 80),
        hidden("Adverts: fatigue", adverts("fatigue"), 1000, 80),
        hidden("Adverts: slow fatigue", adverts("slow fatigue"), 1000, 80),
        hidden("Subscribers: loyalty", subscribers("loyalty"), 1000, window=24),
        hidden("Adverts: a cliff", adverts("cliff"), 1000, 80),
        lifetime("24 months", subscribers(), 3000, window=24),
        lifetime("6 months", subscribers(), 3000, window=6),
        lifetime("24 months, 300 customers", subscribers(), 300, window=24),
        lifetime("No churn, γ = 0.95", subscribers(churn=0), 1000, window=24, gamma=0.95),
        lifetime("12 months, horizon 60", subscribers(), 3000, window=12, horizon=60),
        average("1,000 streams of 20", shop(), 1000, 20),
        average("3 streams of 7,000", shop(), 3, 7000),
        average("1 stream of 20,000", machine(), 1, 20_000),
        average("5 weekly streams of 4,000", shop(weekly=True), 5, 4000),
        timed("Small change, no assumption", slight, 3000, gamma=0.985),
        timed("Large change", subscribers(timed=True), 2000, 40, gamma=0.997, **MARKOV),
        timed(
            "Cut after 120 days", subscribers(timed=True), 5000, window=120, gamma=0.993, **MARKOV
        ),
    ]


def feature_cells() -> list[Cell]:
    policy, worlds = op.policies.probabilities("chances"), (Pole(), Heating(), Tutor())
    return [
        Cell(
            "Features",
            type(world).__name__,
            partial(world.log, 1000),
            policy,
            (world.value(world.target), world.value(world.logger)),
            MARKOV,
        )
        for world in worlds
    ]
