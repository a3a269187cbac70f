"""Logs whose propensities or targets are not the probabilities that they seem to be."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
from scipy.special import softmax

import offpolicy as op
from benchmarks.study.trials import (
    ACTION,
    STATE,
    Kind,
    Trial,
    World,
    normal,
    scenario,
    two_actions,
)

RAMP_DAYS = 10
_HARM = -0.03


def mostly_deterministic(
    rng: np.random.Generator,
    episodes: int,
    *,
    changed: float,
    explored: float,
    gain: float = _HARM,
    steps: int = 1,
    as_table: bool = False,
) -> Trial:
    """Production takes action 0 with propensity 1, but for the `explored` rows, which are uniform.

    The target takes action 1 for the `changed` customers, who seldom click whatever is done.
    """
    usual, other, uniform = *np.eye(4)[:2], np.full(4, 0.25)
    mean = np.repeat([[0.45] * 4, [0.08, 0.08 + gain, 0.08, 0.08]], 2, axis=0)
    start = np.outer([1 - changed, changed], [1 - explored, explored]).ravel()
    world = World(np.array([usual, uniform] * 2), mean, start=start, steps=steps, hidden=2)
    return world.trial(rng, episodes, np.array([usual, usual, other, other]), as_table)


def against_production(
    rng: np.random.Generator, episodes: int, *, steps: int = 1, drop: tuple[str, ...] = ()
) -> Trial:
    """Only the changed customers' clicks differ, so the lift is their share times their gain."""
    trial = mostly_deterministic(rng, episodes, changed=0.005, explored=0.1, steps=steps)
    trial = trial.with_columns(production=(ACTION == 0).cast(float)).without(*drop)
    return replace(trial, rival=pl.col("production"), lift=steps * 0.005 * _HARM)


def mixture_logger(rng: np.random.Generator, episodes: int) -> Trial:
    trial = mostly_deterministic(rng, episodes, changed=0.2, explored=0.12, gain=0.25)
    return (
        trial.with_columns(usual=pl.lit(0, pl.Int64), proposed=STATE)
        .without("propensity")
        .scanned(behavior=op.policies.chosen("usual", epsilon=0.12))
        .with_policy(op.policies.chosen("proposed"))
    )


def recommended(
    rng: np.random.Generator,
    episodes: int,
    *,
    share: float,
    dtype: type[pl.DataType] = pl.Int64,
    drop: tuple[str, ...] = (),
) -> Trial:
    """Action 1 is rightly recommended to the `share` of customers who convert least."""
    mean = np.array([[0.42, 0.34], [0.12, 0.22]])
    world = World(two_actions([0.5, 0.5]), mean, start=[1 - share, share])
    trial = world.trial(rng, episodes, two_actions([0, 1]))
    trial = trial.with_columns(recommended=STATE.cast(dtype)).without(*drop)
    return trial.with_policy(pl.col("recommended"))


def chosen_action(rng: np.random.Generator, episodes: int) -> Trial:
    trial = recommended(rng, episodes, share=0.5, drop=("state",))
    return trial.with_policy(op.policies.chosen("recommended"))


def treated(
    rng: np.random.Generator,
    episodes: int,
    *,
    chances: np.ndarray,
    treats: np.ndarray,
    effect: float = 0.0,
    as_table: bool = False,
    drop: tuple[str, ...] = (),
) -> Trial:
    """`propensity` holds the chance of action 1 in every row. Later states earn more anyway."""
    mean = np.linspace(0, 4, len(chances))[:, None] + [0, effect]
    world = World(two_actions(chances), mean, normal(1.0))
    trial = world.trial(rng, episodes, two_actions(treats), as_table)
    return trial.with_columns(propensity=chances[trial.frame["state"]]).without(*drop)


def chance_of_treatment(rng: np.random.Generator, episodes: int) -> Trial:
    chances = np.linspace(0.3, 0.7, 40)
    trial = treated(rng, episodes, chances=chances, treats=np.ones(40), effect=0.2)
    return (
        trial.with_columns(p_treated="propensity")
        .without("propensity", "state")
        .scanned(behavior=op.policies.probabilities({1: "p_treated"}, rest=0))
        .with_policy(op.policies.always(1))
    )


