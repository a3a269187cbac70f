"""Logs whose rewards hide a tail, or were already used to fit the predictions or the policy."""

from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.study.problems import table
from benchmarks.study.trials import (
    REWARD,
    Kind,
    Trial,
    World,
    clicks,
    normal,
    scenario,
    two_actions,
)

_LOGGER, _TARGET = np.array([[0.55, 0.3, 0.15]]), np.array([[0.1, 0.2, 0.7]])


def fitted_here(rng: np.random.Generator, episodes: int) -> Trial:
    """Q̂ is the mean of a product's rows with that action, of which there is seldom a second."""
    trial = World(_LOGGER, np.array([[0.4, 0.3, 0.2]])).trial(rng, episodes, _TARGET)
    action, reward = (trial.frame[name].to_numpy() for name in ("action", "reward"))
    product = rng.integers(2 * episodes, size=episodes)
    counts, totals = (np.bincount(3 * product + action, w, 6 * episodes) for w in (None, reward))
    q = np.where(counts, totals / np.maximum(counts, 1), reward.mean()).reshape(-1, 3)[product]
    trial = trial.with_columns(q=q[np.arange(episodes), action], v=q @ _TARGET[0])
    return trial.without("state", "action").asked(q_hat="q", v_hat="v")


def fitted_over_steps(rng: np.random.Generator, episodes: int) -> Trial:
    """Q̂ knows only the step, but for the logged action has absorbed 80% of its own error."""
    world = World(_LOGGER, np.array([[0.8, 1.0, 1.4]]), normal(0.7), steps=3)
    trial = world.trial(rng, episodes, (_LOGGER + _TARGET) / 2)
    to_go = trial.frame["reward"].to_numpy().reshape(-1, 3)[:, ::-1].cumsum(axis=1)[:, ::-1]
    base = np.broadcast_to(to_go.mean(axis=0), to_go.shape).ravel()
    absorbed = 0.8 * (to_go.ravel() - base)
    v = base + trial.frame["target"].to_numpy() * absorbed
    return trial.with_columns(q=base + absorbed, v=v).asked(q_hat="q", v_hat="v")


def predicted(
    rng: np.random.Generator, episodes: int, *, error: float, swapped: bool = False
) -> Trial:
    """Q̂ is the true mean plus an `error` that owes nothing to the rewards. The log has no state."""
    mean = np.linspace(2, 10, 30)[:, None] + [0, 0.1, 0.3]
    logger, target = np.repeat(_LOGGER, 30, axis=0), np.repeat(_TARGET, 30, axis=0)
    trial = World(logger, mean, normal(1.0)).trial(rng, episodes, target)
    q = mean + rng.normal(0, error, mean.shape)
    state, action = (trial.frame[name].to_numpy() for name in ("state", "action"))
    trial = trial.with_columns(q=q[state, action], v=(q @ _TARGET[0])[state]).without("state")
    return trial.asked(q_hat="v", v_hat="q") if swapped else trial.asked(q_hat="q", v_hat="v")


def baskets(rng: np.random.Generator, size: int, tail: str) -> np.ndarray:
    """Amounts of mean 1."""
    if tail == "pareto":
        return (1 + rng.pareto(1.2, size)) / 6
    if tail == "lognormal":
        return rng.lognormal(-2, 2, size)
    # A Pareto (1.2) amount from 1, capped at c, has the mean 6 − 5 c^−0.2.
    return np.minimum(1 + rng.pareto(1.2, size), 100) / (6 - 5 * 100**-0.2)


def revenue(
    rng: np.random.Generator,
    episodes: int,
    *,
    tail: str,
    logged: float,
    wanted: float,
    worth: float = 1.15,
    as_table: bool = False,
    drop: tuple[str, ...] = (),
) -> Trial:
    """Offer 0 is worth 1, from small baskets. Offer 1 is `worth` more, from heavy-tailed ones."""
    world = World(two_actions([logged]), np.array([[1.0, worth]]), lambda _, means: means)
    trial = world.trial(rng, episodes, two_actions([wanted]), as_table)
    small = clicks(rng, np.full(episodes, 0.15)) / 0.15 * rng.gamma(3, 1 / 3, episodes)
    large = clicks(rng, np.full(episodes, 0.05)) / 0.05 * baskets(rng, episodes, tail)
    factor = pl.Series(np.where(trial.frame["action"], large, small))
    return trial.with_columns(reward=REWARD * factor).without(*drop)


