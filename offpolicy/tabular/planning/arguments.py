"""Checking the options of `solve`, and putting them in the model's codes."""

from typing import Any

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Ints
from offpolicy.errors import OptionError, PolicyError, require_choice
from offpolicy.files.tables import read_table
from offpolicy.policy import PolicySource
from offpolicy.tabular.models.columns import required
from offpolicy.tabular.models.dynamics import Indices
from offpolicy.tabular.models.model import Model
from offpolicy.tabular.models.pair_policy import PairPolicy, pair_policy
from offpolicy.tabular.models.starts import acting_codes, is_table
from offpolicy.tabular.options import require_count, require_fitting

SWEEPING = ("value-iteration", "in-place", "random", "prioritized")
METHODS = ("auto", "policy-iteration", "modified-policy-iteration", *SWEEPING, "real-time")
# What the same methods are called when they evaluate a policy.
_ALIASES = {"exact": "policy-iteration", "synchronous": "value-iteration"}
_MOST_STEPS = 1_000_000


def chosen_method(
    method: str, horizon: int | None, sweeps: int | None, order: object, initial_policy: object
) -> str:
    """The method that the options call for. Options that it would ignore are refused."""
    require_choice("method", method, [*METHODS, *_ALIASES])
    method = _ALIASES.get(method, method)
    for option, value, methods in (
        ("order", order, ("in-place",)),
        ("initial_policy", initial_policy, ("policy-iteration",)),
        ("sweeps", sweeps, SWEEPING),
    ):
        if value is None:
            continue
        if horizon is not None:
            raise OptionError(f"A horizon is solved by backward induction. Leave {option} out.")
        method = methods[0] if method == "auto" else method
        require_fitting(method, {option: value}, {option: methods})
    if sweeps is not None:
        require_count("sweeps", sweeps, _MOST_STEPS)
    return method


def chosen_horizon(horizon: int | None, given: PairPolicy | None, method: str) -> int | None:
    """The horizon, which a policy that depends on the step has by itself."""
    planned = len(given.by_step) if given and given.timed else None
    horizon = planned if horizon is None else horizon
    if horizon is not None:
        require_count("horizon", horizon, planned or _MOST_STEPS)
        if method not in ("auto", "value-iteration"):
            raise OptionError("A horizon is solved by backward induction. Leave method out.")
    return horizon


def backup_order(model: Model, order: Any, needed: Flags) -> Ints:
    """The codes of the states to back up in turn, which must include all that are `needed`."""
    if order is None:
        return np.flatnonzero(needed)
    if is_table(order):
        raw = read_table(order, model.state)
        rows = pl.DataFrame([required(raw, name, "The order") for name in model.state])
    else:
        parts = [state if isinstance(state, tuple) else (state,) for state in order]
        if any(len(state) != len(model.state) for state in parts):
            raise OptionError(f"Each state of the order needs a value for each of {model.state}.")
        rows = pl.DataFrame(parts, list(model.state), orient="row", infer_schema_length=None)
    codes = acting_codes(rows, model.state_index, np.ones(len(needed), dtype=bool), "The order")
    absent = needed & (np.bincount(codes, minlength=len(needed)) == 0)
    if absent.any():
        raise OptionError(
            f"The order leaves out {model.name_state(int(absent.argmax()))}, whose value would "
            "never change. List every state at least once."
        )
    return codes[needed[codes]]


def initial_choice(
    model: Model, policy: PolicySource, given: PairPolicy | None, gamma: float
) -> Indices:
    """The pair that policy iteration first takes in each state."""
    if given or gamma == 1:
        raise OptionError(
            "initial_policy needs gamma below 1, and no policy to evaluate. With gamma 1, policy "
            "iteration finds a first policy whose values are finite by itself."
        )
    weights = pair_policy(model, policy, model.acting).by_step
    pairs = np.flatnonzero(weights)
    if len(pairs) > model.acting.sum():
        raise PolicyError("The initial policy must take one action in each state.")
    choice = model.dynamics.first_pair[:-1].copy()
    choice[model.acting] = pairs
    return choice