def rounded(
    rng: np.random.Generator,
    episodes: int,
    *,
    rare: float,
    levels: tuple[float, float],
    decimals: int = 2,
    steps: int = 1,
    as_table: bool = False,
    drop: tuple[str, ...] = (),
) -> Trial:
    """In a fifth of the rows the target takes a slightly worse action, whose chance is `rare`."""
    logger = np.array([[1 - 4 * rare, *[rare] * 4]] * 2)
    mean = np.array(levels)[:, None] - [[0] * 5, [0, 0.05, 0, 0, 0]]
    world = World(logger, mean, normal(0.5), start=[0.8, 0.2], steps=steps)
    trial = world.trial(rng, episodes, np.eye(5)[:2], as_table)
    return trial.with_columns(propensity=pl.col("propensity").round(decimals)).without(*drop)


def logged_scores(rng: np.random.Generator, episodes: int) -> Trial:
    """The log keeps the scores behind its softmax, and those of a new model to be greedy on."""
    old = np.array([[2.0, 0.0, -1.0], [1.5, -1.0, 0.5], [0.0, 2.0, -0.5]])
    mean = np.array([[0.30, 0.36, 0.20], [0.20, 0.10, 0.27], [0.35, 0.40, 0.25]])
    target = 0.9 * np.eye(3)[mean.argmax(axis=1)] + 0.1 / 3
    trial = World(softmax(old, axis=1), mean).trial(rng, episodes, target)
    state = trial.frame["state"].to_numpy()
    olds, news = ({a: f"{model}_{a}" for a in range(3)} for model in ("old", "new"))
    return (
        trial.with_columns(**{name: old[state, a] for a, name in olds.items()})
        .with_columns(**{name: mean[state, a] for a, name in news.items()})
        .without("propensity", "state")
        .scanned(behavior=op.policies.scores(olds, temperature=1.0))
        .with_policy(op.policies.scores(news, epsilon=0.1))
    )


def unlogged_item(
    rng: np.random.Generator,
    episodes: int,
    *,
    mass: float,
    gain: float = 0.1,
    as_table: bool = False,
    drop: tuple[str, ...] = (),
) -> Trial:
    """The target favours a better item, but gives `mass` to one never logged, which never sells."""
    logger = np.array([[0.6, 0.2, 0.1, 0.1, 0], [0.2, 0.6, 0.1, 0.1, 0]])
    mean = np.array([[rate, rate, rate, rate + gain, 0] for rate in (0.72, 0.68)])
    target = (1 - mass) * (0.7 * logger + 0.3 * np.eye(5)[3]) + mass * np.eye(5)[4]
    trial = World(logger, mean).trial(rng, episodes, target, as_table)
    state = trial.frame["state"].to_numpy()
    return trial.with_columns(**{f"_{a}": target[state, a] for a in range(5)}).without(*drop)


def full_probabilities(rng: np.random.Generator, episodes: int) -> Trial:
    trial = unlogged_item(rng, episodes, mass=0.01, gain=0.2, drop=("state",))
    columns = {a: f"p_{a}" for a in range(5)}
    trial = trial.with_columns(**{name: f"_{a}" for a, name in columns.items()})
    return trial.with_policy(op.policies.probabilities(columns))


def ramp(
    rng: np.random.Generator,
    episodes: int,
    *,
    shares: np.ndarray,
    effect: float = -0.004,
    steps: int = 1,
    shuffled: bool = False,
) -> Trial:
    """Action 1 gets each day's share of the traffic, while clicks rise from day to day anyway.

    The rows are in order of time, or else `shuffled` with a column `time`.
    """
    rates = np.add.outer([0.1, 0.25], np.linspace(0, 0.15, RAMP_DAYS)).ravel()
    stays = np.repeat(np.eye(len(rates))[:, None], 2, axis=1)
    logger, mean = two_actions(np.tile(shares, 2)), rates[:, None] + [0, effect]
    world = World(logger, mean, moves=stays, steps=steps, hidden=RAMP_DAYS)
    trial = world.trial(rng, episodes, two_actions(np.full(len(rates), 0.9)), as_table=True)
    if shuffled:
        seconds = pl.Series(rng.integers(86_400, size=len(trial.frame)))
        since = pl.duration(days="_hidden", seconds=pl.lit(seconds))
        return trial.with_columns(time=pl.lit(datetime(2025, 3, 1)) + since)
    frame = trial.frame.sort("_hidden", maintain_order=True)
    if steps > 1:
        frame = frame.with_columns(pl.col("episode").rle_id())
    return replace(trial, frame=frame)


