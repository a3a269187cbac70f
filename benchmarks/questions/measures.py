"""Ratios, quantiles and tail means, and several loggers, on a small bandit with exact answers."""

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.stats import norm, poisson

import offpolicy as op
from benchmarks.study.problems import table
from benchmarks.study.trials import Trial, World, clicks, normal, pick

_RNG = np.random.default_rng(3)
LOGGER, TARGET = _RNG.dirichlet([6] * 3, 4), _RNG.dirichlet([0.7] * 3, 4)
LEVELS, RATES = _RNG.normal(3, 0.3, (4, 3)), _RNG.uniform(0.02, 0.1, (4, 3))
_SIGMA = 0.6


def _drawn(rng: np.random.Generator, rows: int) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
    state = rng.integers(4, size=rows)
    action = pick(rng, LOGGER[state])
    given = {"state": state, "action": action, "propensity": LOGGER[state, action]}
    return pl.DataFrame(given), LEVELS[state, action], RATES[state, action]


def _trial(frame: pl.DataFrame, metric: op.Metric, truth) -> Trial:
    value = truth(TARGET / 4)
    return Trial(
        frame,
        table(TARGET),
        value,
        value - truth(LOGGER / 4),
        {"bandit": True},
        {"metrics": {"m": metric}},
    )


def per_click(rng: np.random.Generator, rows: int, always_costs: bool = False) -> Trial:
    """Revenue per click; or a cost that every row has, per click."""
    frame, level, rate = _drawn(rng, rows)
    click, amount = clicks(rng, rate), rng.lognormal(level, _SIGMA)
    frame = frame.with_columns(click=click, amount=amount * (always_costs or click))
    mean = np.exp(LEVELS + _SIGMA**2 / 2) * (always_costs or RATES)
    return _trial(
        frame, op.Metric("amount", per="click"), lambda p: (p * mean).sum() / (p * RATES).sum()
    )


def _point(shares: np.ndarray, level: float) -> float:
    """The logarithm of a quantile of the mixture of lognormals."""
    return brentq(lambda x: (shares * norm.cdf(x, LEVELS, _SIGMA)).sum() - level, -10, 20)


def latency(rng: np.random.Generator, rows: int, level: float) -> Trial:
    frame, levels, _ = _drawn(rng, rows)
    frame, metric = (
        frame.with_columns(ms=rng.lognormal(levels, _SIGMA)),
        op.Metric("ms", quantile=level),
    )
    return _trial(frame, metric, lambda p: np.exp(_point(p, level)))


def counts(rng: np.random.Generator, rows: int, level: float) -> Trial:
    """Whole numbers, whose quantiles jump."""
    frame, levels, _ = _drawn(rng, rows)

    def truth(shares: np.ndarray) -> float:
        return next(k for k in range(99) if (shares * poisson.cdf(k, 3 * LEVELS)).sum() >= level)

    return _trial(
        frame.with_columns(n=rng.poisson(3 * levels)), op.Metric("n", quantile=level), truth
    )


def tail(rng: np.random.Generator, rows: int, upper: bool) -> Trial:
    """The mean of the lowest twentieth of lognormal amounts, or of the highest."""
    frame, levels, _ = _drawn(rng, rows)
    frame, side = frame.with_columns(x=rng.lognormal(levels, _SIGMA)), -1 if upper else 1

    def truth(shares: np.ndarray) -> float:
        below = (_point(shares, 0.95 if upper else 0.05) - LEVELS - _SIGMA**2) / _SIGMA
        return (shares * np.exp(LEVELS + _SIGMA**2 / 2) * norm.cdf(side * below)).sum() / 0.05

    return _trial(frame, op.Metric("x", cvar=0.05, lower_is_better=upper), truth)


def two_loggers(
    rng: np.random.Generator, episodes: int, steps: int = 1, unalike: bool = False
) -> Trial:
    """One logger is near the target and one far from it. If `unalike`, they serve other states."""
    mean, starts = LEVELS - 3 + np.arange(4)[:, None], np.array([[4, 3, 2, 1], [1, 2, 3, 4]]) / 10
    loggers = {
        "near": 0.5 * TARGET + 0.5 / 3,
        "far": 0.94 * np.eye(3)[TARGET.argmin(axis=1)] + 0.02,
    }
    worlds = [
        World(own, mean, normal(1), start if unalike else None, steps=steps)
        for own, start in zip(loggers.values(), starts, strict=True)
    ]
    parts = [
        w.log(rng, episodes // 2, TARGET).with_columns(by=pl.lit(n))
        for n, w in zip(loggers, worlds, strict=True)
    ]
    if steps > 1:
        parts[1] = parts[1].with_columns(pl.col("episode") + episodes)
    value, logged = (
        np.mean([w.value(TARGET if new else w.logger) for w in worlds]) for new in (True, False)
    )
    scan = {
        "bandit": steps == 1,
        "behavior": {n: table(own) for n, own in loggers.items()},
        "logger": "by",
    }
    return Trial(pl.concat(parts), table(TARGET), value, value - logged, scan)
