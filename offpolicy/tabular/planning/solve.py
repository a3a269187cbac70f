"""`solve`: the values of a policy on a known model, or the best policy."""

from typing import Any

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints, sum_by
from offpolicy.errors import ModelError, OptionError, PolicyError, require_choice
from offpolicy.files.tables import FilePath, read_table
from offpolicy.files.writing import require_writable, write_table
from offpolicy.policy import PolicySource
from offpolicy.tabular.models.columns import required
from offpolicy.tabular.models.dynamics import Indices, chain_of, choice_weights, without_choice
from offpolicy.tabular.models.model import Model, ModelSource, as_model
from offpolicy.tabular.models.starts import Start, acting_codes, is_table
from offpolicy.tabular.models.weights import (
    Weights,
    policy_table,
    policy_weights,
    require_plannable,
)
from offpolicy.tabular.options import require_count, seeded
from offpolicy.tabular.planning.backups import Sweeper
from offpolicy.tabular.planning.horizon import backward_induction
from offpolicy.tabular.planning.linear import MOST_DENSE
from offpolicy.tabular.planning.methods import LOOKAHEAD, Problem, iterate, real_time
from offpolicy.tabular.planning.policy_iteration import policy_iteration
from offpolicy.tabular.planning.solution import Solution
from offpolicy.tabular.planning.stopping import Plan, Trace
from offpolicy.tabular.planning.undiscounted import EndlessError

SWEEPING = ("value-iteration", "in-place", "random", "prioritized")
METHODS = ("auto", "policy-iteration", "modified-policy-iteration", *SWEEPING, "real-time")
# What the same methods are called when they evaluate a policy.
_ALIASES = {"exact": "policy-iteration", "synchronous": "value-iteration"}
MOST_STEPS = 1_000_000
# Nearer to 1, sweeps forget their start too slowly to beat linear solves.
_HIGHEST_SWEPT_GAMMA = 0.999


def solve(
    model: ModelSource,
    *,
    method: str = "auto",
    policy: PolicySource | None = None,
    gamma: float | None = None,
    start: Start | None = None,
    horizon: int | None = None,
    sweeps: int | None = None,
    tolerance: float = 1e-7,
    max_iterations: int = 100_000,
    order: Any = None,
    initial_policy: PolicySource | None = None,
    seed: int = 0,
    out: FilePath | None = None,
) -> Solution:
    """Find the best policy of a model, or the values of a given policy.

    Args:
        model: A `Model`, a model table, or the name of a built-in model.
        method: One of `METHODS`, or 'exact' or 'synchronous'. Each works with or without `policy`.
        policy: The policy to evaluate: a table, 'uniform', or the name of one of the model's.
        gamma: The discount factor; by default the model's own.
        start: One state, or a table of states and their probability; by default the model's own.
        horizon: Count only this many steps.
        sweeps: Stop after this many sweeps from 0, converged or not.
        tolerance: The largest error in a value, relative to the largest value.
        max_iterations: Fail if the tolerance is not met by then.
        order: The states in the order of their 'in-place' backups, as a list or a table.
        initial_policy: The deterministic policy that 'policy-iteration' begins with.
        seed: The seed of 'random' and 'real-time'.
        out: A file to write the policy to.
    """
    method = _method(method, horizon, sweeps, order, initial_policy)
    require_count("max_iterations", max_iterations)
    if not 0 < tolerance < 1:
        raise OptionError(f"tolerance must be above 0 and below 1, not {tolerance}.")
    if out is not None:
        require_writable(out, [model, policy, start, order, initial_policy])
    model = as_model(model)
    gamma, begin, trace = model.discount(gamma), model.starting(start), Trace(max_iterations)
    given = None if policy is None else policy_weights(model, policy, begin)
    horizon = _horizon(horizon, given, method)
    known = given.known if given else np.ones(len(begin), dtype=bool)
    if horizon:
        require_plannable(1 if given else horizon, len(model.pair_action))
        method, residual, timed = "backward-induction", 0.0, given.timed if given else True
        values, action_values, by_step = backward_induction(
            model.dynamics, gamma, horizon, given.by_step if given else None, trace
        )
    else:
        dynamics, timed = model.dynamics, False
        if given:
            dynamics = without_choice(
                chain_of(dynamics, given.by_step[0] * known[model.pair_state])
            )
        states = _order(model, order, model.acting & known)
        problem = Problem(dynamics, gamma, begin, tolerance, states, seeded(seed)[1], trace)
        first = None if initial_policy is None else _choice(model, initial_policy, given, gamma)
        try:
            method, plan = _run(problem, method, sweeps, first)
        except EndlessError as error:
            raise ModelError(_endless(model, error.state, given is None)) from None
        known = known if plan.known is None else known & plan.known
        values, (action_values, by_step, residual) = (
            plan.values,
            _look_ahead(model, gamma, plan, given, known),
        )
    if not known.all():
        blind = np.logical_or.reduceat(
            ~known[model.dynamics.successor], model.dynamics.first_outcome[:-1]
        )
        action_values = np.where(blind, np.nan, action_values)
    solution = Solution(
        values=_valued(model.states, np.where(known, values, np.nan)[:-1]),
        action_values=_valued(model.pairs, action_values),
        policy=policy_table(model, by_step, timed),
        terminal_states=model.terminal_states,
        trace=trace.frame(),
        start_value=float((begin * values).sum()),
        gamma=gamma,
        horizon=horizon,
        method=method,
        optimal=given is None,
        converged=sweeps is None,
        iterations=len(trace.rows),
        residual=residual,
    )
    if out is not None:
        write_table(solution.policy, out)
    return solution


