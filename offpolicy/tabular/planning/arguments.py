"""Checking the options of `solve`, and putting them in the model's codes."""

import math
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints
from offpolicy.errors import OptionError, PolicyError, listed, require_choice
from offpolicy.files.tables import read_table
from offpolicy.policy import PolicySource
from offpolicy.tabular.learning.prediction.given_values import ValueSource, ValueTable
from offpolicy.tabular.models.columns import required
from offpolicy.tabular.models.dynamics import Indices
from offpolicy.tabular.models.model import Model
from offpolicy.tabular.models.pair_policy import PairPolicy, pair_policy
from offpolicy.tabular.models.starts import acting_codes, is_table
from offpolicy.tabular.options import require_count, require_fitting

OBJECTIVES = ("return", "average")
SWEEPING = ("value-iteration", "in-place", "random", "prioritized")
METHODS = ("auto", "policy-iteration", "modified-policy-iteration", *SWEEPING, "real-time")
# What the same methods are called when they evaluate a policy.
_ALIASES = {"exact": "policy-iteration", "synchronous": "value-iteration"}
_MOST_STEPS = 1_000_000


def is_average(objective: str, method: str, **others: object) -> bool:
    """Whether the long-run reward per step is asked for. Options that it lacks are refused."""
    require_choice("objective", objective, OBJECTIVES)
    if objective != "average":
        return False
    exact = _ALIASES.get(method, method) in ("auto", "policy-iteration")
    given = others | {"method": None if exact else method}
    if unused := [name for name, value in given.items() if value is not None]:
        raise OptionError(
            "The average reward has no discount and no horizon, and is found by policy "
            f"iteration. Leave out {listed(unused)}."
        )
    return True


def chosen_method(
    method: str,
    horizon: int | None,
    sweeps: int | None,
    order: object,
    initial_policy: object,
    initial_values: object,
) -> str:
    """The method that the options call for. Options that it would ignore are refused."""
    require_choice("method", method, [*METHODS, *_ALIASES])
    method = _ALIASES.get(method, method)
    for option, value, methods in (
        ("order", order, ("in-place",)),
        ("initial_policy", initial_policy, ("policy-iteration",)),
        ("sweeps", sweeps, SWEEPING),
        ("initial_values", initial_values, ("modified-policy-iteration", *SWEEPING)),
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
    model: Model, policy: PolicySource, given: PairPolicy | None, gamma: float | None
) -> Indices:
    """The pair that policy iteration first takes in each state. The average has no γ."""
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


def first_values(model: Model, given: ValueSource | float | None) -> Floats:
    """Where sweeps begin: a number, or a table, in which a state that is left out has 0."""
    values = np.zeros(len(model.acting))
    if isinstance(given, Real | float | int):
        if not math.isfinite(given):
            raise OptionError(f"initial_values must be a finite number or a table, not {given}.")
        values[:] = given
    elif given is not None:
        table = ValueTable(given, model.state, False, "initial_values")
        codes = model.state_index.codes(table.keys_like(model.states))
        table.refuse("names a state that the model lacks", codes < 0)
        values[codes] = np.nan_to_num(table.value)
    return np.where(model.acting, values, 0.0)
