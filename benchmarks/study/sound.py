"""Logs that look like the traps and are harmless, so that no check should fire on them."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl

from benchmarks.study.episode_traps import by_user, subscribers
from benchmarks.study.probability_traps import RAMP_DAYS, RISING, counted_ramp, ramp, recommended
from benchmarks.study.reward_traps import predicted
from benchmarks.study.trials import (
    ACTION,
    Kind,
    Scenario,
    Trial,
    World,
    normal,
    scenario,
    two_actions,
)


def finished_sessions(rng: np.random.Generator, episodes: int) -> Trial:
    """Sessions of a few steps, a minute apart, spread over a month. No flag says that they end."""
    trial = subscribers(60, churn=(0.4, 0.45)).trial(rng, episodes, two_actions([0.45, 0.4]), True)
    began = pl.Series(rng.integers(30 * 86_400, size=episodes)[trial.frame["episode"]])
    since = pl.duration(minutes="step", seconds=pl.lit(began))
    return trial.with_columns(time=pl.lit(datetime(2025, 6, 1)) + since).without("step")


def cut_at_one_step(rng: np.random.Generator, episodes: int) -> Trial:
    trial = subscribers(5).trial(rng, episodes, two_actions([0.45, 0.45]), as_table=True)
    ends = pl.col("_ends")
    return trial.with_columns(terminated=ends, truncated=(pl.col("step") == 4) & ~ends)


def steps_in_file_order(rng: np.random.Generator, episodes: int) -> Trial:
    """With one state and two actions, many an episode's rows agree by chance."""
    world = World(two_actions([0.5]), np.array([[0.3, 0.35]]), steps=2)
    return world.trial(rng, episodes, two_actions([0.7])).without("step", "state")


def soft_policy(rng: np.random.Generator, episodes: int, *, decimals: int = 15) -> Trial:
    mean = np.linspace(1, 2, 50)[:, None] + [0, 0.1]
    world = World(two_actions(np.linspace(0.12, 0.8, 50)), mean, normal(1.0))
    trial = world.trial(rng, episodes, two_actions(np.linspace(0.4, 0.9, 50))).without("state")
    return trial.with_columns(propensity=pl.col("propensity").round(decimals))


def forced_actions(rng: np.random.Generator, episodes: int) -> Trial:
    """Most customers may get only action 0, with propensity 1, and the target respects that."""
    mean = np.array([[0.2, 0.2], [0.3, 0.36]])
    world = World(two_actions([0, 0.5]), mean, start=[0.7, 0.3])
    return world.trial(rng, episodes, two_actions([0, 0.9]))


def matches_recommendation(rng: np.random.Generator, episodes: int) -> Trial:
    trial = recommended(rng, episodes, share=0.4, drop=("state",))
    return replace(trial, policy=pl.col("recommended") == ACTION)


def rare_clicks(rng: np.random.Generator, episodes: int) -> Trial:
    """Five steps, and the few clicks come mostly from the action that the logger seldom takes."""
    world = World(two_actions([0.15, 0.25]), np.array([[0.001, 0.006], [0.002, 0.005]]), steps=5)
    return world.trial(rng, episodes, two_actions([0.5, 0.6]), as_table=True)


def _sound(name: str, episodes: int, draw: Callable[..., Trial], **parameters: object) -> Scenario:
    return scenario(f"Sound, {name}", Kind.SOUND, episodes, draw, widest=1.1, **parameters)


# fmt: off
SOUND = [
    _sound("a `user_id` that sets no arm", 10_000, by_user,
           column="user_id", users=8_000, effect=0.03, sticky=False),
    _sound("finished sessions with times", 6_000, finished_sessions),
    _sound("propensities to 4 decimals", 20_000, soft_policy, decimals=4),
    _sound("a logged ramp-up", 10_000, ramp, shares=RISING, effect=0.03, shuffled=True),
    _sound("a steady estimated logger", 10_000, counted_ramp,
           shares=np.full(RAMP_DAYS, 0.4), effect=0.03),
    _sound("cuts all at one step", 4_000, cut_at_one_step),
    _sound("rough but honest predictions", 8_000, predicted, error=1.0),
    _sound("two actions, a soft column", 5_000, soft_policy),
    _sound("two actions, a match with a column", 5_000, matches_recommendation),
    _sound("steps in file order", 5_000, steps_in_file_order),
    _sound("forced actions", 10_000, forced_actions),
    _sound("rare clicks over 5 steps", 2_000, rare_clicks),
]
# fmt: on
