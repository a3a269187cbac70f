"""Ranked lists under each click model. Values are exact for each of a few kinds of visitor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.special import softmax

import offpolicy as op
from benchmarks.study.trials import Trial, clicks, pick

KINDS, ITEMS = 5, 12


@dataclass(frozen=True)
class Lists:
    """Both policies draw each slot independently. `users` is how visitors really behave.

    Attributes:
        change: How far the target moves from the logger toward the best items.
    """

    slots: int
    users: str
    change: float

    @cached_property
    def tables(self) -> tuple[np.ndarray, ...]:
        """By kind of visitor, slot and item: the appeal, and the chances of logger and target."""
        rng = np.random.default_rng(4)
        appeal = rng.beta(2, 6, (KINDS, 1, ITEMS)) * np.linspace(0.3, 1.3, KINDS)[:, None, None]
        appeal = appeal * (1 + np.arange(self.slots)[:, None]) ** (-0.5 * (self.users != "cascade"))
        logger = softmax(rng.normal(0, 0.4, (KINDS, self.slots, ITEMS)), axis=2)
        best = softmax(6 * appeal / appeal.max(axis=2, keepdims=True), axis=2)
        return appeal, logger, logger + self.change * (best - logger)

    def value(self, chances: np.ndarray) -> float:
        by_slot = (self.tables[0] * chances).sum(axis=2)
        if self.users == "cascade":
            return float(1 - (1 - by_slot).prod(axis=1).mean())
        return float(by_slot.sum(axis=1).mean())

    def trial(
        self, rng: np.random.Generator, lists: int, slate: str, features: bool = False
    ) -> Trial:
        appeal, logger, target = self.tables
        kind, slot = (
            np.repeat(rng.integers(KINDS, size=lists), self.slots),
            np.tile(np.arange(self.slots), lists),
        )
        item = pick(rng, logger[kind, slot])
        reward = clicks(rng, appeal[kind, slot, item]).reshape(lists, -1)
        if self.users == "cascade":
            reward *= reward.cumsum(axis=1) == 1
        if slate == "additive":
            reward = reward.sum(axis=1, keepdims=True) * (np.arange(self.slots) == 0)
        frame = pl.DataFrame(
            {
                "episode": np.repeat(np.arange(lists), self.slots),
                "step": slot,
                "kind": kind,
                "action": item,
                "reward": reward.ravel(),
                "propensity": logger[kind, slot, item],
                "target": target[kind, slot, item],
                "chances": target[kind, slot],
            }
        )
        value, scan = self.value(target), {"features": ["kind"]} if features else {}
        policy = op.policies.probabilities("chances") if features else pl.col("target")
        return Trial(frame, policy, value, value - self.value(logger), scan, {"slate": slate})


def without_repeats(rng: np.random.Generator, lists: int, slate: str) -> Trial:
    """The logger shuffles all items and shows five; the target shows the best five in order."""
    appeal = np.linspace(0.5, 0.05, ITEMS) * (1 + np.arange(5)[:, None]) ** -0.5
    item, slot = (
        rng.random((lists, ITEMS)).argsort(axis=1)[:, :5].ravel(),
        np.tile(np.arange(5), lists),
    )
    reward = clicks(rng, appeal[slot, item]).reshape(lists, -1)
    if slate == "additive":
        reward = reward.sum(axis=1, keepdims=True) * (np.arange(5) == 0)
    given = {
        "episode": np.repeat(np.arange(lists), 5),
        "step": slot,
        "action": item,
        "reward": reward.ravel(),
    }
    value = float(np.trace(appeal))
    policy, lift = op.policies.chosen("step"), value - appeal.mean(axis=1).sum()
    return Trial(
        pl.DataFrame(given), policy, value, lift, {"propensity": 1 / ITEMS}, {"slate": slate}
    )