def _method(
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
        if method not in methods:
            raise OptionError(f"{option} needs the method {' or '.join(methods)}, not {method}.")
    if sweeps is not None:
        require_count("sweeps", sweeps, MOST_STEPS)
    return method


def _horizon(horizon: int | None, given: Weights | None, method: str) -> int | None:
    planned = len(given.by_step) if given and given.timed else None
    horizon = planned if horizon is None else horizon
    if horizon is not None:
        require_count("horizon", horizon, planned or MOST_STEPS)
        if method not in ("auto", "value-iteration"):
            raise OptionError("A horizon is solved by backward induction. Leave method out.")
    return horizon


def _run(
    problem: Problem, method: str, sweeps: int | None, first: Indices | None
) -> tuple[str, Plan]:
    dynamics, gamma, lookahead = problem.dynamics, problem.gamma, 0
    if method == "auto":
        exact = len(problem.start) <= MOST_DENSE or gamma > _HIGHEST_SWEPT_GAMMA
        method = "policy-iteration" if exact else "modified-policy-iteration"
        lookahead = LOOKAHEAD
    if method == "policy-iteration":
        return method, policy_iteration(dynamics, gamma, problem.trace, first, lookahead)
    return method, real_time(problem) if method == "real-time" else iterate(problem, method, sweeps)


def _look_ahead(
    model: Model, gamma: float, plan: Plan, given: Weights | None, known: Flags
) -> tuple[Floats, Floats, float]:
    """The action values, the policy's weights and the residual that go with a plan's values."""
    sweeper = Sweeper(model.dynamics, gamma)
    backed, _ = sweeper.sweep(plan.values)
    if given:
        by_step = given.by_step
        backed = sum_by(model.pair_state, by_step[0] * sweeper.action_values, sweeper.states)
    else:
        by_step = choice_weights(model.dynamics, plan.choice)[None]
        if plan.known is not None:
            by_step *= known[model.pair_state]
    return sweeper.action_values, by_step, float(np.abs(backed - plan.values)[known].max())


def _order(model: Model, order: Any, needed: Flags) -> Ints:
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


def _choice(model: Model, policy: PolicySource, given: Weights | None, gamma: float) -> Indices:
    if given or gamma == 1:
        raise OptionError(
            "initial_policy needs gamma below 1, and no policy to evaluate. With gamma 1, policy "
            "iteration finds a first policy whose values are finite by itself."
        )
    weights = policy_weights(model, policy, model.acting * 1.0).by_step
    pairs = np.flatnonzero(weights)
    if len(pairs) > model.acting.sum():
        raise PolicyError("The initial policy must take one action in each state.")
    choice = model.dynamics.first_pair[:-1].copy()
    choice[model.acting] = pairs
    return choice


def _endless(model: Model, state: int, optimal: bool) -> str:
    cause = "the best policy" if optimal else "the policy"
    return (
        f"With gamma 1 the value of {model.name_state(state)} is unbounded: from there {cause} "
        "never ends the episode, and its rewards never stop. Give a gamma below 1 or a horizon."
    )


def _valued(keys: pl.DataFrame, values: Floats) -> pl.DataFrame:
    return keys.with_columns(pl.Series("value", values, nan_to_null=True))
