"""A deterministic price, where the logger drew prices from a normal density."""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy.special import expit
from scipy.stats import norm

import offpolicy as op
from benchmarks.study.trials import Trial, clicks

WORTH = np.linspace(8, 12, 9)
_SPREAD, _GRID = 2.0, np.linspace(-6, 6, 4801)

CURVES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "demand": lambda price, worth: price * expit((worth + 2 - price) * 1.2),
    "peak": lambda price, worth: 5 * np.exp(-((price - worth) ** 2) / 0.8),
    "kink": lambda price, worth: 6 - 2 * np.abs(price - worth),
    "line": lambda price, worth: 0.5 * price + 0 * worth,
}


def priced(rng: np.random.Generator, rows: int, curve: str, bandwidth: object = "auto") -> Trial:
    """The target asks each customer's worth, and the logger about one more."""
    mean, worth = CURVES[curve], rng.choice(WORTH, rows)
    price = rng.normal(worth + 1, _SPREAD)
    reward = mean(price, worth) + rng.standard_normal(rows)
    if curve == "demand":
        reward = price * clicks(rng, mean(price, worth) / price)
    given = {
        "worth": worth,
        "action": price,
        "reward": reward,
        "propensity": norm.pdf(price, worth + 1, _SPREAD),
    }
    value = float(mean(WORTH, WORTH).mean())
    logged = np.average(
        mean(WORTH[:, None] + 1 + _SPREAD * _GRID, WORTH[:, None]).mean(axis=0),
        weights=norm.pdf(_GRID),
    )
    scan = {"bandit": True, "density": True}
    return Trial(
        pl.DataFrame(given),
        op.policies.chosen("worth"),
        value,
        value - logged,
        scan,
        {"bandwidth": bandwidth},
    )
