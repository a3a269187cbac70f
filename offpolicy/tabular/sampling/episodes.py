"""Episodes of a policy on a model, in batches of whole episodes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints
from offpolicy.errors import OptionError
from offpolicy.policy import PolicySource
from offpolicy.tabular.compiled import compiled
from offpolicy.tabular.models.dynamics import Indices, chain_of
from offpolicy.tabular.models.graph import backward, forward, reached
from offpolicy.tabular.models.model import Model
from offpolicy.tabular.models.weights import Weights, policy_weights, uniform_weights
from offpolicy.tabular.sampling.draws import (
    Sampler,
    cumulate,
    draw,
    draw_start,
    draw_step,
    is_terminal,
    sampler_of,
)

BATCH_ROWS = 1 << 18
DEFAULT_MAX_STEPS = 1_000_000
# An endless discounted episode is cut where a reward counts for less than this.
_NEGLIGIBLE = 1e-6


class Steps(NamedTuple):
    """The columns of a batch, as codes."""

    episode: Ints
    step: Ints
    pair: Indices
    reward: Floats
    propensity: Floats
    terminated: Flags
    truncated: Flags
    successor: Indices


def sample_model(
    model: Model,
    policy: PolicySource,
    start: Floats,
    episodes: int,
    max_steps: int | None,
    gamma: float,
    exploring_starts: bool,
    rng: np.random.Generator,
) -> Iterator[pl.DataFrame]:
    """Batches of the log. With exploring starts the first action is uniform."""
    weights = policy_weights(model, policy, model.acting * 1.0 if exploring_starts else start)
    cap = _cap(model, weights, model.acting if exploring_starts else start > 0, max_steps, gamma)
    by_step = weights.by_step
    if exploring_starts:
        by_step = np.vstack([uniform_weights(model), by_step[int(weights.timed) :]])
    cumulative = np.stack([cumulate(row, model.dynamics.first_pair) for row in by_step])
    sampler = sampler_of(model.dynamics, model.outcome_reward, start)
    done = 0
    while done < episodes:
        size = min(BATCH_ROWS, 64 * episodes, cap * (episodes - done))
        kinds = (np.int64, np.int64, np.uint32, float, float, bool, bool, np.uint32)
        # Room for one last episode of full length; pages that are not written cost nothing.
        steps = Steps(*(np.empty(size + cap, kind) for kind in kinds))
        rows, done = _fill(sampler, by_step, cumulative, done, episodes, cap, rng, steps)
        yield _labelled(model, Steps(*(column[:rows] for column in steps)))


def _cap(
    model: Model, weights: Weights, sources: Flags, max_steps: int | None, gamma: float
) -> int:
    if weights.timed:
        return min(len(weights.by_step), max_steps or DEFAULT_MAX_STEPS)
    if max_steps:
        return max_steps
    graph = forward(chain_of(model.dynamics, weights.by_step[0]))
    endless = reached(graph, sources) & ~reached(backward(graph), ~model.acting)
    if not endless.any():
        return DEFAULT_MAX_STEPS
    if gamma == 1:
        raise OptionError(
            f"From {model.name_state(int(endless.argmax()))} the policy never ends an episode. "
            "Give max_steps, at which episodes are cut off."
        )
    return min(math.ceil(math.log(_NEGLIGIBLE, gamma)) if gamma else 1, DEFAULT_MAX_STEPS)


def _labelled(model: Model, steps: Steps) -> pl.DataFrame:
    def column(name: str) -> pl.Series:
        return pl.Series(name, getattr(steps, name))

    return pl.DataFrame(
        [
            *map(column, ("episode", "step")),
            *model.pairs[column("pair")],
            *map(column, ("reward", "propensity", "terminated", "truncated")),
            *model.successors[column("successor")],
        ]
    )


@compiled
def _fill(
    sampler: Sampler,
    by_step: Floats,
    cumulative: Floats,
    episode: int,
    episodes: int,
    cap: int,
    rng: np.random.Generator,
    out: Steps,
) -> tuple[int, int]:
    """Write episodes while a longest one would fit. Returns the rows, and the episodes so far."""
    row = 0
    while episode < episodes and row + cap < len(out.step):
        state = draw_start(sampler, rng)
        for step in range(cap):
            rule = min(step, len(by_step) - 1)
            pair = draw(cumulative[rule], sampler.dynamics.first_pair, state, rng)
            state, out.reward[row] = draw_step(sampler, pair, rng)
            ended = is_terminal(sampler.dynamics, state)
            out.episode[row], out.step[row] = episode, step
            out.pair[row], out.successor[row] = pair, state
            out.propensity[row] = by_step[rule, pair]
            out.terminated[row], out.truncated[row] = ended, not ended and step == cap - 1
            row += 1
            if ended:
                break
        episode += 1
    return row, episode
