"""Safe policy improvement with baseline bootstrapping (Laroche, Trichelair & Tachet, 2019).

Policy iteration on the fitted model, in which a pair with too few visits keeps the probability
that the logger gives it, and the rest of its state's probability goes to the best of the others.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints, run_starts, sum_by
from offpolicy.keys import KeyIndex
from offpolicy.logs import Batch, Batches, Logs
from offpolicy.logs.probabilities import Probabilities
from offpolicy.logs.weighting import Weighting
from offpolicy.tabular.learning.control.greedy import Estimate, greedy
from offpolicy.tabular.learning.control.recording import logger_of
from offpolicy.tabular.learning.fitted import evaluated
from offpolicy.tabular.learning.numbering import Numbering, grown
from offpolicy.tabular.learning.steps import keys_of
from offpolicy.tabular.learning.tape import shares
from offpolicy.tabular.models.fitting import FittedModel

_MOST_ROUNDS, _TIE, _ROUNDING = 200, 1e-9, 1e-6


@dataclass(frozen=True)
class Baseline:
    """The logger as a table over the pairs of a log, which lie together by `state`."""

    pairs: pl.DataFrame
    state: Ints
    probability: Floats

    @classmethod
    def of(cls, logs: Logs) -> "Baseline":
        """By the propensities in the states where each action has just one, and else by counts."""
        weighting, numbering = logger_of(logs), Numbering()
        columns = logs.columns("state", "action") + logs.present("sample_weight")
        count, low, high = np.zeros((3, 0))
        with Batches(logs, columns + weighting.columns) as batches:
            work = partial(_choices, weighting=weighting)
            for keys, propensity, weight in batches.map(work, "Reading the logger"):
                codes, size = numbering.codes(keys), len(numbering)
                count, low, high = grown(count, size), grown(low, size, np.inf), grown(high, size)
                np.add.at(count, codes, weight)
                np.minimum.at(low, codes, propensity)
                np.maximum.at(high, codes, propensity)
        pairs, codes = numbering.in_order(np.flatnonzero(count))
        states = numbering.prefixes(codes)
        varies = np.bincount(states, high[codes] - low[codes] > _ROUNDING)[states] > 0
        starts = run_starts(states)
        state = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(codes)))
        return cls(pairs, state, shares(np.where(varies, count[codes], high[codes]), state))


def improved(model: FittedModel, baseline: Baseline, min_visits: int) -> tuple[Floats, Estimate]:
    """π for each pair of the baseline, which holds those of the model; and Q under π."""
    where = KeyIndex(baseline.pairs).codes(model.pairs)
    state, states = model.pair_state, len(model.acting)
    logger, trusted = baseline.probability[where], model.pair_visits >= min_visits
    fixed, free = logger * ~trusted, sum_by(state, logger * trusted, states)[state]
    policy = logger
    for _ in range(_MOST_ROUNDS):
        _, value = evaluated(model, shares(policy, state))
        best = greedy(np.where(trusted, value, np.nan), state, model.pair_visits)
        proposal = fixed + free * best
        gain = sum_by(state, (proposal - policy) * value, states)
        switching = (gain > _TIE * np.abs(value).max())[state]
        if not switching.any():
            break
        policy = np.where(switching, proposal, policy)
    probability = baseline.probability.copy()
    probability[where] = policy
    return probability, Estimate(model.pairs, state, value, model.pair_visits)


def _choices(batch: Batch, weighting: Weighting) -> tuple[pl.DataFrame, Floats, Floats | float]:
    weight = batch.numbers("sample_weight") if batch.has("sample_weight") else 1.0
    return keys_of(batch, True), Probabilities(batch, weighting).propensity, weight
