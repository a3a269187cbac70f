"""Small worlds whose values are exact, and logs of them.

A world runs on a hidden state. The log and both policies see only `shown` of it, so the logged
state is Markov only if nothing is hidden. No code of the package is used for a truth.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

import numba
import numpy as np
import polars as pl

Outcome = tuple[float, int | None, float]
"""A probability, the next hidden state or None for the end, and the reward."""


@dataclass(frozen=True, eq=False)
class World:
    """By hidden state, action and outcome: `chance`, `after` (-1 ends) and `reward`.

    `pause` is the mean of the exponential days that pass before each hidden state is reached.
    """

    chance: np.ndarray
    after: np.ndarray
    reward: np.ndarray
    start: np.ndarray
    shown: np.ndarray
    logger: np.ndarray
    target: np.ndarray
    noise: float = 0.0
    pause: np.ndarray | None = None

    @classmethod
    def of(cls, step: Callable[[int, int], Iterable[Outcome]], start, logger, target, **rest):
        """Hidden state h shows as h modulo the policies' number of states."""
        size, (states, actions) = len(start), logger.shape
        rows = [[list(step(h, a)) for a in range(actions)] for h in range(size)]
        table = np.zeros((size, actions, max(len(own) for row in rows for own in row), 3))
        for h, a in np.ndindex(size, actions):
            own = [(p, -1 if after is None else after, r) for p, after, r in rows[h][a]]
            table[h, a, : len(own)] = own
        chance, after, reward = table.transpose(3, 0, 1, 2).copy()
        assert np.allclose(chance.sum(axis=2), 1)
        begin, shown = np.divide(start, np.sum(start)), np.arange(size) % states
        return cls(chance, after.astype(int), reward, begin, shown, logger, target, **rest)

    def chain(self, policy, gamma=1.0, by_time=False):
        """The discounted matrix of moves under a policy, and the expected rewards."""
        taken, size = policy[self.shown][..., None] * self.chance, len(self.start)
        moves = np.zeros((size, size + 1))
        np.add.at(moves, (np.indices(taken.shape)[0], self.after), taken)
        discount = 1 / (1 - np.log(gamma) * self.pause) if by_time else gamma
        return moves[:, :-1] * discount, (taken * self.reward).sum(axis=(1, 2))

    def value(self, policy, horizon=None, gamma=1.0, by_time=False):
        moves, reward = self.chain(policy, gamma, by_time)
        if horizon is None:
            return float(self.start @ np.linalg.solve(np.eye(len(reward)) - moves, reward))
        values = np.zeros(len(reward))
        for _ in range(horizon):
            values = reward + moves @ values
        return float(self.start @ values)

    def average(self, policy):
        """Standing still half of the time changes no long-run mean, and ends any period."""
        moves, reward = self.chain(policy)
        limit = (moves + np.eye(len(reward))) / 2
        for _ in range(25):
            limit = limit @ limit
        return float(self.start @ limit @ reward)

    def table(self, policy) -> pl.DataFrame:
        state, action = np.nonzero(policy)
        return pl.DataFrame(
            {"state": state, "action": action, "probability": policy[state, action]}
        )

    def log(self, episodes, seed, steps=100_000, window=None) -> pl.DataFrame:
        """Episodes of at most `steps`. With a `window` of days, they start all through it and are
        cut at its end. A step takes a day, unless the world has pauses."""
        rng = np.random.default_rng([seed, 15])
        begun = np.zeros(episodes) if window is None else rng.uniform(0, window, episodes)
        if self.pause is None:
            begun = np.floor(begun)
        pause = np.zeros(0) if self.pause is None else self.pause
        draws = (
            self.start.cumsum(),
            self.logger[self.shown].cumsum(axis=1),
            self.chance.cumsum(axis=2),
        )
        rows = _played(rng, begun, steps, float(window or np.inf), *draws, self.after, pause)
        episode, step, hidden, action, outcome = rows[:, :5].T.astype(np.int64)
        state = self.shown[hidden]
        noise = rng.normal(0, self.noise, len(rows))
        since = pl.Series(rows[:, 5] * 86_400e6).cast(pl.Int64).cast(pl.Duration("us"))
        frame = pl.DataFrame(
            {
                "episode": episode,
                "step": step,
                "state": state,
                "action": action,
                "reward": self.reward[hidden, action, outcome] + noise,
                "propensity": self.logger[state, action],
                "target": self.target[state, action],
                "terminated": self.after[hidden, action, outcome] < 0,
            }
        )
        is_dated = window is not None or self.pause is not None
        return frame.with_columns(time=datetime(2025, 1, 1) + pl.lit(since)) if is_dated else frame


@numba.njit(cache=True)
def _played(rng, begun, steps, window, start, logger, chance, after, pause):
    rows, size = np.empty((1024, 6)), 0
    for episode in range(len(begun)):
        hidden, day = np.searchsorted(start, rng.random() * start[-1]), begun[episode]
        for step in range(steps):
            action = np.searchsorted(logger[hidden], rng.random() * logger[hidden, -1])
            own = chance[hidden, action]
            outcome = np.searchsorted(own, rng.random() * own[-1])
            if size == len(rows):
                rows = np.vstack((rows, rows))
            for column, number in enumerate((episode, step, hidden, action, outcome)):
                rows[size, column] = number
            rows[size, 5], size, hidden = day, size + 1, after[hidden, action, outcome]
            day += rng.exponential(pause[hidden]) + 1e-9 if len(pause) else 1.0
            if hidden < 0 or day >= window:
                break
    return rows[:size]
