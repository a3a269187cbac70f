"""Checks of the options that solving, sampling and learning share."""

import secrets
from numbers import Integral

import numpy as np

from offpolicy.errors import OptionError


def require_count(option: str, value: object, most: int | None = None) -> None:
    """Refuse anything but a whole number from 1 to `most`."""
    if not isinstance(value, Integral) or int(value) < 1 or int(value) > (most or int(value)):
        span = f"from 1 to {most:,}" if most else "of at least 1"
        raise OptionError(f"{option} must be a whole number {span}, not {value!r}.")


def seeded(seed: int | None) -> tuple[int, np.random.Generator]:
    """The seed, which is drawn afresh if none is given, and its generator."""
    seed = secrets.randbits(32) if seed is None else seed
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise OptionError(f"seed must be a whole number of at least 0, not {seed!r}.")
    return int(seed), np.random.default_rng(seed)
