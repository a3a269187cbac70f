"""Batch TD(0), whose fixed point is the value under the fitted model (Sutton & Barto, 6.3).

So the model is counted and solved, and no pass over the data is repeated.
"""

from functools import partial

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, sum_by
from offpolicy.errors import PolicyError, counted
from offpolicy.keys import MISSING, KeyIndex
from offpolicy.logs import Batch, Batches, Logs
from offpolicy.policy import Policy
from offpolicy.policy.pairs import PairIndex
from offpolicy.tabular.experience.reading import Tally
from offpolicy.tabular.experience.replay_buffer import shares
from offpolicy.tabular.experience.steps import keys_of
from offpolicy.tabular.learning.prediction.question import Question
from offpolicy.tabular.learning.prediction.support import (
    downstream,
    fitted,
    gaps_of,
    looked_up,
    names_actions,
    target_probabilities,
    with_support,
)
from offpolicy.tabular.models.dynamics import chain_of
from offpolicy.tabular.models.model import FittedModel
from offpolicy.tabular.planning.backups import Sweeper
from offpolicy.tabular.planning.linear import LinearSolver
from offpolicy.tabular.planning.undiscounted import EndlessError


def batch_td(logs: Logs, question: Question, policy: Policy | None) -> tuple[pl.DataFrame, Tally]:
    """The table of values. A policy table needs no propensities here."""
    model = fitted(logs, question.gamma)
    state, size = model.pair_state, len(model.acting)
    mass = _logged_mass(model, logs, question) if policy is None else _probabilities(model, policy)
    if np.isnan(mass).any():
        # A learned policy follows the logger in the states that its training did not show.
        mass = np.where(np.isnan(mass), shares(_logged_mass(model, logs, question), state), mass)
    weights, covered = shares(mass, state), sum_by(state, mass, size)
    try:
        values = LinearSolver(model.gamma).values(chain_of(model.dynamics, weights), np.zeros(size))
    except EndlessError as error:
        raise error.explained(model.name_state(error.state), "the policy", from_log=True) from None
    has_target = policy is not None or names_actions(logs, question)
    if policy is None and has_target:
        pairs, chance, _ = target_probabilities(logs, question)
        covered = sum_by(state, looked_up(pairs, chance, model.pairs, 0.0), size)
    gaps = gaps_of(model, covered if has_target else np.ones(size))
    share, is_empty = downstream(model, weights, gaps, question.actions)
    if question.actions:
        sweeper = Sweeper(model.dynamics, model.gamma)
        sweeper.sweep(values)
        table = model.pairs.with_columns(value=sweeper.action_values, visits=model.pair_visits)
    else:
        rows = np.flatnonzero(model.acting)
        visits = np.bincount(state, model.pair_visits, size).astype(np.int64)
        table = model.states[rows].with_columns(value=values[rows], visits=visits[rows])
        share, is_empty = share[rows], is_empty[rows]
    if has_target or gaps.any():
        table = with_support(table, share, is_empty)
    return table, model.tally


def _probabilities(model: FittedModel, policy: Policy) -> Floats:
    index = PairIndex([policy])
    codes = index.codes(model.pairs)
    if len(lacking := np.unique(model.pair_state[codes.states == MISSING])):
        raise PolicyError(
            f"{policy.label} lacks {counted(len(lacking), 'logged state')}, such as "
            f"{model.name_state(lacking[0])}. Add every logged state to the policy, spelled as in "
            "the log."
        )
    return index.probabilities(policy).take(codes.pairs)


def _logged_mass(model: FittedModel, logs: Logs, question: Question) -> Floats:
    """For each pair, the sum of its steps' ratios and sample weights."""
    if not (question.off_policy or (logs.has("sample_weight") and logs.has("action"))):
        return model.pair_visits.astype(np.float64)
    columns = logs.columns("state", "action") + logs.present("sample_weight")
    work = partial(_mass, index=KeyIndex(model.pairs), question=question)
    with Batches(logs, columns + question.weighting.columns) as batches:
        return sum(batches.map(work, "Weighing actions"), np.zeros(model.pairs.height))


def _mass(batch: Batch, index: KeyIndex, question: Question) -> Floats:
    mass = np.exp(question.log_ratios(batch)) if question.off_policy else np.ones(len(batch))
    if batch.has("sample_weight"):
        mass *= batch.numbers("sample_weight")
    return sum_by(index.codes(keys_of(batch, True)) + 1, mass, len(index) + 1)[1:]
