"""Tabular Q̂ for episodes of one step: the mean reward of a pair's other rows.

Leaving out the row itself needs no folds, so neither ids nor the order of the rows matter. With
clusters, a row's whole fold is left out. A pair's mean is pulled toward its state's by one
pseudo-visit, and that toward the mean of all.
"""

from dataclasses import dataclass

import numpy as np

from offpolicy.arrays import Floats, Ints, divide, run_starts, sum_by
from offpolicy.learners.transitions import FOLDS, folds
from offpolicy.sums.episodes import Episodes
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import pooled_statistic
from offpolicy.sums.totals import Total


@pooled_statistic
def reward_totals(rows: Rows, place: int, metric: Metric) -> Total:
    """The visits and the sum of the rewards, by fold and pair; nothing for longer episodes."""
    episodes, size = rows.episodes, len(rows.source.weighting.indexes[place])
    if not episodes.is_one_step:
        return Total(np.zeros((2, 0, 0)))
    cell = _cells(episodes, rows.pairs[place], size)
    cells = size * (FOLDS if episodes.clustered else 1)
    amounts = episodes.sample_weight, episodes.counted(rows.rewards(metric))
    return Total(np.stack([sum_by(cell, each, cells).reshape(-1, size) for each in amounts]))


class RewardMeans:
    """The visits and sums that a fold's rows may use: of each pair, of its state, and of all."""

    def __init__(self, totals: Total, state_of: Ints, metric: Metric) -> None:
        self.state_of, self.firsts, self.metric = state_of, run_starts(state_of), metric
        self.whole = totals.values.sum(axis=1)
        self.pairs = self.whole[:, None] - totals.values * (totals.values.shape[1] > 1)
        self.states = np.add.reduceat(self.pairs, self.firsts, axis=2)
        self.overall = self.states.sum(axis=2)

    def under(self, target: Floats, place: int) -> "MeansUnder":
        return MeansUnder(self, target, place)


@dataclass(frozen=True, eq=False)
class MeansUnder:
    """The predictor for one policy table. In a state that it lacks, V̂ = Q̂ = the state's mean."""

    means: RewardMeans
    target: Floats
    place: int
    size = 0

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        means, pairs = self.means, rows.pairs[self.place]
        cell, state_cell, prior, q_hat = rows.shared((means, "q"), lambda: self._shared(rows))
        visits, rewards = means.pairs
        # V̂ is linear in the state's mean, and only the logged pair's own term lacks the row.
        shares = self.target / (visits + 1)
        known, pull = (np.add.reduceat(x, means.firsts, axis=1) for x in (shares * rewards, shares))
        v_hat = known.take(state_cell) + prior * pull.take(state_cell)
        v_hat += self.target.take(pairs) * q_hat - shares.take(cell) * (rewards.take(cell) + prior)
        if (unknown := np.isnan(v_hat)).any():
            return np.where(unknown, prior, q_hat), np.where(unknown, prior, v_hat)
        return q_hat, v_hat

    def start_values(self, rows: Rows) -> Floats:
        """Σ π(a|s) · the mean reward of (s, a) in the whole log, or of s if it has no rows."""
        means, (visits, rewards) = self.means, self.means.whole
        state_visits, state_rewards = np.add.reduceat(means.whole, means.firsts, axis=1)
        of_states = divide(state_rewards, state_visits)
        q_hat = np.where(visits > 0, divide(rewards, visits), of_states.take(means.state_of))
        values = np.add.reduceat(self.target * q_hat, means.firsts)
        values = np.where(np.isnan(values), of_states, values)
        return values.take(means.state_of.take(rows.pairs[self.place]))

    def _shared(self, rows: Rows) -> tuple[Ints, Ints, Floats, Floats]:
        """Each row's cell and its state's, the state's mean, and Q̂; the same for every policy."""
        means, episodes, pairs = self.means, rows.episodes, rows.pairs[self.place]
        cell = _cells(episodes, pairs, len(means.state_of))
        state_cell = _cells(episodes, means.state_of.take(pairs), len(means.firsts))
        own = episodes.counts * (not episodes.clustered)
        earned = own * rows.rewards(means.metric)
        fold = folds(episodes) if episodes.clustered else 0
        mean = divide(means.overall[1, fold] - earned, means.overall[0, fold] - own)
        found = []
        for (visits, rewards), at in ((means.states, state_cell), (means.pairs, cell)):
            found.append(mean := (rewards.take(at) - earned + mean) / (visits.take(at) - own + 1))
        return cell, state_cell, found[0], found[1]


def _cells(episodes: Episodes, codes: Ints, size: int) -> Ints:
    return folds(episodes) * size + codes if episodes.clustered else codes
