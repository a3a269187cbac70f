"""Control with a simulator: a model, an environment or a `sample(state, action)` function."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints, divide
from offpolicy.errors import ModelError, OptionError, counted
from offpolicy.progress import tracked
from offpolicy.tabular.experience.reading import Tally
from offpolicy.tabular.experience.steps import Steps
from offpolicy.tabular.learning.control import agent_loop
from offpolicy.tabular.learning.control.action_values import ActionValues, policy_table
from offpolicy.tabular.learning.control.agent_loop import Agent, play
from offpolicy.tabular.learning.control.numbered_simulator import NumberedSimulator
from offpolicy.tabular.learning.control.result import Learned, learned_from
from offpolicy.tabular.learning.control.settings import FIGURES, Settings
from offpolicy.tabular.learning.online_updates import EVIDENCE, VALUE, VISITS, UpdateRule, new_table
from offpolicy.tabular.learning.step_sizes import AVERAGING, BOOTSTRAPPING, step_size
from offpolicy.tabular.models.model import as_model, is_environment
from offpolicy.tabular.options import require_count, require_distinct, seeded
from offpolicy.tabular.sampling.draws import sampler_of
from offpolicy.tabular.sampling.simulate import MOST_STEPS, as_simulator
from offpolicy.tabular.sampling.simulators import Actions

# Each method's number in the loop, and its default ε.
_METHODS = {
    "mc-es": (agent_loop.EXPLORING_STARTS, 0.0),
    "mc-soft": (agent_loop.SOFT, 0.1),
    "mc-off-policy": (agent_loop.OFF_POLICY, 0.3),
    "q-learning": (agent_loop.Q_LEARNING, 0.1),
    "sarsa": (agent_loop.SARSA, 0.1),
    "expected-sarsa": (agent_loop.EXPECTED_SARSA, 0.1),
}
_DEFAULT_MAX_STEPS, _CURVE_POINTS = 1000, 1000


def from_simulator(
    source: Any,
    settings: Settings,
    *,
    episodes: int,
    seed: int | None,
    start: Any,
    max_steps: int | None,
    actions: Actions | None,
    state: str | Sequence[str] | None,
) -> Learned:
    """Play `episodes` episodes, learning all the while."""
    max_steps = _DEFAULT_MAX_STEPS if max_steps is None else max_steps
    require_count("episodes", episodes)
    require_count("max_steps", max_steps, MOST_STEPS)
    seed, rng = seeded(seed)
    world: Any
    if is_environment(source) or callable(source):
        names = [state] if isinstance(state, str) else state
        require_distinct([*(names or ()), "action", *FIGURES], OptionError)
        world = NumberedSimulator(as_simulator(source, actions, start, names, rng), names)
        first_pair, pair_state, loop = world.first_pair, world.pair_state, play.py_func  # type: ignore[attr-defined]
    else:
        if actions is not None or state is not None:
            raise OptionError("A model has its own actions and state columns. Leave them out.")
        model = as_model(source)
        require_distinct([*model.pairs.columns, *FIGURES], ModelError)
        starts = model.starting(start, exploring=settings.method == "mc-es")
        world = sampler_of(model.dynamics, model.outcome_reward, starts)
        settings = replace(settings, gamma=model.discount(settings.gamma))
        first_pair, pair_state = model.dynamics.first_pair.astype(np.int64), model.pair_state.copy()
        loop = play
    agent = _agent(settings, episodes, first_pair, pair_state)
    curve, truncated = _train(loop, world, agent, episodes, max_steps, rng)
    pairs = world.pairs() if isinstance(world, NumberedSimulator) else model.pairs
    estimate = _estimate(agent, pairs)
    last_epsilon = agent.epsilon + agent.slope * (episodes - 1)
    probability, unvisited = _policy(
        estimate, last_epsilon if settings.method == "mc-soft" else 0.0
    )
    uniform = f"The policy is uniform in {counted(unvisited, 'state')} without a value."
    notes = [*[uniform] * (unvisited > 0), f"The seed was {seed}."]
    in_order = pl.selectors.by_name(pairs.columns)
    policy = policy_table(pairs, probability).sort(in_order)
    tally = Tally(int(episodes), curve["steps"][-1], truncated)
    learned = learned_from(policy, estimate, tally, settings, None, notes)
    return replace(
        learned, action_values=learned.action_values.sort(in_order), curve=curve, seed=seed
    )


def _agent(settings: Settings, episodes: int, first_pair: Ints, pair_state: Ints) -> Agent:
    method, epsilon = _METHODS[settings.method]
    epsilon = epsilon if settings.epsilon is None else float(settings.epsilon)
    last = epsilon if settings.final_epsilon is None else settings.final_epsilon
    size = step_size(settings.alpha, AVERAGING if method < agent_loop.Q_LEARNING else BOOTSTRAPPING)
    slope = (last - epsilon) / max(episodes - 1, 1)
    table = new_table(len(pair_state))
    return Agent(
        method, UpdateRule(settings.discount, size), epsilon, slope, table, first_pair, pair_state
    )


def _train(
    loop: Callable[..., tuple[float, int, int]],
    world: Any,
    agent: Agent,
    episodes: int,
    max_steps: int,
    rng: np.random.Generator,
) -> tuple[pl.DataFrame, int]:
    """The learning curve, and the number of episodes that were cut off."""
    numbers, codes = (
        np.zeros((2, max_steps)),
        [np.zeros(size, np.int64) for size in (max_steps, 2, 1)],
    )
    memory = Steps(codes[0], numbers[0], numbers[1], codes[1], codes[2], np.empty(0))
    points = min(episodes, _CURVE_POINTS)
    edges = [int(episodes) * point // points for point in range(points + 1)]
    blocks = (loop(world, agent, memory, first, stop, rng) for first, stop in pairwise(edges))
    earned, steps, truncated = map(np.array, zip(*tracked(blocks, "Learning", points), strict=True))
    curve = {
        "episodes": edges[1:],
        "steps": steps.cumsum(),
        "mean_return": earned / np.diff(edges),
        "mean_length": steps / np.diff(edges),
    }
    return pl.DataFrame(curve), int(truncated.sum())


def _estimate(agent: Agent, pairs: pl.DataFrame) -> ActionValues:
    table = agent.table[: pairs.height]
    if not np.isfinite(table[:, VALUE]).all():
        raise ModelError("The values diverged beyond floating point. Scale the rewards down.")
    visits = table[:, VISITS].astype(np.int64)
    value = np.where(visits > 0, table[:, VALUE], np.nan)
    ess = divide(1.0, table[:, EVIDENCE]) if agent.method == agent_loop.OFF_POLICY else None
    return ActionValues(pairs, agent.pair_state[: pairs.height], value, visits, ess)


def _policy(estimate: ActionValues, epsilon: float) -> tuple[Floats, int]:
    """The ε-greedy policy, uniform in the states without a value, and the number of those."""
    state, best = estimate.state, estimate.greedy()
    blind = np.bincount(state, estimate.visits)[state] == 0
    exploring = np.where(blind, 1.0, np.clip(epsilon, 0, 1))
    return exploring / np.bincount(state)[state] + (1 - exploring) * best, int(best[blind].sum())
