"""Logs with a real gain, on which an interval is easily wider than it need be."""

import numpy as np
import polars as pl

from benchmarks.study.problems import table
from benchmarks.study.trials import Kind, Trial, World, normal, scenario


def thinned_clicks(rng: np.random.Generator, episodes: int) -> Trial:
    """Every click, and 1% of the other rows, drawn as counts of each kind of row."""
    logger = np.array([[0.5, 0.3, 0.2], [0.25, 0.35, 0.4]])
    target = 0.5 * logger + 0.5 * np.eye(3)[[2, 0]]
    world = World(logger, np.array([[0.4, 0.5, 1.2], [1.4, 0.5, 0.6]]) / 1000)
    kept = logger[..., None] / 2 * np.stack([0.01 * (1 - world.mean), world.mean], axis=-1)
    counts = rng.multinomial(episodes, [*kept.ravel(), 1 - kept.sum()])[:-1]
    rows = rng.permutation(np.repeat(np.arange(kept.size), counts))
    state, action, click = np.unravel_index(rows, kept.shape)
    frame = pl.DataFrame(
        {
            "state": state,
            "action": action,
            "reward": click.astype(float),
            "propensity": logger[state, action],
            "sample_weight": np.where(click, 1.0, 100.0),
        }
    )
    value = world.value(target)
    return Trial(frame, table(target), value, value - world.value(logger), {"bandit": True})


def tiers(rng: np.random.Generator, episodes: int, *, as_table: bool) -> Trial:
    logger = np.array([[0.5, 0.3, 0.2]] * 4)
    mean = np.add.outer([3, 5, 9, 16], [0, 0.1, 0.35])
    world = World(logger, mean, normal(2.0), start=[0.4, 0.3, 0.2, 0.1])
    return world.trial(rng, episodes, 0.5 * logger + 0.5 * np.eye(3)[2], as_table)


def ladder(
    rng: np.random.Generator,
    episodes: int,
    *,
    change: float,
    spread: float,
    gain: float,
    hidden: int = 1,
) -> Trial:
    """Ten steps on six levels, whose rewards span `spread`. Action 2 pays `gain` more, and climbs.

    The target moves `change` of the logger's probability to that action.
    """
    level = np.arange(6)
    up, down = np.eye(6)[np.minimum(level + 1, 5)], np.eye(6)[np.maximum(level - 1, 0)]
    moves = np.stack(
        [0.8 * np.eye(6) + rise * up + (0.2 - rise) * down for rise in (0.09, 0.1, 0.12)], axis=1
    )
    logger = np.array([[0.35, 0.35, 0.3]] * 6)
    mean = np.linspace(0, spread, 6)[:, None] + [0, 0, gain]
    world = World(logger, mean, normal(0.5), moves=moves, steps=10, hidden=hidden)
    return world.trial(rng, episodes, (1 - change) * logger + change * np.eye(3)[2], as_table=True)


# fmt: off
POWER = [
    scenario("Power, clicks with 1% of the zeros", Kind.POWER, 400_000, thinned_clicks,
             widest=0.2),
    scenario("Power, weak overlap over 10 steps", Kind.POWER, 4_000, ladder,
             change=0.42, spread=0.5, gain=0.3, widest=0.5),
    scenario("Power, customer tiers, table", Kind.POWER, 5_000, tiers, as_table=True, widest=0.7),
    scenario("Power, customer tiers, column", Kind.POWER, 5_000, tiers, as_table=False, widest=0.7),
    *(
        scenario(f"Power, {change:.0%} change over 10 {steps}", Kind.POWER, 3_000, ladder,
                 change=change, spread=2.0, gain=0.06, hidden=hidden, widest=0.7)
        for change in (0.05, 0.2)
        for hidden, steps in ((1, "steps"), (2, "aliased steps"))
    ),
]
# fmt: on
