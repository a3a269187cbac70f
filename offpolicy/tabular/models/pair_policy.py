"""A policy as the probability of each of a model's pairs."""

from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints, sum_by
from offpolicy.errors import OptionError, PolicyError, counted, described, listed
from offpolicy.files.names import find_column
from offpolicy.files.tables import read_table
from offpolicy.keys import MISSING
from offpolicy.policy import PROBABILITY, Policy, PolicySource
from offpolicy.tabular.models.dynamics import chain_of
from offpolicy.tabular.models.graph import forward, reached
from offpolicy.tabular.models.model import Model
from offpolicy.tabular.models.starts import is_table

UNIFORM, STEP = "uniform", "step"
MOST_PLANNED = 100_000_000


class PairPolicy(NamedTuple):
    """A policy on a model.

    Attributes:
        by_step: The probability of each pair: one row, or one for each step of a timed policy.
        timed: Whether the policy depends on the step, and so ends after its last row.
        known: The states from which the policy always says what to do.
    """

    by_step: Floats
    timed: bool
    known: Flags


def uniform_weights(model: Model) -> Floats:
    """Equal probabilities for the actions of each state."""
    return 1.0 / np.diff(model.dynamics.first_pair)[model.pair_state]


def pair_policy(model: Model, source: PolicySource, sources: Flags) -> PairPolicy:
    """Lay a policy, or one of the model's named policies, over the model.

    The policy may hold states that the model lacks, and lack those out of reach of `sources`.
    """
    everywhere = np.ones(len(model.acting), dtype=bool)
    if isinstance(source, str) and source == UNIFORM:
        return PairPolicy(uniform_weights(model)[None], False, everywhere)
    source = _named(model, source)
    timed = STEP not in model.state and _has_steps(source)
    policy = Policy(source, [STEP, *model.state] if timed else model.state, model.action)
    table = policy.table.filter(policy.table[PROBABILITY] > 0)
    table, state = _by_state(model, table, [name for name in policy.state if name in model.state])
    step = _steps(table, policy.label) if timed else np.zeros(table.height, np.int64)
    steps, pairs = int(step.max(initial=0)) + 1, len(model.pair_action)
    require_plannable(steps, pairs)
    pair = _pairs(model, table, state, policy.label)
    by_step = sum_by(step * pairs + pair, table[PROBABILITY].to_numpy(), steps * pairs)
    covered = np.zeros((steps, len(model.acting)), dtype=bool)
    covered[step, state] = True
    lacking = model.acting & ~covered.all(axis=0)
    weights = PairPolicy(by_step.reshape(steps, pairs), timed, everywhere)
    if not lacking.any():
        return weights
    visited = reached(forward(chain_of(model.dynamics, weights.by_step.sum(axis=0))), sources)
    if len(needed := np.flatnonzero(lacking & visited)):
        more = ", or learn it from a log that shows them" if policy.trained_on else ""
        raise PolicyError(
            f"{policy.label} lacks {counted(len(needed), 'state')} that episodes can reach, such "
            f"as {model.name_state(needed[0])}. Give it rows for them{more}."
        )
    return weights._replace(known=visited | ~model.acting)


def stepwise_table(model: Model, by_step: Floats, timed: bool) -> pl.DataFrame:
    """The policy table of weights."""
    taken = np.flatnonzero(by_step > 0)
    step, pair = np.divmod(taken, by_step.shape[1]) if timed else (0, taken)
    table = model.pairs[pair].with_columns(pl.Series(PROBABILITY, by_step.take(taken)))
    return table.insert_column(0, pl.Series(STEP, np.asarray(step))) if timed else table


def require_plannable(steps: int, pairs: int) -> None:
    """Refuse a policy that depends on the step if its table would be too large."""
    if steps > 1 and steps * pairs > MOST_PLANNED:
        raise OptionError(
            f"A policy for each of {steps:,} steps and {pairs:,} state–action pairs is over the "
            f"limit of {MOST_PLANNED:,} entries. Shorten the horizon, or discount instead."
        )


def _has_steps(source: PolicySource) -> bool:
    table = source.table if isinstance(source, Policy) else read_table(source, ["state", "action"])
    return find_column(STEP, table.columns) is not None


def _named(model: Model, source: PolicySource) -> PolicySource:
    if not isinstance(source, str) or is_table(source):
        return source
    if source not in model.policies:
        raise PolicyError(
            f"{source!r} is no table file and no policy of this model. Give a .parquet or .csv "
            f"file, or one of {listed([UNIFORM, *model.policies])}."
        )
    return model.policies[source]


def _by_state(model: Model, table: pl.DataFrame, columns: list[str]) -> tuple[pl.DataFrame, Ints]:
    """The policy's rows for the model's acting states, and the codes of those states."""
    if len(columns) < len(model.state):
        others = model.states.drop(columns).unique(maintain_order=True)
        table = table.join(others, how="cross")
    state = model.state_index.codes(table.select(model.state))
    used = model.acting[state]
    return (table, state) if used.all() else (table.filter(pl.Series(used)), state[used])


def _steps(table: pl.DataFrame, label: str) -> Ints:
    if not table[STEP].dtype.is_integer() or table[STEP].min() != 0:
        raise PolicyError(f"{label}: the column 'step' must count 0, 1, 2 and so on.")
    return table[STEP].cast(pl.Int64).to_numpy()


def _pairs(model: Model, table: pl.DataFrame, state: Ints, label: str) -> Ints:
    action = model.action_index.codes(table.select(model.action))
    actions = len(model.action_index)
    keys, wanted = model.pair_state * actions + model.pair_action, state * actions + action
    pair = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    wrong = np.flatnonzero((action == MISSING) | (keys[pair] != wanted))
    if len(wrong):
        row = table.select(*model.state, model.action).row(int(wrong[0]), named=True)
        offered = model.pairs[model.action].filter(pl.Series(model.pair_state == state[wrong[0]]))
        raise PolicyError(
            f"{label} takes an action that the model lacks, at {described(row)} "
            f"({counted(len(wrong), 'such row')}). There the model has {listed(offered)}."
        )
    return pair
