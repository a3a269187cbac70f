"""The cells of the study: each problem at each of its sample sizes."""

import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.study.problems import (
    Continuous,
    Problem,
    bandit,
    built_in,
    icu_sepsis,
    persistence,
    process,
)

CLUSTERED = {"hidden": 6, "user_size": 10}
PUBLIC_DATA = os.environ.get("OFFPOLICY_PUBLIC_DATA")


@dataclass(frozen=True)
class Cell:
    """`hard` cells have heavy tails or hidden mass, and so never count as easy."""

    name: str
    make: Callable[[np.random.Generator], Problem]
    episodes: int
    hard: bool = False

    def problem(self, seed: int) -> Problem:
        family = self.name.partition(",")[0]
        return self.make(np.random.default_rng([seed, zlib.crc32(family.encode())]))


def _cells(
    name: str,
    sizes: tuple[int, ...],
    make: Callable[..., Problem],
    hard: bool = False,
    **options: object,
) -> list[Cell]:
    return [Cell(name, partial(make, **options), size, hard) for size in sizes]


def _fixed(make: Callable[..., Problem], *arguments: object) -> Callable[..., Problem]:
    return lambda _, **options: make(*arguments, **options)


CELLS = [
    *_cells("Normal rewards", (100, 1_000, 10_000), bandit, rewards="normal"),
    *_cells("Clicks", (100, 1_000, 10_000), bandit, rewards="clicks"),
    *_cells("Small change", (1_000, 10_000), bandit, rewards="clicks", share=0.05),
    *_cells("Rare clicks", (1_000, 10_000), bandit, True, rewards="rare"),
    *_cells("Down-sampled clicks", (20_000,), bandit, True, rewards="rare", thinned=0.05),
    *_cells("Heavy-tailed revenue", (300, 3_000, 30_000), bandit, True, rewards="revenue"),
    *_cells("Weak overlap", (1_000, 10_000), bandit, rewards="clicks", spread=0.3),
    *_cells("Deterministic bandit", (300, 10_000), bandit, rewards="normal", share=1.0),
    *_cells(
        "Hidden mass",
        (2_000, 20_000),
        bandit,
        True,
        rewards="clicks",
        hidden_mass=0.05,
        knows_logger=True,
    ),
    *_cells(
        "Hidden mass, no logger's table",
        (2_000, 20_000),
        bandit,
        True,
        rewards="clicks",
        hidden_mass=0.05,
    ),
    *_cells("Clustered clicks", (1_500, 10_000), bandit, rewards="clicks", **CLUSTERED),
    *_cells("Densities", (300, 3_000), lambda rng: Continuous(rng.uniform(0.5, 1)), True),
    *_cells("Horizon 2", (200, 5_000), process, horizon=2, share=0.3),
    *_cells("Horizon 5", (300, 3_000), process, horizon=5, share=0.3),
    *_cells(
        "Horizon 5, logger's table", (300, 3_000), process, horizon=5, share=0.3, knows_logger=True
    ),
    *_cells("Horizon 20", (300, 3_000), process, horizon=20, share=0.15),
    *_cells("Horizon 100", (300, 1_000), process, horizon=100, share=0.08, gamma=0.95),
    *_cells("Small change over 10 steps", (5_000,), process, horizon=10, share=0.04),
    *_cells("Unequal lengths", (300, 3_000), process, ending=0.2, share=0.2),
    *_cells("Target lingers", (300, 3_000), process, ending=0.25, share=0.35, lingers=True),
    *_cells("Last-step rewards", (300, 3_000), process, ending=0.25, share=0.25, last_only=True),
    *_cells("Deterministic target", (1_500, 5_000), process, horizon=3, share=1.0),
    *_cells("Aliased horizon 5", (300, 3_000), process, horizon=5, share=0.3, hidden=2),
    *_cells("Aliased horizon 20", (300, 3_000), process, horizon=20, share=0.15, hidden=4),
    *_cells("Aliased unequal lengths", (300, 3_000), process, ending=0.2, share=0.2, hidden=3),
    *_cells(
        "Aliased last-step rewards",
        (300, 3_000),
        process,
        ending=0.25,
        share=0.25,
        last_only=True,
        hidden=2,
    ),
    *_cells("Clustered episodes", (1_500, 5_000), process, horizon=4, share=0.25, **CLUSTERED),
    *_cells(
        "Hidden steps",
        (2_000,),
        process,
        True,
        horizon=4,
        share=0.2,
        hidden_mass=0.03,
        knows_logger=True,
    ),
    *_cells(
        "Hidden steps, no logger's table",
        (2_000,),
        process,
        True,
        horizon=4,
        share=0.2,
        hidden_mass=0.03,
    ),
    *_cells("Commute", (300, 3_000), _fixed(built_in, "commute", "habit", None, 0.5)),
    *_cells(
        "Blackjack",
        (500, 10_000),
        _fixed(built_in, "blackjack", "uniform", "stick-20", 1.0),
        roles={"state": ["player", "dealer", "usable_ace"]},
    ),
    *_cells(
        "Example 5.5",
        (1_000, 10_000),
        _fixed(built_in, "infinite-variance", "uniform", "left", 1.0),
        True,
    ),
]
# These are reported apart from the RMSE of the cells above, which were fixed first.
WEAK_OVERLAP = [
    *_cells("Weak overlap over 5 steps", (1_000, 5_000), process, horizon=5, share=0.6),
    *_cells("Weak overlap over 20 steps", (1_000, 3_000), process, horizon=20, share=0.3),
    *_cells(
        "Weak overlap over 20 aliased steps", (3_000,), process, horizon=20, share=0.3, hidden=2
    ),
    *_cells("Weak overlap over unequal lengths", (3_000,), process, ending=0.12, share=0.35),
]
CELLS += WEAK_OVERLAP
PERSISTENCE = [
    *_cells("Persistence pays", (500, 2_000, 20_000), persistence, True, reward="length"),
    *_cells("Persistence rarely pays", (5_000,), persistence, True, reward="rare"),
]
CELLS += PERSISTENCE
if PUBLIC_DATA:
    CELLS += _cells("ICU-Sepsis", (1_000, 5_000), _fixed(icu_sepsis, Path(PUBLIC_DATA), 0.05))
