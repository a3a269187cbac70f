"""Logs whose episodes are unfinished, repeated, or not independent of each other."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
from scipy.special import ndtr

import offpolicy as op
from benchmarks.study.trials import (
    REWARD,
    Kind,
    Rewards,
    Trial,
    World,
    clicks,
    normal,
    scenario,
    two_actions,
)
from benchmarks.study.versions import NUMBER

_LIFETIME = 600


def subscribers(days: int, churn: tuple[float, float] = (0.05, 0.11)) -> World:
    """Each day a promotion (action 1) earns half as much again, and drives more customers away."""
    stays = 1 - np.array(churn)
    moves = np.array([[0.8, 0.2], [0.3, 0.7]])[:, None] * stays[:, None]
    mean = np.outer([1.0, 1.3], [1.0, 1.5])
    return World(two_actions([0.35, 0.35]), mean, normal(0.3), moves=moves, steps=days)


def still_active(
    rng: np.random.Generator,
    episodes: int,
    *,
    days: int,
    shown_by: str,
    gamma: float = 1.0,
    horizon: int | None = None,
    as_table: bool = False,
) -> Trial:
    """Customers join evenly over the log's `days`. The question is their lifetime, or `horizon`."""
    world, target = subscribers(days), two_actions([0.5, 0.5])
    trial = world.trial(rng, episodes, target, as_table)
    joined = rng.integers(days, size=episodes)[trial.frame["episode"]]
    second = rng.integers(86_400, size=episodes)[trial.frame["episode"]]
    frame = trial.frame.with_columns(_day=pl.col("step") + pl.Series(joined), _second=second)
    day, ends = pl.col("_day"), pl.col("_ends")
    shown = {
        "terminated": ends,
        "truncated": (day == days - 1) & ~ends,
        "time": pl.lit(datetime(2025, 5, 1)) + pl.duration(days=day, seconds="_second"),
    }
    frame = frame.filter(day < days).with_columns(shown[shown_by].alias(shown_by))
    new, old = (world.value(p, horizon or _LIFETIME, gamma) for p in (target, world.logger))
    trial = replace(trial, frame=frame, value=new, lift=new - old).asked(gamma=gamma)
    trial = trial.without("step") if shown_by == "time" else trial
    return trial.asked(horizon=horizon) if horizon else trial


