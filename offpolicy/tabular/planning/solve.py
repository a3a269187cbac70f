"""`solve`: the values of a policy on a known model, or the best policy."""

from typing import Any

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, sum_by
from offpolicy.errors import ModelError, OptionError
from offpolicy.files.tables import FilePath
from offpolicy.files.writing import require_output, write_table
from offpolicy.policy import PolicySource
from offpolicy.tabular.learning.prediction.given_values import ValueSource
from offpolicy.tabular.models.dynamics import (
    Dynamics,
    Indices,
    chain_of,
    choice_weights,
    without_choice,
)
from offpolicy.tabular.models.model import FittedModel, Model, ModelSource, as_model
from offpolicy.tabular.models.pair_policy import (
    STEP,
    PairPolicy,
    pair_policy,
    require_plannable,
    stepwise_table,
)
from offpolicy.tabular.models.starts import Start
from offpolicy.tabular.options import require_count, require_distinct, seeded, without_names
from offpolicy.tabular.planning.arguments import (
    backup_order,
    chosen_horizon,
    chosen_method,
    first_values,
    initial_choice,
    is_average,
)
from offpolicy.tabular.planning.average import AVERAGE_TIE, average_policy_iteration, pair_values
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
    objective: str = "return",
    gamma: float | None = None,
    start: Start | None = None,
    horizon: int | None = None,
    sweeps: int | None = None,
    tolerance: float = 1e-7,
    max_iterations: int = 100_000,
    order: Any = None,
    initial_policy: PolicySource | None = None,
    initial_values: ValueSource | float | None = None,
    seed: int = 0,
    out: FilePath | None = None,
) -> Solution:
    """Find the best policy of a model, or the values of a given policy.

    Args:
        model: A `Model`, a model table, or the name of a built-in model.
        method: auto, policy-iteration (or exact), modified-policy-iteration, value-iteration (or
            synchronous), in-place, random, prioritized or real-time; with or without `policy`.
        policy: The policy to evaluate: a table, 'uniform', or the name of one of the model's.
        objective: 'return', or 'average' for the long-run reward per step. The tables then have
            that as `gain`, and as `value` all that a state earns beyond its gain.
        gamma: The discount for each step; by default the model's own.
        start: One state, or a table of states and their probability; by default the model's own.
        horizon: Count only this many steps.
        sweeps: Stop after this many sweeps, converged or not.
        tolerance: The largest error in a value, relative to the largest value.
        max_iterations: Fail if the tolerance is not met by then.
        order: The states in the order of their 'in-place' backups, as a list or a table.
        initial_policy: The deterministic policy that 'policy-iteration' begins with.
        initial_values: Where sweeps begin, in place of 0: a number, a table or a result.
        seed: The seed of 'random' and 'real-time'.
        out: A file to write the policy to.
    """
    undiscounted = None if gamma == 1 else gamma
    unused = {"horizon": horizon, "sweeps": sweeps, "order": order, "gamma": undiscounted}
    average = is_average(objective, method, initial_values=initial_values, **unused)
    method = chosen_method(method, horizon, sweeps, order, initial_policy, initial_values)
    require_count("max_iterations", max_iterations)
    if not 1e-12 <= tolerance < 1:
        raise OptionError(f"tolerance must be at least 1e-12 and below 1, not {tolerance}.")
    require_output(out, without_names(model, policy, start, order, initial_policy, initial_values))
    model = as_model(model)
    gamma, begin, trace = model.discount(gamma), model.starting(start), Trace(max_iterations)
    given = None if policy is None else pair_policy(model, policy, begin > 0)
    if average:
        first = (
            None if initial_policy is None else initial_choice(model, initial_policy, given, None)
        )
        return _written(_average_solution(model, begin, given, first, trace), out)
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
        dynamics, timed = _followed(model, given), False
        states = backup_order(model, order, model.acting & known)
        initial, rng = first_values(model, initial_values) * known, seeded(seed)[1]
        problem = Problem(dynamics, gamma, begin, tolerance, states, rng, trace, initial)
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
    solution = Solution(
        values=_valued(model.states, np.where(known, values, np.nan)[:-1]),
        action_values=_valued(model.pairs, _where_known(model, action_values, known)),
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
    return _written(solution, out)


def _written(solution: Solution, out: FilePath | None) -> Solution:
    if out is not None:
        write_table(solution.policy, out)
    return solution


def _followed(model: Model, given: PairPolicy | None) -> Dynamics:
    """The model, or the one without choices that a given policy makes of it."""
    if given is None:
        return model.dynamics
    return without_choice(
        chain_of(model.dynamics, given.by_step[0] * given.known[model.pair_state])
    )


def _where_known(model: Model, by_pair: Floats, known: Flags) -> Floats:
    """NaN for the pairs that can lead to a state without a value."""
    if known.all():
        return by_pair
    dynamics = model.dynamics
    blind = np.logical_or.reduceat(~known[dynamics.successor], dynamics.first_outcome[:-1])
    return np.where(blind, np.nan, by_pair)


def _average_solution(
    model: Model, begin: Floats, given: PairPolicy | None, first: Indices | None, trace: Trace
) -> Solution:
    if given and given.timed:
        raise OptionError("The average reward needs a policy that does not depend on the step.")
    known = given.known if given else np.ones(len(begin), dtype=bool)
    values, choice = average_policy_iteration(_followed(model, given), trace, first)
    by_step = given.by_step if given else choice_weights(model.dynamics, choice)[None]
    gain, bias = (_where_known(model, each, known) for each in pair_values(model.dynamics, values))
    # What an action earns beyond its state's gain is infinite if it changes that gain.
    margin = AVERAGE_TIE * np.abs(model.dynamics.reward).max()
    relative = np.where(np.abs(gain - values.gain[model.pair_state]) <= margin, bias, np.nan)
    backed = sum_by(model.pair_state, np.nan_to_num(by_step[0] * bias), len(known))
    gains, biases = (np.where(known, each, np.nan)[:-1] for each in values)
    require_distinct([*model.state, model.action, "gain"], ModelError)
    return Solution(
        values=_valued(_valued(model.states, biases), gains, "gain"),
        action_values=_valued(_valued(model.pairs, relative), gain, "gain"),
        policy=stepwise_table(model, by_step, False),
        terminal_states=model.terminal_states,
        trace=trace.frame(),
        start_value=float(begin @ values.gain),
        gamma=1.0,
        horizon=None,
        method="policy-iteration",
        optimal=given is None,
        converged=True,
        iterations=len(trace.rows),
        residual=float(np.abs(backed - values.bias)[known].max()),
        objective="average",
    )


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


def _valued(keys: pl.DataFrame, values: Floats, name: str = "value") -> pl.DataFrame:
    return keys.with_columns(pl.Series(name, values, nan_to_null=True))
