"""One log with a question and its exact answer, and a quick generator of such logs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.study.problems import table

Rewards = Callable[[np.random.Generator, np.ndarray], np.ndarray]
STATE, ACTION, REWARD = pl.col("state"), pl.col("action"), pl.col("reward")


@dataclass(frozen=True)
class Trial:
    """A log, a call on it, and the true value and lift of the policy, in every segment.

    Attributes:
        frame: The log. `evaluate` never sees the columns whose names begin with an underscore.
        scan, options: The keywords of `scan_logs` and of `evaluate`.
        rival: A second policy. If there is one, the lift is over it and not over the logger.
    """

    frame: pl.DataFrame
    policy: Any
    value: float
    lift: float
    scan: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    rival: Any = None

    def logs(self) -> op.Logs:
        return op.scan_logs(self.frame.drop(pl.selectors.starts_with("_")), **self.scan)

    def evaluate(self, **options: Any) -> op.Evaluation:
        rivals = {} if self.rival is None else {"rival": self.rival}
        return op.evaluate(self.logs(), rivals | {"new": self.policy}, **self.options | options)

    def with_columns(self, **columns: Any) -> "Trial":
        return replace(self, frame=self.frame.with_columns(**columns))

    def without(self, *columns: str) -> "Trial":
        return replace(self, frame=self.frame.drop(columns))

    def with_policy(self, policy: Any) -> "Trial":
        """The same policy in another form."""
        return replace(self, policy=policy, frame=self.frame.drop("target", strict=False))

    def scanned(self, **scan: Any) -> "Trial":
        return replace(self, scan=self.scan | scan)

    def asked(self, **options: Any) -> "Trial":
        return replace(self, options=self.options | options)


class Kind(StrEnum):
    """What a cell is for. The first three are traps, by the evidence that their logs hold."""

    EVIDENT = "trap, evidence"
    FAINT = "trap, some evidence"
    INVISIBLE = "trap, no evidence"
    WAY_IN = "way in"
    POWER = "power"
    SOUND = "sound"


@dataclass(frozen=True)
class Scenario:
    """A cell whose parameters are fixed, so that the seed draws only its logs.

    Attributes:
        needs: The names of `versions.offers` that its call uses.
        widest: The most that its lift's interval may be, over that of version 0.1.0.
    """

    name: str
    kind: Kind
    episodes: int
    draw: Callable[[np.random.Generator, int], Trial]
    needs: tuple[str, ...] = ()
    widest: float | None = None


def scenario(
    name: str,
    kind: Kind,
    episodes: int,
    draw: Callable[..., Trial],
    *needs: str,
    widest: float | None = None,
    **parameters: Any,
) -> Scenario:
    return Scenario(name, kind, episodes, partial(draw, **parameters), needs, widest)


def clicks(rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
    return (rng.random(len(means)) < means).astype(float)


def normal(deviation: float) -> Rewards:
    return lambda rng, means: rng.normal(means, deviation)


def pick(rng: np.random.Generator, chances: np.ndarray) -> np.ndarray:
    """A column for each row of chances; one past the last with the chance that a row leaves."""
    return (chances.cumsum(axis=1) + 1e-12 < rng.random((len(chances), 1))).sum(axis=1)


def two_actions(second: Any) -> np.ndarray:
    """The policy that takes action 1 with these chances, one for each state."""
    second = np.asarray(second, dtype=float)
    return np.column_stack([1 - second, second])


@dataclass(frozen=True)
class World:
    """A finite process and its logger. With one step it is a bandit.

    Attributes:
        logger, mean: States × actions: the chance of each action, and its mean reward.
        start: The chance of each first state; by default they are equal.
        moves: States × actions × states. What a row lacks of 1 is the chance that the episode
            ends. By default every state is drawn like the first.
        hidden: The log's `state` is the true one divided by this; `_hidden` is the remainder.
    """

    logger: np.ndarray
    mean: np.ndarray
    rewards: Rewards = clicks
    start: np.ndarray | None = None
    moves: np.ndarray | None = None
    steps: int = 1
    hidden: int = 1

    def value(self, policy: np.ndarray, steps: int | None = None, gamma: float = 1.0) -> float:
        """The expected return, by backward induction: V ← Σₐ π (r + γ P V)."""
        values, moves = np.zeros(len(self.mean)), self._moves()
        for _ in range(steps or self.steps):
            values = (policy * (self.mean + gamma * moves @ values)).sum(axis=1)
        return float(self._start() @ values)

    def trial(
        self, rng: np.random.Generator, episodes: int, target: np.ndarray, as_table: bool = False
    ) -> Trial:
        """A log, with the target as the column `target` or as a table."""
        value = self.value(target)
        frame, lift = self.log(rng, episodes, target), value - self.value(self.logger)
        trial = Trial(frame, pl.col("target"), value, lift, {"bandit": self.steps == 1})
        return trial.with_policy(table(target[:: self.hidden])) if as_table else trial

    def log(self, rng: np.random.Generator, episodes: int, target: np.ndarray) -> pl.DataFrame:
        moves, states = self._moves(), len(self.mean)
        episode, state = np.arange(episodes), rng.choice(states, episodes, p=self._start())
        rows = []
        for step in range(self.steps):
            action = pick(rng, self.logger[state])
            following = pick(rng, moves[state, action]) if self.steps > 1 else state
            ends = following == states
            rows.append(np.stack([episode, np.full(len(state), step), state, action, ends]))
            episode, state = episode[~ends], following[~ends]
        stacked = np.hstack(rows)
        episode, step, state, action, ends = stacked[:, np.argsort(stacked[0], kind="stable")]
        place = {"episode": episode, "step": step, "_ends": ends == 1} if self.steps > 1 else {}
        return pl.DataFrame(
            place
            | {
                "state": state // self.hidden,
                "_hidden": state % self.hidden,
                "action": action,
                "reward": self.rewards(rng, self.mean[state, action]),
                "propensity": self.logger[state, action],
                "target": target[state, action],
            }
        )

    def _start(self) -> np.ndarray:
        states = len(self.mean)
        return np.full(states, 1 / states) if self.start is None else np.asarray(self.start)

    def _moves(self) -> np.ndarray:
        drawn_anew = np.broadcast_to(self._start(), (*self.mean.shape, len(self.mean)))
        return drawn_anew if self.moves is None else self.moves
