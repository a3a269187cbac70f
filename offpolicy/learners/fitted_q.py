"""Cross-fitted tabular Q̂, by backward recursion on the logged transitions.

Column f < FOLDS of every array is fitted without fold f, and corrects that fold's episodes. The
last column is fitted on all of them, and gives the `model` estimate. Episodes as long as the
longest count as cut off by a horizon, so Q̂ is indexed by the steps that remain.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from offpolicy.arrays import Floats, Ints, divide, run_starts, sum_by
from offpolicy.learners.transitions import FOLDS, Transitions, folds
from offpolicy.sums.rows import Rows

MOST_BACKUPS = 1_000
_MOST_CELLS = 1 << 21
_SMALL_MODEL = 1 << 15
_SETTLED = 1e-6
# Pseudo-visits that pull a rare pair toward its state's mean; none for the plain model.
_PRIOR = np.array([[1.0]] * FOLDS + [[1e-12]])


@dataclass(frozen=True)
class FittedQ:
    """Q̂ and V̂ by fold, level and pair. Level k is for k + 1 remaining steps, the last for more.

    `start` is the plain model's value of each pair's state, or None if the horizon is too long.
    """

    table: Floats
    horizon: int
    start: Floats | None
    place: int

    @property
    def size(self) -> int:
        return self.table.size

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        """Q̂(sₜ, aₜ) and V̂(sₜ) lie side by side, so that one lookup finds both."""
        cells = rows.shared(("cells", self.place), lambda: self._cells(rows))
        found = self.table.reshape(-1).view(np.complex128).take(cells)
        return found.real, found.imag

    def start_values(self, rows: Rows) -> Floats | None:
        first = rows.episodes.first(rows.pairs[self.place])
        return None if self.start is None else self.start.take(first)

    def _cells(self, rows: Rows) -> Ints:
        """Each row's place in the fit that left out its episode; the same for every policy."""
        episodes, (_, levels, size, _) = rows.episodes, self.table.shape
        level = np.minimum(self.horizon - np.arange(episodes.longest), levels) - 1
        cells: Ints = episodes.each_row(folds(episodes) * (levels * size)) + rows.pairs[self.place]
        cells += (level * size).take(episodes.steps)
        return cells


