"""What a log from `simulate` says of itself: which columns are its state, and its γ.

Both lie in its columns, so they last through a frame, any file format, a filter and a split.
"""

from collections.abc import Sequence
from itertools import takewhile

import polars as pl

from offpolicy.errors import OptionError, listed
from offpolicy.files.formats import reading
from offpolicy.logs.sources.parts import Part

GAMMA = "simulated_gamma"
"""The column in which `simulate` records a γ other than 1."""

_BEFORE, _AFTER = ["episode", "step"], ["reward", "propensity", "terminated", "truncated"]


def simulated_roles(names: Sequence[str]) -> dict[str, list[str]]:
    """The state and the action, if the columns begin exactly as `simulate` writes them.

    Nothing looser will do: a part of the state, taken for the whole, would bias what rests on it.
    A column `state` or `action` that was added at the end plays its role as in any log.
    """
    own = list(takewhile(lambda name: name != "reward", names[len(_BEFORE) :]))
    state, action = own[:-1], own[-1:]
    layout = [*_BEFORE, *own, *_AFTER, *(f"next_{name}" for name in state)]
    if not state or list(names[: len(layout)]) != layout:
        return {}
    found = {"state": state, "action": action}
    added = names[len(layout) :]
    return {role: own for role, own in found.items() if own != [role] and role not in added}


def simulated_gamma(parts: Sequence[Part]) -> float:
    """The γ that a log records, which is 1 without the column."""
    found = {gamma for part in parts if part.rows != 0 for gamma in _gammas(part)} or {1.0}
    if len(found) > 1:
        raise OptionError(
            f"The log mixes episodes that were simulated with a gamma of {listed(sorted(found))}. "
            "Choose one with --gamma (gamma=)."
        )
    return found.pop()


def _gammas(part: Part) -> list[float]:
    if GAMMA not in part.columns:
        return [1.0]
    gammas = pl.col(GAMMA).unique().cast(pl.Float64).fill_null(1.0)
    with reading(part.label):
        return part.scan([GAMMA]).select(gammas).collect().to_series().to_list()
