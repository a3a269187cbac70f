"""`offpolicy solve`."""

import offpolicy as op
from offpolicy.cli.flags import Format, passed_on
from offpolicy.cli.output import emit
from offpolicy.cli.values import number_or_path


def solve(
    model: str,
    /,
    *,
    method: str = "auto",
    policy: str | None = None,
    objective: str = "return",
    gamma: float | None = None,
    start: str | None = None,
    horizon: int | None = None,
    sweeps: int | None = None,
    tolerance: float = 1e-7,
    max_iterations: int = 100_000,
    order: str | None = None,
    initial_policy: str | None = None,
    initial_values: str | None = None,
    seed: int = 0,
    out: str | None = None,
    format: Format = "table",
) -> None:
    """Find the best policy of a known model, or the values of a given policy.

    Args:
        model: A model table, or blackjack, cliff-walking, commute, gridworld, infinite-variance,
            jacks-car-rental or random-walk.
        method: auto, policy-iteration (or exact), modified-policy-iteration, value-iteration (or
            synchronous), in-place, random, prioritized or real-time.
        policy: Evaluate this policy: a table, 'uniform', or the name of a built-in model's policy.
        objective: return, or average for the long-run reward per step.
        gamma: The discount for each step; by default the model's own, or 1.
        start: A table of states and their probability, or one state, its parts joined by commas.
        horizon: Count only this many steps.
        sweeps: Stop after this many sweeps, converged or not.
        tolerance: The largest error in a value, relative to the largest value.
        max_iterations: Fail if the tolerance is not met by then.
        order: A table of states, in the order of their in-place backups.
        initial_policy: The deterministic policy that policy iteration begins with.
        initial_values: A table of values, or a number, at which sweeps begin in place of 0.
        seed: The seed of the methods random and real-time.
        out: A file to write the policy to.
    """
    options = passed_on(locals())
    options["initial_values"] = number_or_path(initial_values)
    emit(op.solve(**options), format)