def revenue_by_shop(rng: np.random.Generator, episodes: int) -> Trial:
    trial = revenue(rng, episodes, tail="lognormal", logged=0.5, wanted=0.85)
    return trial.with_columns(shop=np.arange(episodes) % 10).asked(by="shop")


def capped_revenue(rng: np.random.Generator, episodes: int) -> Trial:
    trial = revenue(rng, episodes, tail="capped", logged=0.5, wanted=0.9, worth=2.0)
    return trial.asked(reward_range=(0, 1_000))


def rare_loss(
    rng: np.random.Generator,
    episodes: int,
    *,
    margin: float = 0.2,
    steps: int = 1,
    as_table: bool = False,
    bounded: bool = False,
) -> Trial:
    """Action 1 earns `margin` more, but one time in 2,500 it loses 600, or 0.24 on average."""
    chance, loss = 0.0004, 600
    world = World(
        two_actions([0.25]),
        np.array([[1.0, 1 + margin - chance * loss]]),
        lambda rng, means: means + rng.uniform(-0.8, 0.8, len(means)),
        steps=steps,
    )
    trial = world.trial(rng, episodes, two_actions([0.7]), as_table)
    risky = trial.frame["action"].to_numpy()
    surprise = risky * loss * (chance - (rng.random(len(risky)) < chance))
    trial = trial.with_columns(reward=REWARD + pl.Series(surprise))
    return trial.asked(reward_range=(-loss, 2 + margin)) if bounded else trial


def trained(
    rng: np.random.Generator,
    episodes: int,
    *,
    states: int,
    gain: float = 0.0,
    held_out: bool = False,
    as_column: bool = False,
) -> Trial:
    """The policy takes each state's best action in this log, or if `held_out` in another."""
    mean = 0.3 + gain * np.eye(3)[np.arange(states) % 3]
    world = World(np.full((states, 3), 1 / 3), mean)
    frame = world.log(rng, episodes, world.logger).drop("target")
    training = world.log(rng, episodes, world.logger) if held_out else frame
    pair = (3 * training["state"] + training["action"]).to_numpy()
    counts, totals = (np.bincount(pair, w, 3 * states) for w in (None, training["reward"]))
    greedy = np.eye(3)[(totals / np.maximum(counts, 1)).reshape(-1, 3).argmax(axis=1)]
    value = world.value(greedy)
    trial = Trial(frame, table(greedy), value, value - world.value(world.logger), {"bandit": True})
    if as_column:
        trial = trial.with_columns(target=greedy[frame["state"], frame["action"]])
        return replace(trial, policy=pl.col("target")).without("state", "action")
    return trial


# fmt: off
REWARD_TRAPS = [
    scenario("Predictions, fitted on these rows", Kind.EVIDENT, 3_000, fitted_here),
    scenario("Predictions, fitted on these rows, 3 steps", Kind.EVIDENT, 2_000, fitted_over_steps),
    scenario("Predictions, swapped", Kind.EVIDENT, 20_000, predicted, error=0.5, swapped=True),
    scenario("Predictions, honest", Kind.WAY_IN, 3_000, predicted, error=0.2, widest=0.7),

    scenario("Heavy tail, lognormal in the small arm", Kind.FAINT, 6_000, revenue,
             tail="lognormal", logged=0.12, wanted=0.0, drop=("state", "action")),
    scenario("Heavy tail, Pareto, table", Kind.FAINT, 12_000, revenue,
             tail="pareto", logged=0.4, wanted=0.85, as_table=True),
    scenario("Heavy tail, lognormal in 10 segments", Kind.FAINT, 8_000, revenue_by_shop),
    scenario("Heavy tail, capped, `reward_range`", Kind.WAY_IN, 20_000, capped_revenue,
             "reward_range"),

    scenario("Rare loss, column", Kind.INVISIBLE, 3_000, rare_loss),
    scenario("Rare loss, 2 steps, table", Kind.INVISIBLE, 2_000, rare_loss, steps=2, as_table=True),
    scenario("Rare loss, `reward_range`, a loss", Kind.WAY_IN, 3_000, rare_loss, "reward_range",
             bounded=True),
    scenario("Rare loss, `reward_range`, a gain", Kind.WAY_IN, 40_000, rare_loss, "reward_range",
             margin=1.2, bounded=True),

    scenario("Trained on these rows, table", Kind.INVISIBLE, 4_000, trained, states=60),
    scenario("Trained on these rows, column", Kind.INVISIBLE, 4_000, trained,
             states=200, as_column=True),
    scenario("Trained on these rows, held out instead", Kind.WAY_IN, 4_000, trained,
             states=30, gain=0.12, held_out=True),
]
# fmt: on
