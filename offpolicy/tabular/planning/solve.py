"""`solve`: the values of a policy on a known model, or the best policy."""

from typing import Any

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, sum_by
from offpolicy.errors import ModelError, OptionError
from offpolicy.files.tables import FilePath
from offpolicy.files.writing import write_table
from offpolicy.policy import PolicySource
from offpolicy.tabular.models.dynamics import Indices, chain_of, choice_weights, without_choice
from offpolicy.tabular.models.model import FittedModel, Model, ModelSource, as_model
from offpolicy.tabular.models.pair_policy import (
    STEP,
    PairPolicy,
    pair_policy,
    require_plannable,
    stepwise_table,
)
from offpolicy.tabular.models.starts import Start
from offpolicy.tabular.options import (
    require_count,
    require_distinct,
    require_output,
    seeded,
    without_names,
)
from offpolicy.tabular.planning.arguments import (
    backup_order,
    chosen_horizon,
    chosen_method,
    initial_choice,
)
from offpolicy.tabular.planning.backups import Sweeper
from offpolicy.tabular.planning.horizon import backward_induction
from offpolicy.tabular.planning.methods import LOOKAHEAD, Problem, iterate, real_time
from offpolicy.tabular.planning.policy_iteration import policy_iteration
from offpolicy.tabular.planning.solution import Solution
from offpolicy.tabular.planning.stopping import Solved, Trace
from offpolicy.tabular.planning.undiscounted import EndlessError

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
        method: auto, policy-iteration (or exact), modified-policy-iteration, value-iteration (or
            synchronous), in-place, random, prioritized or real-time; with or without `policy`.
        policy: The policy to evaluate: a table, 'uniform', or the name of one of the model's.
        gamma: The discount for each step; by default the model's own.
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
    method = chosen_method(method, horizon, sweeps, order, initial_policy)
    require_count("max_iterations", max_iterations)
    if not 1e-12 <= tolerance < 1:
        raise OptionError(f"tolerance must be at least 1e-12 and below 1, not {tolerance}.")
    require_output(out, without_names(model, policy, start, order, initial_policy))
    model = as_model(model)
    gamma, begin, trace = model.discount(gamma), model.starting(start), Trace(max_iterations)
    given = None if policy is None else pair_policy(model, policy, begin > 0)
    horizon = chosen_horizon(horizon, given, method)
    known = given.known if given else np.ones(len(begin), dtype=bool)
    if horizon:
        if given is None:
            require_plannable(horizon, len(model.pair_action))
            require_distinct([STEP, *model.state, model.action], ModelError)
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
        states = backup_order(model, order, model.acting & known)
        problem = Problem(dynamics, gamma, begin, tolerance, states, seeded(seed)[1], trace)
        first = (
            None if initial_policy is None else initial_choice(model, initial_policy, given, gamma)
        )
        try:
            method, solved = _run(problem, method, sweeps, first)
        except EndlessError as error:
            whose = "the policy" if given else "the best policy"
            state, from_log = model.name_state(error.state), isinstance(model, FittedModel)
            raise error.explained(state, whose, from_log=from_log) from None
        known = known if solved.known is None else known & solved.known
        values = solved.values
        action_values, by_step, residual = _look_ahead(model, gamma, solved, given, known)
    if not known.all():
        blind = np.logical_or.reduceat(
            ~known[model.dynamics.successor], model.dynamics.first_outcome[:-1]
        )
        action_values = np.where(blind, np.nan, action_values)
    solution = Solution(
        values=_valued(model.states, np.where(known, values, np.nan)[:-1]),
        action_values=_valued(model.pairs, action_values),
        policy=stepwise_table(model, by_step, timed),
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


def _run(
    problem: Problem, method: str, sweeps: int | None, first: Indices | None
) -> tuple[str, Solved]:
    dynamics, gamma, lookahead = problem.dynamics, problem.gamma, 0
    if method == "auto":
        # A dense solve costs about states³, and the sweeps that it saves cost their outcomes.
        small = len(problem.start) ** 3 <= 50 * len(dynamics.successor) + 2_000_000
        exact = small or gamma > _HIGHEST_SWEPT_GAMMA
        method = "policy-iteration" if exact else "modified-policy-iteration"
        lookahead = LOOKAHEAD
    if method == "policy-iteration":
        return method, policy_iteration(
            dynamics, gamma, problem.tolerance, problem.trace, first, lookahead
        )
    return method, real_time(problem) if method == "real-time" else iterate(problem, method, sweeps)


def _look_ahead(
    model: Model, gamma: float, solved: Solved, given: PairPolicy | None, known: Flags
) -> tuple[Floats, Floats, float]:
    """The action values, the policy's weights and the residual that go with the solved values."""
    sweeper = Sweeper(model.dynamics, gamma)
    backed, _ = sweeper.sweep(solved.values)
    if given:
        by_step = given.by_step
        backed = sum_by(model.pair_state, by_step[0] * sweeper.action_values, sweeper.states)
    else:
        by_step = choice_weights(model.dynamics, solved.choice)[None]
        if solved.known is not None:
            by_step *= known[model.pair_state]
    return sweeper.action_values, by_step, float(np.abs(backed - solved.values)[known].max())


def _valued(keys: pl.DataFrame, values: Floats) -> pl.DataFrame:
    return keys.with_columns(pl.Series("value", values, nan_to_null=True))
