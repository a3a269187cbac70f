"""`simulate`: a log of episodes, with propensities."""

from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np
import polars as pl

from offpolicy.errors import OptionError, require_unit_interval
from offpolicy.files.tables import FilePath
from offpolicy.files.writing import require_output
from offpolicy.logs.simulated import GAMMA
from offpolicy.policy import PolicySource
from offpolicy.tabular.models.model import as_model, is_environment
from offpolicy.tabular.models.pair_policy import UNIFORM
from offpolicy.tabular.options import require_count, seeded, without_names
from offpolicy.tabular.sampling.model_episodes import DEFAULT_MAX_STEPS, sample_model
from offpolicy.tabular.sampling.simulator_episodes import PolicyFunction, sample_simulator
from offpolicy.tabular.sampling.simulators import Actions, Environment, Function, Simulator
from offpolicy.tabular.sampling.writing import Simulation, write_log

MOST_STEPS = 10_000_000
MOST_ROWS_IN_MEMORY = 100_000_000


@overload
def simulate(model: Any, *, episodes: int, out: None = None, **options: Any) -> pl.DataFrame: ...
@overload
def simulate(model: Any, *, episodes: int, out: FilePath, **options: Any) -> Simulation: ...
def simulate(  # type: ignore[misc]
    model: Any,
    *,
    episodes: int,
    policy: PolicySource | PolicyFunction | None = None,
    seed: int | None = None,
    start: Any = None,
    exploring_starts: bool = False,
    max_steps: int | None = None,
    gamma: float | None = None,
    actions: Actions | None = None,
    state: str | Sequence[str] | None = None,
    out: FilePath | None = None,
) -> pl.DataFrame | Simulation:
    """Run a policy, and log each step with its propensity.

    Args:
        model: A `Model`, a model table, the name of a built-in model, a Gymnasium-style
            environment with discrete actions, or a function `sample(state, action)`.
        episodes: How many episodes to run.
        policy: A table, or the name of one of the model's; uniform by default. With an
            environment or a function, also a function from a state to {action: probability}.
        seed: The same seed gives the same log. Without one, each call differs.
        start: One state, or a table of states and their probability; by default the model's own.
        exploring_starts: Take a uniform first action. On a model without `start`, also begin in
            a uniform state.
        max_steps: Cut episodes off here, and mark them truncated.
        gamma: The discount for each step; by default the model's own, or 1. The log records it
            if it is not 1, and `evaluate`, `values` and `learn` then use it.
        actions: The actions of a function: a list, or a function of the state.
        state: Column names for the parts of an environment's or a function's state.
        out: A file to stream the log to.

    Returns:
        The log, or with `out` a summary of it.
    """
    require_count("episodes", episodes, MOST_ROWS_IN_MEMORY if out is None else None)
    if max_steps is not None:
        require_count("max_steps", max_steps, MOST_STEPS)
    require_output(out, without_names(model, policy, start))
    seed, rng = seeded(seed)
    policy = UNIFORM if policy is None else policy
    if is_environment(model) or callable(model):
        gamma = 1.0 if gamma is None else gamma
        require_unit_interval("gamma", gamma)
        names = [state] if isinstance(state, str) else state
        simulator = as_simulator(model, actions, start, names, rng)
        cap, terminal = max_steps or DEFAULT_MAX_STEPS, pl.DataFrame()
        batches = sample_simulator(simulator, policy, names, episodes, cap, exploring_starts, rng)
    else:
        if actions is not None or state is not None or callable(policy):
            raise OptionError(
                "A model has its own actions and state columns, and takes a policy table. "
                "`actions`, `state` and policy functions are for environments and functions."
            )
        known = as_model(model)
        gamma, terminal = known.discount(gamma), known.terminal_states
        begin = known.starting(start, exploring=exploring_starts)
        batches = sample_model(
            known, policy, begin, episodes, max_steps, gamma, exploring_starts, rng
        )
    if gamma != 1:
        batches = (batch.with_columns(pl.lit(float(gamma)).alias(GAMMA)) for batch in batches)
    if out is None:
        return _collected(batches)
    return write_log(batches, out, episodes, gamma, seed, terminal)


def as_simulator(
    source: Any,
    actions: Actions | None,
    start: Any,
    names: Sequence[str] | None,
    rng: np.random.Generator,
) -> Simulator:
    """An environment or a `sample(state, action)` function, behind one interface."""
    if not is_environment(source):
        return Function(source, actions, start, names, rng)
    if start is not None:
        raise OptionError("An environment chooses its own start. Leave `start` out.")
    return Environment(source, actions, rng)


def _collected(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    kept, rows = [], 0
    for batch in batches:
        kept.append(batch)
        rows += batch.height
        if rows > MOST_ROWS_IN_MEMORY:
            raise OptionError(
                f"The log has passed {MOST_ROWS_IN_MEMORY:,} rows. Give `out` to stream it to a "
                "file, or lower episodes or max_steps."
            )
    return pl.concat(kept, how="vertical_relaxed") if len(kept) > 1 else kept[0]
