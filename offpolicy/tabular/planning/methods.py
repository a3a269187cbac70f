"""The methods that approach the values step by step, and the loop that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from offpolicy.arrays import Floats, Ints
from offpolicy.tabular.models.dynamics import Dynamics, chain_of_choice, filled, group
from offpolicy.tabular.models.graph import backward, forward, reached
from offpolicy.tabular.planning import asynchronous
from offpolicy.tabular.planning.backups import Change, Sweeper
from offpolicy.tabular.planning.linear import LinearSolver
from offpolicy.tabular.planning.partial_evaluation import PartialEvaluator
from offpolicy.tabular.planning.policy_iteration import (
    policy_iteration,
)
from offpolicy.tabular.planning.stopping import ExactRule, Solved, SpanRule, Trace
from offpolicy.tabular.planning.undiscounted import finite_policy, lasting_pairs
from offpolicy.tabular.sampling.draws import cumulate

LOOKAHEAD = 50
_TRIAL_STEPS = 100

# From V, TV and the sweep between them, to the next V.
Advance: TypeAlias = Callable[[Floats, Floats, Change], Floats]


@dataclass(frozen=True)
class Problem:
    """A model to optimise, and the settings of the methods."""

    dynamics: Dynamics
    gamma: float
    start: Floats
    tolerance: float
    order: Ints
    rng: np.random.Generator
    trace: Trace
    initial: Floats


def iterate(problem: Problem, method: str, sweeps: int | None) -> Solved:
    """Advance for a number of sweeps, or else until the tolerance is met."""
    sweeper = Sweeper(problem.dynamics, problem.gamma)
    values = problem.initial.copy()
    rule: SpanRule | ExactRule | None = None
    choice = sweeper.choice
    if sweeps is None and problem.gamma < 1:
        rule = SpanRule(problem.dynamics, problem.gamma, problem.tolerance)
    elif sweeps is None:
        # Among tied actions some may never end the episode, so the exact policy is kept.
        exact, values = _exact(problem), _from_below(problem.dynamics, values)
        rule, choice = ExactRule(exact.values, values, problem.tolerance), exact.choice
    advance = _advance(problem, method, sweeper, rule)
    while True:
        backed, change = sweeper.sweep(values)
        if len(problem.trace.rows) == sweeps:
            return Solved(values, choice)
        problem.trace.add(change)
        if rule:
            if (settled := rule.settled(backed, change)) is not None:
                return Solved(settled, choice)
            problem.trace.require_room()
        values = advance(values, backed, change)


def real_time(problem: Problem) -> Solved:
    """Real-time DP: from optimistic values, only the states that greedy episodes reach.

    After the first round, episodes begin in those of the reached states that are still off.
    """
    dynamics, gamma = problem.dynamics, problem.gamma
    sweeper, acting, sources = (
        Sweeper(dynamics, gamma),
        filled(dynamics.first_pair),
        problem.start > 0,
    )
    exact = _exact(problem) if gamma == 1 else None
    ceiling = exact.values.max() if exact else max(dynamics.reward.max(), 0) / (1 - gamma)
    values = np.where(acting, float(ceiling), 0.0)
    if exact and (dynamics.reward[lasting_pairs(dynamics)] >= 0).any():
        # A loop that costs nothing on balance would keep up its optimism for ever.
        values, sources = _from_below(dynamics, problem.initial), acting
    floor = np.abs(values).max() * 1e-9
    cumulative = cumulate(dynamics.probability, dynamics.first_outcome)
    while True:
        backed, change = sweeper.sweep(values)
        known = relevant = reached(forward(chain_of_choice(dynamics, sweeper.choice)), sources)
        if exact:
            known = reached(forward(chain_of_choice(dynamics, exact.choice)), sources)
            relevant = relevant | known
        error = known * np.abs(values - exact.values if exact else (backed - values) / (1 - gamma))
        residual = np.abs(backed - values) * relevant
        problem.trace.add(change._replace(low=0.0, high=float(residual.max())))
        if error.max() <= problem.tolerance * max(np.abs(values[known]).max() - error.max(), floor):
            return (exact or Solved(values, sweeper.choice))._replace(known=known | ~acting)
        problem.trace.require_room()
        off = residual >= 0.1 * residual.max() if len(problem.trace.rows) > 1 else sources
        asynchronous.back_up_along_episodes(
            dynamics,
            gamma,
            values,
            np.flatnonzero(off & acting),
            cumulative,
            _TRIAL_STEPS,
            problem.rng,
        )


def _exact(problem: Problem) -> Solved:
    trace = Trace(problem.trace.most)
    return policy_iteration(problem.dynamics, 1.0, problem.tolerance, trace, lookahead=LOOKAHEAD)


def _from_below(dynamics: Dynamics, initial: Floats) -> Floats:
    """Initial values for γ = 1. If a policy can loop, backups from others may settle wrongly."""
    if not lasting_pairs(dynamics).any():
        return initial
    chain = chain_of_choice(dynamics, finite_policy(dynamics))
    return np.minimum(LinearSolver(1.0).values(chain, np.zeros(len(initial))), 0.0)


def _advance(
    problem: Problem, method: str, sweeper: Sweeper, rule: SpanRule | ExactRule | None
) -> Advance:
    dynamics, gamma, order = problem.dynamics, problem.gamma, problem.order

    def in_place(values: Floats, backed: Floats, change: Change) -> Floats:
        states = problem.rng.choice(order, len(order)) if method == "random" else order
        asynchronous.back_up_in_order(dynamics, gamma, values, states)
        return values

    match method:
        case "value-iteration":
            return lambda values, backed, change: backed
        case "modified-policy-iteration":
            return _modified(sweeper, rule if isinstance(rule, SpanRule) else None)
        case "prioritized":
            return _prioritized(dynamics, gamma)
        case _:
            return in_place


def _modified(sweeper: Sweeper, rule: SpanRule | None) -> Advance:
    evaluator = PartialEvaluator(sweeper.dynamics, sweeper.gamma, rule.ends if rule else True)

    def advance(values: Floats, backed: Floats, change: Change) -> Floats:
        low, high = rule.band(change) if rule else (0.0, change.residual)
        enough = rule.enough(change) if rule else 0.0
        return evaluator.evaluate(sweeper.choice, backed, high - low, enough)

    return advance


def _prioritized(dynamics: Dynamics, gamma: float) -> Advance:
    predecessors = backward(forward(dynamics))
    influence = dynamics.probability[group(dynamics.successor, len(predecessors.first) - 1)[1]]

    def advance(values: Floats, backed: Floats, change: Change) -> Floats:
        errors = np.abs(backed - values)
        asynchronous.back_up_by_priority(dynamics, gamma, values, errors, predecessors, influence)
        return values

    return advance
