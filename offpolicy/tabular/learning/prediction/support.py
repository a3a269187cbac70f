"""How much of each value rests on what the log never shows, now or at any later step.

With u(s) the policy's probability on actions never taken in s, which is 1 if nothing ever was,

    unsupported(s) = u(s) + Σₐ π(a|s) · γ Σ P(s′|s, a) · unsupported(s′)
"""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints, divide, run_starts, sum_by
from offpolicy.keys import MISSING, KeyIndex
from offpolicy.logs import Batch, Batches, Logs
from offpolicy.policy.probabilities import Probabilities
from offpolicy.tabular.experience.numbering import Numbering, grown
from offpolicy.tabular.experience.replay_buffer import sums_to_one
from offpolicy.tabular.experience.steps import keys_of
from offpolicy.tabular.learning.prediction.given_values import ValueTable
from offpolicy.tabular.learning.prediction.question import TARGET, Question
from offpolicy.tabular.models.dynamics import chain_of, owners
from offpolicy.tabular.models.graph import backward, forward, reached
from offpolicy.tabular.models.model import FittedModel
from offpolicy.tabular.planning.linear import LinearSolver

UNSUPPORTED = "unsupported"
ROUNDING = 1e-6
_NO_ACTION = "(no action)"
_MOSTLY, _MOST_FOR_BOUNDS = 0.5, 0.05


def fitted(logs: Logs, gamma: float) -> FittedModel:
    """The values of states need no actions: a log without is a chain with a single one."""
    if not logs.has("action"):
        logs = replace(logs, roles={**logs.roles, "action": [pl.lit(0).alias(_NO_ACTION)]})
    return FittedModel(logs, gamma=gamma)


def downstream(
    model: FittedModel, policy: Floats, gaps: Floats, actions: bool
) -> tuple[Floats, Flags]:
    """For each state or pair: its unsupported share, and whether its value rests on nothing.

    That is so if every path meets a gap, and soon enough to decide most of the value.

    Args:
        policy: Each pair's share among the actions that its state shows.
        gaps: u(s).
    """
    dynamics, size = model.dynamics, len(policy) if actions else len(gaps)
    if not gaps.any():
        return np.zeros(size), np.zeros(size, dtype=bool)
    chain = chain_of(dynamics, policy * (1 - gaps)[model.pair_state])
    predecessors = backward(forward(chain))
    exposed = reached(predecessors, gaps > 0)
    moves = chain.probability * exposed[owners(chain.first_outcome)]
    # At γ = 1 the solver would take a gap, which leads nowhere, for a reward that never stops.
    solver = LinearSolver(min(model.gamma, 1 - 1e-12))
    share = solver.values(chain._replace(probability=moves, reward=gaps), 0 * gaps)
    escapes = reached(predecessors, ~exposed)
    if actions:
        pair, after = owners(dynamics.first_outcome), dynamics.successor
        share = model.gamma * sum_by(pair, dynamics.probability * share[after], size)
        escapes = np.bincount(pair, escapes[after], size) > 0
    share = np.where(share > 1 - ROUNDING, 1.0, np.maximum(share, 0.0))
    return share, ~escapes & (share > _MOSTLY)


def gaps_of(model: FittedModel, covered: Floats) -> Floats:
    """u(s), from the policy's probability on the actions that each state shows."""
    gaps = np.where(model.acting & (covered > 1 - ROUNDING), 0.0, 1 - covered * model.acting)
    gaps[-1] = 0.0
    return gaps


def names_actions(logs: Logs, question: Question) -> bool:
    """Whether there is a target, and a list of logged actions to hold against it."""
    return question.off_policy and logs.has("action") and not logs.density


def target_probabilities(logs: Logs, question: Question) -> tuple[pl.DataFrame, Floats, Ints]:
    """The logged pairs in order, the target's probability of each, and their states' numbers.

    A column that varies within a pair knows more than the state, and a rounded one misses 1 for
    no lack of support. In both cases the probabilities are scaled to a sum of 1.
    """
    numbering, (count, total, low, high) = Numbering(), np.zeros((4, 0))
    columns = logs.columns("state", "action") + question.weighting.columns
    with Batches(logs, columns) as batches:
        for keys, chance in batches.map(partial(_chances, question=question), "Checking support"):
            codes, size = numbering.codes(keys), len(numbering)
            count, total, high = grown(count, size), grown(total, size), grown(high, size)
            low = grown(low, size, np.inf)
            np.add.at(count, codes, 1.0)
            np.add.at(total, codes, chance)
            np.minimum.at(low, codes, chance)
            np.maximum.at(high, codes, chance)
    pairs, codes = numbering.in_order(np.flatnonzero(count))
    starts = run_starts(numbering.prefixes(codes))
    state = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(codes)))
    chance = total[codes] / count[codes]
    covered = sum_by(state, chance, len(starts))
    varies = np.bincount(state, high[codes] - low[codes] > ROUNDING) > 0
    is_whole = varies | sums_to_one(pairs, state, high[codes])
    return pairs, np.where(is_whole[state], divide(chance, covered[state]), chance), state


