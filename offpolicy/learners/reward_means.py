"""Tabular Q̂ for episodes of one step: the mean reward of a pair's other rows.

Leaving out the row itself needs no folds, so neither ids nor the order of the rows matter. With
clusters, a row's whole fold is left out. A pair's mean is pulled toward its state's by one
pseudo-visit, and that toward the mean of all.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from offpolicy.arrays import Floats, Ints, divide, run_starts, sum_by
from offpolicy.inference import calibration
from offpolicy.learners.transitions import FOLDS, folds
from offpolicy.sums.episodes import Episodes
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import pooled_statistic
from offpolicy.sums.totals import Total

Codes: TypeAlias = int | str
"""Where rows have their codes: the place of an index of pairs, or the name of an input."""


@dataclass(frozen=True)
class Spread:
    """A count, a mean, and the sum of the squared distances from it."""

    count: float
    mean: float
    squares: float

    def merge(self, other: "Spread") -> "Spread":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / count if count else 0.0
        squares = self.squares + other.squares + gap * gap * self.count * share
        return Spread(count, self.mean + gap * share, squares)


@pooled_statistic
def reward_totals(rows: Rows, codes: Codes, size: int, metric: Metric) -> tuple[Total, Spread]:
    """The visits and Σr by fold and code, and their spread; nothing for longer episodes."""
    episodes, rewards = rows.episodes, rows.rewards(metric)
    if not episodes.is_one_step:
        return Total(np.zeros((2, 0, 0))), Spread(0.0, 0.0, 0.0)
    cell, cells = (
        _cells(episodes, _codes(rows, codes), size),
        size * (FOLDS if episodes.clustered else 1),
    )
    visits = rows.shared(("visits", codes), lambda: sum_by(cell, episodes.sample_weight, cells))
    totals = np.stack([visits, sum_by(cell, episodes.counted(rewards), cells)]).reshape(2, -1, size)
    count, mean = float(totals[0].sum()), float(divide(totals[1].sum(), totals[0].sum()))
    gaps = rewards - mean
    return Total(totals), Spread(count, mean, float(np.einsum("i,i", episodes.counted(gaps), gaps)))


class RewardMeans:
    """The visits and sums that a fold's rows may use: of each pair, of its state, and of all."""

    def __init__(self, totals: tuple[Total, Spread], state_of: Ints, metric: Metric) -> None:
        self.state_of, self.firsts, self.metric = state_of, run_starts(state_of), metric
        by_fold, self._spread = totals[0].values, totals[1]
        self.whole = by_fold.sum(axis=1)
        self.pairs = self.whole[:, None] - by_fold * (by_fold.shape[1] > 1)
        self.states = np.add.reduceat(self.pairs, self.firsts, axis=2)
        self.overall = self.states.sum(axis=2)

    def state_predicts(self) -> bool:
        """Whether the state explains enough of the variance, beyond chance, to be worth a pass."""
        visits, rewards = np.add.reduceat(self.whole, self.firsts, axis=1)
        rows, states, total = visits.sum(), np.count_nonzero(visits), self._spread.squares
        if (
            total <= 1e-24 * rows * self._spread.mean**2
            or rows < 2 * states + calibration.LEAST_ESS
        ):
            return False
        between = visits @ (divide(rewards, visits) - self._spread.mean) ** 2
        within = (total - between) / (rows - states)
        # A mean of k rows adds an error of its own, of 1/k times the variance within.
        return bool(within * (rows + states) < (1 - calibration.LEAST_EXPLAINED) * total)

    def under(self, target: Floats | None, codes: Codes) -> "MeansUnder":
        return MeansUnder(self, target, codes)


@dataclass(frozen=True, eq=False)
class MeansUnder:
    """The predictor for one policy. In a state that it has no table for, V̂ = Q̂ is the mean."""

    means: RewardMeans
    target: Floats | None
    codes: Codes
    size = 0

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        means, pairs = self.means, _codes(rows, self.codes)
        cell, state_cell, prior, q_hat = rows.shared((means, "q"), lambda: self._shared(rows))
        if self.target is None:
            return prior, prior
        visits, rewards = means.pairs
        # V̂ is linear in the state's mean, and only the logged pair's own term lacks the row.
        shares = self.target / (visits + 1)
        known, pull = (np.add.reduceat(x, means.firsts, axis=1) for x in (shares * rewards, shares))
        v_hat = known.take(state_cell) + prior * pull.take(state_cell)
        v_hat += self.target.take(pairs) * q_hat - shares.take(cell) * (rewards.take(cell) + prior)
        if (unknown := np.isnan(v_hat)).any():
            return np.where(unknown, prior, q_hat), np.where(unknown, prior, v_hat)
        return q_hat, v_hat

    def start_values(self, rows: Rows) -> Floats | None:
        """Σ π(a|s) · the mean reward of (s, a) in the whole log, or of s if it has no rows."""
        if self.target is None:
            return None
        means, (visits, rewards) = self.means, self.means.whole
        state_visits, state_rewards = np.add.reduceat(means.whole, means.firsts, axis=1)
        of_states = divide(state_rewards, state_visits)
        q_hat = np.where(visits > 0, divide(rewards, visits), of_states.take(means.state_of))
        values = np.add.reduceat(self.target * q_hat, means.firsts)
        values = np.where(np.isnan(values), of_states, values)
        return values.take(means.state_of.take(_codes(rows, self.codes)))

    def _shared(self, rows: Rows) -> tuple[Ints, Ints, Floats, Floats]:
        """Each row's cell and its state's, the state's mean, and Q̂; the same for every policy."""
        means, episodes, pairs = self.means, rows.episodes, _codes(rows, self.codes)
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


def _codes(rows: Rows, codes: Codes) -> Ints:
    return rows.pairs[codes] if isinstance(codes, int) else rows.numbers[codes]


def _cells(episodes: Episodes, codes: Ints, size: int) -> Ints:
    return folds(episodes) * size + codes if episodes.clustered else codes
