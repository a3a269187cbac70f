"""Contextual bandits on a finite pool of customers, so that every value is exact."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit, softmax

import offpolicy as op
from benchmarks.study.trials import Trial, clicks, normal, pick


def minutes(rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
    return means * rng.gamma(8, 1 / 8, len(means))


def purchases(rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
    """Mostly nothing, and else a lognormal amount with a mean of 30."""
    return clicks(rng, means / 30) * 30 * np.exp(0.8 * rng.standard_normal(len(means)) - 0.32)


@dataclass(frozen=True)
class Pool:
    """By customer: the features, and by action the mean reward and both policies' chances."""

    features: pl.DataFrame
    mean: np.ndarray
    logger: np.ndarray
    target: np.ndarray
    rewards: Callable[[np.random.Generator, np.ndarray], np.ndarray] = clicks

    def value(self, chances: np.ndarray) -> float:
        return float((self.mean * chances).sum(axis=1).mean())

    def log(self, rng: np.random.Generator, rows: int, visits: int = 1) -> pl.DataFrame:
        """Each drawn customer makes so many visits."""
        who = np.repeat(rng.integers(len(self.mean), size=rows // visits), visits)
        action = np.minimum(pick(rng, self.logger[who]), self.mean.shape[1] - 1)
        return self.features[who].with_columns(
            action=action,
            reward=self.rewards(rng, self.mean[who, action]),
            propensity=self.logger[who, action],
            target=self.target[who, action],
            chances=self.target[who],
            _who=who,
        )

    def trial(self, rng: np.random.Generator, rows: int, visits: int = 1) -> Trial:
        value, scan = self.value(self.target), {"bandit": True, "features": self.features.columns}
        policy = op.policies.probabilities("chances")
        return Trial(
            self.log(rng, rows, visits), policy, value, value - self.value(self.logger), scan
        )


def greedy(scores: np.ndarray, epsilon: float) -> np.ndarray:
    best = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
    return (1 - epsilon) * best + epsilon / scores.shape[1]


def frame(numbers: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame(numbers, [f"x{k}" for k in range(numbers.shape[1])], orient="row")


def synthetic(actions: int, base: float, signal: float, rewards: Callable) -> Pool:
    """Twelve features. The customer matters, and so does a nonlinear match with the action."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((100_000 if actions == 100 else 200_000, 12)).astype(np.float32)
    shapes = np.c_[x[:, :3], x[:, 3] * x[:, 4], np.abs(x[:, 5]) * 1.6 - 1.3, np.sign(x[:, 6])]
    customer = (0.6 * x[:, 0] + 0.5 * (x[:, 7] > 0.5) + 0.4 * np.sin(2 * x[:, 1]))[:, None]
    match = 0.4 * rng.standard_normal(actions) + shapes @ rng.standard_normal((6, actions)) * 0.3
    errors = [x[:, :6] @ rng.standard_normal((6, actions)) * size for size in (0.3, 0.2)]
    logger = 0.8 * softmax(0.7 * match + errors[0], axis=1) + 0.2 / actions
    mean = expit(base + signal * (customer + match)) * (30 if rewards is purchases else 1)
    if rewards is minutes:
        mean = 10 * np.exp(0.8 * customer + 0.25 * match)
    return Pool(frame(x), mean, logger, softmax(3 * (match + errors[1]), axis=1), rewards)


def classes(x: np.ndarray, labels: np.ndarray) -> Pool:
    """The reward is 1 for the true class. Both policies are classifiers on a few examples."""
    from sklearn.linear_model import LogisticRegression

    rng, count = np.random.default_rng(0), labels.max() + 1
    x = ((x - x.mean(axis=0)) / (x.std(axis=0) + 1e-9)).astype(np.float32)

    def fitted(each: int) -> np.ndarray:
        rows = np.concatenate([rng.choice(np.flatnonzero(labels == k), each) for k in range(count)])
        return (
            LogisticRegression(max_iter=200)
            .fit(x[rows], labels[rows])
            .predict_proba(x)
            .astype(float)
        )

    return Pool(
        frame(x), np.eye(count)[labels], 0.5 * fitted(2) + 0.5 / count, greedy(fitted(30), 0.1)
    )


def digits() -> Pool:
    from sklearn.datasets import load_digits

    return classes(*load_digits(return_X_y=True))


def letter() -> Pool:
    """UCI's Letter Recognition (Slate, 1991)."""
    path = Path(os.environ["OFFPOLICY_PUBLIC_DATA"], "uci-letter", "letter.parquet")
    table = pl.read_parquet(path).to_numpy().astype(int)
    return classes(table[:, :-1].astype(float), table[:, -1])


def tiers() -> Pool:
    """Two text labels with 60 combinations, so that every row's features repeat."""
    rng, (tier, region) = np.random.default_rng(1), np.divmod(np.arange(60), 12)
    mean = 2.0 * tier[:, None] + rng.normal(0, 1, (60, 1)) + rng.normal(0, 0.7, (60, 4))
    logger = softmax(
        0.5 * (mean - mean.mean(axis=1, keepdims=True)) + np.outer(tier, [0, 0.1, 0.2, 0.3]), axis=1
    )
    labels = pl.DataFrame(
        {"tier": [f"tier {k}" for k in tier], "region": [f"r{k}" for k in region]}
    )
    return Pool(labels, mean, logger, greedy(mean + rng.normal(0, 0.7, (60, 4)), 0), normal(1))


def messy() -> Pool:
    """`watch` with gaps, a text label, a list of numbers, an id and outliers."""
    pool = POOLS["watch"]()
    x, index = pl.col, pl.int_range(pl.len())
    features = pool.features.select(
        pl.when(x("x8") < 1).then(x("x0")).alias("x0"),
        x("x1") * pl.when(x("x9") > 3).then(1e9).otherwise(1),
        band=pl.format("band {}", (x("x7") * 2).floor().cast(pl.Int8)),
        embedding=pl.concat_list("x2", "x3", "x4", "x5", "x6"),
        code=pl.format("c{}", index),
    )
    return replace(pool, features=features)


def treatment(strength: float, curved: bool) -> Pool:
    """Two actions. What makes treatment likely also raises the outcome; the target treats all."""
    x = np.random.default_rng(2).standard_normal((200_000, 8))
    risk = (x[:, 0] + 0.7 * x[:, 1] - 0.5 * x[:, 2]) / 1.3
    if curved:
        risk = (
            x[:, 0] * x[:, 1] + 1.5 * np.sin(2 * x[:, 2]) + np.abs(x[:, 3]) - 0.8 + x[:, 4]
        ) / 1.9
    chance, effect = expit(strength * risk - 0.3), 0.3 + 0.2 * x[:, 5]
    mean = (risk + 0.5 * x[:, 6])[:, None] + np.outer(effect, [0, 1])
    return Pool(
        frame(x), mean, np.c_[1 - chance, chance], np.tile([0.0, 1.0], (len(x), 1)), normal(1)
    )


def offers(explores: bool) -> Pool:
    """Ten actions, whose logger is a softmax of linear scores, or ε-greedy on them."""
    rng = np.random.default_rng(5)
    x = rng.standard_normal((200_000, 6))
    match = x[:, :4] @ rng.normal(0, 0.25, (4, 10))
    mean = (x[:, 0] + 0.5 * x[:, 4] ** 2)[:, None] + match
    scores = match + np.outer(x[:, 0], np.linspace(-0.3, 0.3, 10))
    logger = greedy(scores, 0.6) if explores else softmax(scores, axis=1)
    return Pool(
        frame(x), mean, logger, softmax(2 * match + np.linspace(0, 1, 10), axis=1), normal(1)
    )


POOLS: dict[str, Callable[[], Pool]] = {
    name: cache(make)
    for name, make in {
        "watch": lambda: synthetic(10, 0, 1, minutes),
        "revenue": lambda: synthetic(5, -2.7, 1, purchases),
        "clicks20": lambda: synthetic(20, -5.2, 1, clicks),
        "clicks100": lambda: synthetic(100, -4.7, 1, clicks),
        "noise": lambda: synthetic(10, -3, 0, clicks),
        "digits": digits,
        "letter": letter,
        "tiers": tiers,
        "messy": messy,
        "ten offers, softmax": lambda: offers(explores=False),
        "ten offers, ε-greedy": lambda: offers(explores=True),
        "linear treatment": lambda: treatment(0.8, curved=False),
        "curved treatment": lambda: treatment(0.8, curved=True),
        "near-certain treatment": lambda: treatment(5, curved=False),
    }.items()
}