def _chances(batch: Batch, question: Question) -> tuple[pl.DataFrame, Floats]:
    return keys_of(batch, True), Probabilities(batch, question.weighting).of(TARGET)


def looked_up(keys: pl.DataFrame, figures: Floats, wanted: pl.DataFrame, fill: float) -> Floats:
    """The figure of each wanted row among `keys`, or `fill`."""
    codes = KeyIndex(keys).codes(wanted)
    return np.where(codes == MISSING, fill, figures[codes])


def supported(
    table: pl.DataFrame,
    logs: Logs,
    question: Question,
    *,
    has_blind_cuts: bool,
    earlier: ValueTable | None,
) -> pl.DataFrame:
    """The table of a method that sampled its values, with `unsupported` where that can be above 0.

    The model is counted only if there is a gap. What this log lacks and an `earlier` table
    values is as well supported as it was then.
    """
    target = target_probabilities(logs, question) if names_actions(logs, question) else None
    if target is None and not has_blind_cuts:
        return table
    if target and not has_blind_cuts and np.bincount(target[2], target[1]).min() > 1 - ROUNDING:
        return table.with_columns(pl.lit(0.0).alias(UNSUPPORTED))
    model = fitted(logs, question.gamma)
    state, size = model.pair_state, len(model.acting)
    mass = looked_up(*target[:2], model.pairs, 0.0) if target else model.pair_visits.astype(float)
    covered = sum_by(state, mass, size)
    gaps = gaps_of(model, covered if target else np.ones(size))
    keys = model.pairs if question.actions else model.states
    given = _valued(earlier, keys) if earlier else None
    if given:
        gaps[:-1] = np.minimum(gaps[:-1], _earlier_gaps(model, *given))
    share, is_empty = downstream(model, divide(mass, covered[state]), gaps, question.actions)
    rows = table.select(keys.columns)
    before = looked_up(*given, rows, np.nan) if given else np.full(table.height, np.nan)
    codes = KeyIndex(keys).codes(rows)
    is_counted = codes != MISSING
    share = np.where(is_counted, share[codes], np.nan_to_num(before, nan=1.0))
    return with_support(table, share, is_counted & is_empty[codes] & np.isnan(before))


def _earlier_gaps(model: FittedModel, keys: pl.DataFrame, share: Floats) -> Floats:
    """By state, the unsupported share of the earlier `keys` that this log lacks, and else 1."""
    lacking = KeyIndex(model.pairs.select(keys.columns).unique()).codes(keys) == MISSING
    states = model.state_index.codes(keys.select(model.state))
    gaps, rows = np.ones(model.states.height), lacking & (states != MISSING)
    np.minimum.at(gaps, states[rows], share[rows])
    return gaps


def _valued(earlier: ValueTable, like: pl.DataFrame) -> tuple[pl.DataFrame, Floats] | None:
    """The keys that have a value, and their unsupported shares."""
    rows = np.flatnonzero(~np.isnan(earlier.value))
    share = earlier.numbers(UNSUPPORTED) if earlier.has(UNSUPPORTED) else 0 * earlier.value
    return (earlier.keys_like(like)[rows], np.nan_to_num(share[rows])) if len(rows) else None


def with_support(table: pl.DataFrame, share: Floats, is_empty: Flags) -> pl.DataFrame:
    """The table with its `unsupported`, and without the figures that this leaves groundless."""
    is_open = is_empty | (share > _MOST_FOR_BOUNDS)
    withheld = {"value": is_empty, "std_error": is_empty, "lower": is_open, "upper": is_open}
    return table.with_columns(
        *(
            table[name].set(pl.Series(rows), None)
            for name, rows in withheld.items()
            if name in table
        ),
        pl.Series(UNSUPPORTED, share),
    )
