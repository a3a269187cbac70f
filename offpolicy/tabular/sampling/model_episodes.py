"""Episodes of a policy on a model, in batches of whole episodes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints
from offpolicy.compiled import compiled
from offpolicy.errors import ModelError, OptionError
from offpolicy.policy import PolicySource
from offpolicy.tabular.models.columns import log_columns
from offpolicy.tabular.models.dynamics import Indices, chain_of
from offpolicy.tabular.models.graph import backward, forward, reached
from offpolicy.tabular.models.model import Model
from offpolicy.tabular.models.pair_policy import PairPolicy, pair_policy, uniform_weights
from offpolicy.tabular.options import require_distinct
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


class _SampledSteps(NamedTuple):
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
    require_distinct(log_columns(model.state, model.action), ModelError)
    sources = model.acting if exploring_starts else start > 0
    weights = pair_policy(model, policy, sources)
    cap = _cap(model, weights, sources, max_steps, gamma)
    by_step = weights.by_step
    if exploring_starts:
        by_step = np.vstack([uniform_weights(model), by_step[int(weights.timed) :]])
    cumulative = np.stack([cumulate(row, model.dynamics.first_pair) for row in by_step])
    sampler = sampler_of(model.dynamics, model.outcome_reward, start)
    kinds = (np.int64, np.int64, np.uint32, float, float, bool, bool, np.uint32)
    episode = 0
    while episode < episodes:
        rows = min(BATCH_ROWS, 32 * episodes + 4096)
        steps = _SampledSteps._make(np.empty(rows + rows // 8, kind) for kind in kinds)
        cursor = np.array([0, episode, 0, 0])
        while not _fill(sampler, by_step, cumulative, episodes, cap, rows, rng, cursor, steps):
            steps = _SampledSteps._make(np.resize(column, 2 * len(column)) for column in steps)
        episode = int(cursor[1])
        yield _labelled(model, _SampledSteps._make(column[: cursor[0]] for column in steps))


def _cap(
    model: Model, weights: PairPolicy, sources: Flags, max_steps: int | None, gamma: float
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


def _labelled(model: Model, steps: _SampledSteps) -> pl.DataFrame:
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
    episodes: int,
    cap: int,
    rows: int,
    rng: np.random.Generator,
    cursor: Ints,
    out: _SampledSteps,
) -> bool:
    """Write whole episodes until there are enough `rows`. False if one needs more room first.

    `cursor` holds the row, episode, step and state from which a later call goes on.
    """
    row, episode, step, state = cursor[0], cursor[1], cursor[2], cursor[3]
    first_pair = sampler.dynamics.first_pair
    while row < len(out.step) and (step or (episode < episodes and row < rows)):
        if step == 0:
            state = draw_start(sampler, rng)
        rule = min(step, len(by_step) - 1)
        pair = draw(cumulative[rule], first_pair, state, rng)
        state, out.reward[row] = draw_step(sampler, pair, rng)
        ended = is_terminal(sampler.dynamics, state)
        cut = not ended and step == cap - 1
        out.episode[row], out.step[row] = episode, step
        out.pair[row], out.successor[row] = pair, state
        out.propensity[row] = by_step[rule, pair]
        out.terminated[row], out.truncated[row] = ended, cut
        row += 1
        episode, step = (episode + 1, 0) if ended or cut else (episode, step + 1)
    cursor[0], cursor[1], cursor[2], cursor[3] = row, episode, step, state
    return bool(step == 0)