class LoggedModel:
    """Counts of rewards and moves, which serve every policy."""

    def __init__(
        self, transitions: Transitions, state_of: Ints, horizon: int, gamma: float
    ) -> None:
        self._gamma = gamma
        rows, size = transitions.whole(), len(state_of)
        self._state_of, self._firsts, self._horizon = state_of, run_starts(state_of), horizon
        cut = np.flatnonzero(rows.following == -horizon)
        amounts = rows.weight, rows.reward if rows.weight is None else rows.weight * rows.reward
        visits, rewards = (_left_out(rows.cell, x, size) for x in amounts)
        last_visits, last_rewards = (_left_out(rows.cell[cut], _of(x, cut), size) for x in amounts)
        counts = visits[FOLDS] + _PRIOR[FOLDS]
        self._frequencies = counts / np.add.reduceat(counts, self._firsts).take(state_of)
        usual = self._smoothed(rewards, visits)
        self._last = (last_rewards + _PRIOR * usual) / (last_visits + _PRIOR)
        self._visits, self._rewards = visits - last_visits, rewards - last_rewards
        moves = np.flatnonzero(rows.following >= 0)
        carried = rows.weight
        if rows.discount is not None:
            carried = rows.discount if carried is None else carried * rows.discount
        steps = rows.cell[moves], rows.following[moves], _of(carried, moves)
        self._follow = _follower(*steps, size, len(self._firsts))

    def under(self, target: Floats, place: int) -> FittedQ:
        """Q̂ₖ₊₁(s, a) = the mean of r + γ Σ π(a′|s′) Q̂ₖ(s′, a′) over logged steps from (s, a)."""
        # Where the target is unknown, Q̂ is its mean over the logged actions, so that V̂ = Q̂.
        unknown = np.isnan(target)
        target = np.where(unknown, self._frequencies, target)
        levels = min(self._horizon, max(2, _MOST_CELLS // (FOLDS * len(target))), MOST_BACKUPS)
        kept, steps, q = [], 0, self._last
        for steps, q in self._backups(target, levels):
            if steps < levels:
                kept.append(q[:FOLDS])
        table = np.stack([*kept, q[:FOLDS]], axis=1)
        values = self._values(table, target).take(self._state_of, axis=2)
        table[..., unknown] = values[..., unknown]
        start = (
            self._values(q[FOLDS], target).take(self._state_of) if steps == self._horizon else None
        )
        return FittedQ(
            np.ascontiguousarray(np.stack([table, values], axis=-1)), self._horizon, start, place
        )

    def _backups(self, target: Floats, levels: int) -> Iterator[tuple[int, Floats]]:
        """(k, Q̂ₖ) for at least k < `levels`, and last for the horizon if it can be reached."""
        q, change = self._last, np.zeros_like(self._last)
        yield 1, q
        for steps in range(2, min(self._horizon, MOST_BACKUPS) + 1):
            totals = self._rewards + self._gamma * self._follow(self._values(q, target))
            earlier, change = change, (following := self._smoothed(totals, self._visits)) - q
            q = following
            yield steps, q
            rate = np.clip(divide((change * earlier).sum(1), (earlier * earlier).sum(1)), 0, 1)[
                :, None
            ]
            left = self._horizon - steps
            if np.abs(change - rate * earlier).max() * min(left, 1e3) <= _SETTLED * np.abs(q).max():
                # From here on each change is `rate` times the one before.
                for more in sorted({*range(1, levels - steps), left} - {0}):
                    yield steps + more, q + change * _geometric_sum(rate, more)
                return

    def _values(self, q: Floats, target: Floats) -> Floats:
        return np.add.reduceat(q * target, self._firsts, axis=-1)

    def _smoothed(self, totals: Floats, visits: Floats) -> Floats:
        """totals / visits, pulled toward the state's mean, and that toward the overall mean."""
        state_totals, state_visits = (
            np.add.reduceat(x, self._firsts, axis=1) for x in (totals, visits)
        )
        overall = divide(state_totals.sum(axis=1), state_visits.sum(axis=1))[:, None]
        state_means = (state_totals + _PRIOR * overall) / (state_visits + _PRIOR)
        means: Floats = (totals + _PRIOR * state_means.take(self._state_of, axis=1)) / (
            visits + _PRIOR
        )
        return means


def _geometric_sum(rate: Floats, terms: int) -> Floats:
    """rate + rate² + … + rate^terms, accurate also for rates near 1."""
    logarithm = np.log(np.maximum(rate, 1e-300))
    return rate * divide(np.expm1(terms * logarithm), np.expm1(logarithm), terms)


def _of(values: Floats | None, rows: Ints) -> Floats | None:
    return None if values is None else values[rows]


def _left_out(cell: Ints, values: Floats | None, size: int) -> Floats:
    return _complements(sum_by(cell, values, FOLDS * size).reshape(FOLDS, size))


def _complements(by_fold: Floats) -> Floats:
    """For each fold the sum of the others, and then the sum of all."""
    total: Floats = np.tensordot(1 - np.eye(FOLDS + 1, FOLDS), by_fold, axes=1)
    return total


def _follower(
    cell: Ints, following: Ints, weight: Floats | None, size: int, states: int
) -> Callable[[Floats], Floats]:
    """The function from V̂ to each pair's sum of V̂(s′) over its moves, column by column."""
    if size * states <= _SMALL_MODEL:
        counts = sum_by(cell * states + following, weight, FOLDS * size * states)
        dense = _complements(counts.reshape(FOLDS, size, states))
        return lambda values: np.einsum("fps,fs->fp", dense, values)
    from scipy.sparse import csr_array

    unsorted = cell << 16 | following
    keys = np.sort(unsorted)
    starts = run_starts(keys)
    data = np.diff(starts, append=len(cell)).astype(np.float64)
    if weight is not None:
        data = np.add.reduceat(weight[np.argsort(unsorted)], starts)
    keys = keys[starts]
    pointers = keys.searchsorted(np.arange(FOLDS * size + 1) << 16).astype(np.int32)
    moves = csr_array((data, (keys & 0xFFFF).astype(np.int32), pointers), (FOLDS * size, states))
    others = 1 - np.eye(FOLDS + 1, FOLDS)

    def follow(values: Floats) -> Floats:
        by_fold = (moves @ np.ascontiguousarray(values.T)).reshape(FOLDS, size, FOLDS + 1)
        total: Floats = np.einsum("cf,fpc->cp", others, by_fold)
        return total

    return follow
