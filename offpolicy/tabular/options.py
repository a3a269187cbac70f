"""Checks of the options that solving, sampling and learning share."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral

import numpy as np

from offpolicy.errors import InputError, OptionError, listed
from offpolicy.files.formats import known_format


def require_count(option: str, value: object, most: int | None = None) -> None:
    """Refuse anything but a whole number from 1 to `most`."""
    if not isinstance(value, Integral) or int(value) < 1 or int(value) > (most or int(value)):
        span = f"from 1 to {most:,}" if most else "of at least 1"
        raise OptionError(f"{option} must be a whole number {span}, not {value!r}.")


def require_fitting(
    method: str, given: Mapping[str, object], users: Mapping[str, Collection[str]]
) -> None:
    """Refuse an option that the method would ignore. `users` has the methods of each option."""
    for option, value in given.items():
        if value is not None and value is not False and method not in users[option]:
            raise OptionError(
                f"The method {method!r} has no use for {option}. Leave it out, or choose from "
                f"{listed(users[option])}."
            )


def require_distinct(names: Sequence[str], error: type[InputError]) -> None:
    """Refuse a state or action column whose name a table of results needs for something else."""
    for position, name in enumerate(names):
        if name in names[:position]:
            raise error(
                f"A state or action column is called {name!r}, which the result needs for a "
                "column of its own. Rename it."
            )


def without_names(*sources: object) -> list[object]:
    """The sources, except names of models, policies and states, which a folder may share."""
    return [source for source in sources if not isinstance(source, str) or known_format(source)]


def seeded(seed: int | None) -> tuple[int, np.random.Generator]:
    """The seed, which is drawn afresh if none is given, and its generator."""
    seed = secrets.randbits(32) if seed is None else seed
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise OptionError(f"seed must be a whole number of at least 0, not {seed!r}.")
    return int(seed), np.random.default_rng(seed)