def counted_ramp(rng: np.random.Generator, episodes: int, **parameters: object) -> Trial:
    return ramp(rng, episodes, **parameters).without("propensity").scanned(behavior="estimate")


def estimated_by_day(rng: np.random.Generator, episodes: int) -> Trial:
    trial = ramp(rng, episodes, shares=RISING, effect=0.04)
    share = pl.len().over("_hidden", "action") / pl.len().over("_hidden")
    return trial.with_columns(propensity=share).scanned(estimated=True)


RISING = np.linspace(0.1, 0.7, RAMP_DAYS)
_BARE = ("state", "action")
_TRAP, _WAY_IN = Kind.EVIDENT, Kind.WAY_IN

# fmt: off
PROBABILITY_TRAPS = [
    scenario("Mostly deterministic, against production", _TRAP, 40_000, against_production,
             drop=_BARE),
    scenario("Mostly deterministic, table", _TRAP, 50_000, mostly_deterministic,
             changed=0.006, explored=0.04, as_table=True),
    scenario("Mostly deterministic, 3 steps", _TRAP, 15_000, against_production, steps=3),
    scenario("Mostly deterministic, `chosen` as logger", _WAY_IN, 20_000, mixture_logger, "chosen"),

    scenario("Recommended action, 0/1", _TRAP, 5_000, recommended, share=0.5),
    scenario("Recommended action, Boolean, no state", _TRAP, 3_000, recommended,
             share=0.48, dtype=pl.Boolean, drop=("state",)),
    scenario("Recommended action, no action", _TRAP, 5_000, recommended, share=0.6, drop=_BARE),
    scenario("Recommended action, `chosen`", _WAY_IN, 3_000, chosen_action, "chosen"),

    scenario("P(treated), three states, table", _TRAP, 6_000, treated,
             chances=np.array([0.42, 0.5, 0.62]), treats=np.zeros(3), as_table=True),
    scenario("P(treated), smooth, no state", _TRAP, 8_000, treated,
             chances=np.linspace(0.65, 0.4, 40), treats=np.full(40, 0.1), drop=("state",)),
    scenario("P(treated), one share for all", _TRAP, 10_000, treated,
             chances=np.full(2, 0.45), treats=np.array([1, 0])),
    scenario("P(treated), `probabilities` as logger", _WAY_IN, 6_000, chance_of_treatment,
             "probabilities", "always"),

    scenario("Rounded, down, no action", _TRAP, 50_000, rounded,
             rare=0.0146, levels=(1, 3), drop=_BARE),
    scenario("Rounded, up, table", _TRAP, 50_000, rounded,
             rare=0.0153, levels=(3, 1), as_table=True),
    scenario("Rounded, to 1 decimal, 2 steps", _TRAP, 8_000, rounded,
             rare=0.13, levels=(1, 3), decimals=1, steps=2, drop=("state",)),
    scenario("Rounded, `scores` as logger", _WAY_IN, 20_000, logged_scores, "scores"),

    scenario("Unlogged item, 4%, no action", _TRAP, 4_000, unlogged_item,
             mass=0.04, gain=0.09, drop=_BARE),
    scenario("Unlogged item, 2.5%, column", _TRAP, 10_000, unlogged_item, mass=0.025, gain=0.06),
    scenario("Unlogged item, 4%, table", _TRAP, 4_000, unlogged_item,
             mass=0.04, gain=0.09, as_table=True),
    scenario("Unlogged item, `probabilities`", _WAY_IN, 8_000, full_probabilities, "probabilities"),

    scenario("Ramp-up, gradual", _TRAP, 10_000, counted_ramp, shares=RISING),
    scenario("Ramp-up, late, shuffled with times", _TRAP, 15_000, counted_ramp,
             shares=np.repeat([0.15, 0.6], [8, 2]), shuffled=True),
    scenario("Ramp-up, reversed, 3 steps", _TRAP, 6_000, counted_ramp,
             shares=np.linspace(0.8, 0.4, RAMP_DAYS), effect=0.004, steps=3),
    scenario("Ramp-up, `estimated` by day", _WAY_IN, 10_000, estimated_by_day, "estimated"),
]
# fmt: on