def orders(
    rng: np.random.Generator, episodes: int, *, effect: float = 0.0, as_table: bool = False
) -> Trial:
    """A decision a row, whose reward is its number of orders: none, or from one to three."""

    def counts(rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
        return clicks(rng, means / 2) * rng.integers(1, 4, len(means))

    world = World(two_actions([0.5, 0.5]), np.add.outer([0.12, 0.2], [0, effect]), counts)
    return world.trial(rng, episodes, two_actions([0.9, 1.0]), as_table)


def joined_orders(
    rng: np.random.Generator,
    episodes: int,
    *,
    itemised: bool = False,
    as_table: bool = False,
    drop: tuple[str, ...] = (),
) -> Trial:
    """A row for each order. If `itemised`, orders have their own number, and amounts of mean 1."""
    trial = orders(rng, episodes, as_table=as_table)
    decision = np.repeat(np.arange(episodes), trial.frame["reward"].cast(int).clip(1))
    frame = trial.frame[decision].with_columns(reward=REWARD.sign(), episode=decision)
    if itemised:
        frame = frame.with_columns(
            reward=REWARD * pl.Series(rng.gamma(5, 0.2, len(frame))),
            order=pl.when(REWARD > 0).then(pl.int_range(pl.len())),
        )
    return replace(trial, frame=frame.drop(drop), scan={})


def summed_orders(rng: np.random.Generator, episodes: int) -> Trial:
    return orders(rng, episodes, effect=0.04).without("propensity").scanned(propensity=0.5)


def by_user(
    rng: np.random.Generator,
    episodes: int,
    *,
    column: str,
    users: int,
    effect: float = 0.0,
    rewards: Rewards = clicks,
    sticky: bool = True,
    as_text: bool = False,
    drop: tuple[str, ...] = (),
) -> Trial:
    """Users differ in activity and in their rate, of mean 0.3. A `sticky` user keeps one arm."""
    activity = rng.gamma(1.5, size=users)
    user = rng.choice(users, episodes, p=activity / activity.sum())
    action = rng.integers(2, size=users)[user] if sticky else rng.integers(2, size=episodes)
    rate = 0.75 * rng.beta(1, 1.5, users)
    frame = pl.DataFrame(
        {
            column: user,
            "action": action,
            "reward": rewards(rng, rate[user] + effect * action),
            "propensity": 0.5,
            "target": np.where(action, 0.95, 0.05),
        }
    )
    if as_text:
        frame = frame.with_columns(pl.format("c-{}", column).alias(column))
    value, lift = 0.3 + 0.95 * effect, 0.45 * effect
    return Trial(frame.drop(drop), pl.col("target"), value, lift, {"bandit": True})


def by_user_as_table(rng: np.random.Generator, episodes: int) -> Trial:
    trial = by_user(rng, episodes, column="customer_id", users=200, as_text=True)
    return trial.with_policy(pl.DataFrame({"action": [0, 1], "probability": [0.05, 0.95]}))


def named_cluster(rng: np.random.Generator, episodes: int) -> Trial:
    trial = by_user(rng, episodes, column="household", users=1_500, effect=0.08)
    return trial.asked(cluster="household")


def thompson(
    rng: np.random.Generator,
    episodes: int,
    *,
    rewards: Rewards,
    deviation: float,
    floor: float,
    effect: float = 0.0,
    drop: tuple[str, ...] = (),
) -> Trial:
    """Two arms, whose normal posteriors are updated 60 times. The target always takes arm 1.

    The logger's value is that of the probabilities which it came to use in this log.
    """
    counts, totals, batches = np.ones(2), np.full(2, 0.3), []
    for _ in range(60):
        gap = np.diff(totals / counts)[0] / (deviation * np.sqrt((1 / counts).sum()))
        chance = np.clip(ndtr(gap), floor, 1 - floor)
        action = (rng.random(episodes // 60) < chance).astype(int)
        reward = rewards(rng, 0.3 + effect * action)
        counts += np.bincount(action, minlength=2)
        totals += np.bincount(action, reward, minlength=2)
        batches.append([action, reward, np.full(len(action), chance)])
    action, reward, chance = np.hstack(batches)
    frame = pl.DataFrame(
        {
            "action": action.astype(int),
            "reward": reward,
            "propensity": np.where(action, chance, 1 - chance),
        }
    )
    trial = Trial(frame, pl.col("action") == 1, 0.3 + effect, effect * (1 - chance.mean()))
    if drop:
        trial = replace(trial.with_columns(target=action), policy=pl.col("target"))
    return trial.without(*drop).scanned(bandit=True)


def sequential_thompson(rng: np.random.Generator, episodes: int, *, effect: float) -> Trial:
    floor = 0.15 if effect else 0.02
    trial = thompson(rng, episodes, rewards=clicks, deviation=0.46, floor=floor, effect=effect)
    return trial.with_policy(op.policies.always(1)).asked(sequential=True)


def fourth_night(rng: np.random.Generator, episodes: int) -> Trial:
    """One look at a growing log that has reached its planned size, with a gain to be found."""
    world = World(two_actions([0.3]), np.array([[0.1, 0.125]]))
    return world.trial(rng, episodes, two_actions([0.8])).asked(sequential=episodes)


_TRAP, _WAY_IN = Kind.EVIDENT, Kind.WAY_IN

# fmt: off
EPISODE_TRAPS = [
    scenario("Still active, `terminated`, table", _TRAP, 3_000, still_active,
             days=10, shown_by="terminated", as_table=True),
    scenario("Still active, `truncated`, discounted", _TRAP, 5_000, still_active,
             days=8, shown_by="truncated", gamma=0.98),
    scenario("Still active, times only", _TRAP, 3_000, still_active,
             days=9, shown_by="time", as_table=True),
    scenario("Still active, `horizon`", _WAY_IN, 4_000, still_active, "horizon",
             days=10, shown_by="terminated", horizon=5, as_table=True),

    scenario("Joined rows, no state", _TRAP, 15_000, joined_orders, drop=("state",)),
    scenario("Joined rows, itemised, table", _TRAP, 15_000, joined_orders,
             itemised=True, as_table=True),
    scenario("Joined rows, no action", _TRAP, 15_000, joined_orders,
             itemised=True, drop=("state", "action")),
    scenario("Joined rows, summed, one propensity", _WAY_IN, 15_000, summed_orders, NUMBER),

    scenario("Arms by user, `user_id`", _TRAP, 8_000, by_user, column="user_id", users=300),
    scenario("Arms by user, `customer_id` as text, table", _TRAP, 6_000, by_user_as_table),
    scenario("Arms by user, `userId`, no action", _TRAP, 5_000, by_user,
             column="userId", users=400, rewards=normal(0.2), drop=("action",)),
    scenario("Arms by user, `cluster`", _WAY_IN, 8_000, named_cluster),

    scenario("Thompson sampling, clicks", _TRAP, 6_000, thompson,
             rewards=clicks, deviation=0.46, floor=0.02),
    scenario("Thompson sampling, normal, no action", _TRAP, 12_000, thompson,
             rewards=normal(1.0), deviation=1.0, floor=0.03, drop=("action",)),
    scenario("Thompson sampling, `sequential`, equal arms", _WAY_IN, 6_000, sequential_thompson,
             "sequential", "always", effect=0.0),
    scenario("Thompson sampling, `sequential`, a gain", _WAY_IN, 6_000, sequential_thompson,
             "sequential", "always", effect=0.1),

    scenario("Nightly gate, `sequential`, a gain", _WAY_IN, 20_000, fourth_night, "sequential"),
]
# fmt: on
