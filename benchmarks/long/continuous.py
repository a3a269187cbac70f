"""The study's problems with continuous states. Their truths are means of many episodes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.long.problems import softly


@dataclass(frozen=True)
class Simulator:
    """A subclass has `start`, `step`, and the policies `logger` and `target` on many states."""

    steps: int
    actions: int

    def played(self, policy, episodes, rng):
        states, alive = self.start(episodes, rng), np.arange(episodes)
        for step in range(self.steps):
            chances = policy(states)
            action = (chances.cumsum(axis=1)[:, :-1] < rng.random((len(alive), 1))).sum(axis=1)
            following, reward, ends = self.step(states, action, rng)
            yield alive, step, states, action, reward, chances[np.arange(len(alive)), action], ends
            states, alive = following[~ends], alive[~ends]

    def value(self, policy, episodes=200_000, gamma=1.0):
        steps = self.played(policy, episodes, np.random.default_rng(0))
        return sum(gamma**step * reward.sum() for _, step, _, _, reward, _, _ in steps) / episodes

    def frame(self, episodes, seed) -> pl.DataFrame:
        names = "episode", "step", "x", "action", "reward", "propensity", "terminated"
        steps = self.played(self.logger, episodes, np.random.default_rng([seed, 16]))
        parts = [pl.DataFrame(dict(zip(names, own, strict=True))) for own in steps if len(own[0])]
        rows = pl.concat(parts).sort("episode", "step")
        return rows.with_columns(chances=pl.Series(self.target(rows["x"].to_numpy())))

    def log(self, episodes, seed) -> op.Logs:
        return op.scan_logs(self.frame(episodes, seed), features="x")


class Pole(Simulator):
    """A pole on a cart (Barto, Sutton & Anderson, 1983), with a gusty push. Each step pays 1."""

    def __init__(self):
        super().__init__(100, 2)

    def start(self, episodes, rng):
        return rng.uniform(-0.05, 0.05, (episodes, 4))

    def logger(self, states):
        return softly((states[:, 2] + 0.4 * states[:, 3] > 0).astype(int), 2, 0.82)

    def target(self, states):
        return softly((states[:, 2] + 0.4 * states[:, 3] > 0).astype(int), 2, 0.5)

    def step(self, states, action, rng):
        _, speed, angle, spin = states.T
        push = rng.normal(np.where(action, 10.0, -10.0), 1.5)
        shove = (push + 0.05 * spin**2 * np.sin(angle)) / 1.1
        turning = (9.8 * np.sin(angle) - shove * np.cos(angle)) / (2 / 3 - np.cos(angle) ** 2 / 22)
        change = speed, shove - turning * np.cos(angle) / 22, spin, turning
        after = states + 0.02 * np.column_stack(change)
        return after, np.ones(len(after)), (np.abs(after[:, [0, 2]]) > (2.4, 0.21)).any(axis=1)


class Heating(Simulator):
    """A room's and the outside temperature, and the price of power. The heater has three levels."""

    def __init__(self):
        super().__init__(48, 3)

    def start(self, episodes, rng):
        return rng.normal((18, 8, 1), (2, 3, 0.2), (episodes, 3))

    def logger(self, states):
        return softly(np.where(states[:, 0] < 19, 2, 0), 3, 0.85)

    def target(self, states):
        return softly(2 - np.digitize(states[:, 0] + states[:, 2], [20.3, 21.5]), 3, 0.1)

    def step(self, states, action, rng):
        room, outside, price = states.T
        means = room + 0.1 * (outside - room) + action, 0.9 * outside + 0.8, 0.8 * price + 0.2
        after = rng.normal(np.column_stack(means), (0.3, 1.0, 0.12))
        return after, -np.abs(after[:, 0] - 20) - 0.5 * price * action, np.zeros(len(after), bool)


class Tutor(Simulator):
    """A pupil's skill and morale, and four idle features. Tasks are easy, fair or hard."""

    def __init__(self):
        super().__init__(40, 3)

    def start(self, episodes, rng):
        return rng.normal(0, 0.7, (episodes, 6))

    def logger(self, states):
        return np.tile([0.4, 0.35, 0.25], (len(states), 1))

    def target(self, states):
        return softly(np.digitize(states[:, 0] + 0.5 * states[:, 1], [-0.3, 0.8]), 3, 0.1)

    def step(self, states, action, rng):
        size = len(states)
        solved = rng.random(size) < 1 / (1 + np.exp(1.2 * (action - 1.3) - states[:, 0]))
        after = 0.9 * states + rng.normal(0, 0.2, states.shape)
        after[:, 0] += 0.08 * (action + 1) * solved
        after[:, 1] += 0.3 * (solved - 0.55)
        quits = rng.random(size) < 1 / (1 + np.exp(4.5 + after[:, 1]))
        return after, solved * (1 + 0.5 * action), quits
