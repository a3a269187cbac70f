"""Fitted Q evaluation with a Q that is linear in φ, with coefficients of its own for each action.

One ridge regression serves every step, so the sums are taken once and a backup is a product:

    θₖ₊₁ = (ΦᵀΦ + λ)⁻¹ Φᵀ (r + γ Σ π(a′ | x′) φ(x′) · θₖ[a′])        (Duan, Jia & Wang, 2020)
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from offpolicy.arrays import Flags, Floats, Ints, divide
from offpolicy.features.encoding import Encoded, Encoding
from offpolicy.learners.bases import BentBasis, LeafBasis
from offpolicy.learners.episode_sample import EpisodeSample, choices_of, ratios_of
from offpolicy.learners.fates import CUT, ENDED, MOVED
from offpolicy.sums.rows import TO_NEXT

MOST_ACTIONS = 16
"""With more actions, only V̂ is fitted."""
_PENALTY, _LAST_PENALTY = 1.0, 10.0
_SHORT_RUN = 0.9
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Experience:
    """A sample as one policy's regressions see it, by row.

    A policy whose other actions are unknown has one action here, and its rows count by their
    ratios. The fit is then one of V.

    Attributes:
        choices: The policy's probability of each action.
        is_last: The rows at a horizon's last step, which tell nothing of what follows.
    """

    sample: EpisodeSample
    action: Ints
    choices: Floats
    weight: Floats
    discount: Floats
    is_last: Flags

    @classmethod
    def of(cls, sample: EpisodeSample, policy: str, gamma: float, last_step: int) -> Self:
        numbers, weight = sample.numbers, sample_weights(sample)
        if choices_of(policy) in numbers:
            action, choices = numbers["action"], numbers[choices_of(policy)][:, :-1]
            # What the logger never does is taken to be as good as the rest.
            choices = choices + (1 - choices.sum(axis=1, keepdims=True)) / choices.shape[1]
        else:
            action, choices = np.zeros(len(sample), np.int64), np.ones((len(sample), 1))
            weight = weight * numbers.get(ratios_of(policy), 1.0)
        discount = numbers.get(TO_NEXT, np.full(len(sample), gamma)) * (numbers["fate"] == MOVED)
        return cls(sample, action, choices, weight, discount, sample.steps == last_step)

    @property
    def reward(self) -> Floats:
        return self.sample.numbers["reward"]

    @cached_property
    def pooled_weight(self) -> Floats:
        """Weights by which rows with a logged next state stand in for censored ones."""
        fate, weight = self.sample.numbers["fate"], self.weight * ~self.is_last
        moved, cut = (weight[fate == each].sum() for each in (MOVED, CUT))
        pooled: Floats = weight * np.select(
            [fate == MOVED, fate == ENDED], [divide(moved + cut, moved), 1.0]
        )
        return pooled

    def value_of(self, phi: Floats, coefficients: Floats) -> Floats:
        """V of each row."""
        values: Floats = np.einsum("ra,ra->r", phi @ coefficients.T, self.choices)
        return values

    def taken(self, phi: Floats, coefficients: Floats) -> Floats:
        """Q of each row's own action."""
        return np.take_along_axis(phi @ coefficients.T, self.action[:, None], axis=1)[:, 0]


class Regression:
    """Ridge regressions on φ, one for each action. The intercept has next to no penalty."""

    def __init__(
        self, phi: Floats, action: Ints, actions: int, weight: Floats, penalty: float = _PENALTY
    ) -> None:
        self._phi, self._action, self._weight = phi, action, weight
        self.parts = [
            (own, rows[start : start + _ROWS_AT_ONCE])
            for own in range(actions)
            for rows in [np.flatnonzero((action == own) & (weight > 0))]
            for start in range(0, len(rows), _ROWS_AT_ONCE)
        ]
        squares = np.tile(np.eye(phi.shape[1]) * penalty, (actions, 1, 1))
        squares[:, 0, 0] *= 1e-6
        for own, rows in self.parts:
            rooted = phi[rows] * np.sqrt(weight[rows, None])
            squares[own] += rooted.T @ rooted
        self.inverse = np.linalg.inv(squares)

    def solved(self, sums: Floats) -> Floats:
        """(ΦᵀΦ + λ)⁻¹ times sums that are by action."""
        found: Floats = np.einsum("afg,ag->af", self.inverse, sums)
        return found

    def __call__(self, outcome: Floats) -> Floats:
        """The coefficients, by action."""
        spread = np.zeros((len(outcome), len(self.inverse)))
        spread[np.arange(len(outcome)), self._action] = self._weight * outcome
        return self.solved(spread.T @ self._phi)


class LinearModel:
    """The reward's coefficients, and the matrix that takes those of Qₖ to those of γ·E Vₖ(x′)."""

    def __init__(self, phi: Floats, experience: Experience) -> None:
        (actions, size), own = (experience.choices.shape[1], phi.shape[1]), experience.action
        self.pooled = Regression(phi, own, actions, experience.pooled_weight)
        self.reward = self.pooled(experience.reward)
        self.moves = np.zeros((actions, size, actions * size))
        carried = experience.pooled_weight * experience.discount
        for action, rows in self.pooled.parts:
            after = np.minimum(rows + 1, len(phi) - 1)
            shares = experience.choices[after] * carried[rows, None]
            following = (shares[:, :, None] * phi[after][:, None, :]).reshape(len(rows), -1)
            self.moves[action] += phi[rows].T @ following
        self.backup = (self.pooled.inverse @ self.moves).reshape(actions * size, -1)
        # A reward may come at the horizon that no other step has.
        last_weight = experience.weight * experience.is_last
        self.last = Regression(phi, own, actions, last_weight, _LAST_PENALTY)
        self.last_reward = self.reward + self.last(
            experience.reward - experience.taken(phi, self.reward)
        )

    def backed_up(self, coefficients: Floats) -> Floats:
        ahead: Floats = self.backup @ coefficients.ravel()
        return self.reward + ahead.reshape(coefficients.shape)

    def by_steps_left(self, steps: int, to_the_last: bool = True) -> Floats:
        """θ for 1, 2, … steps that remain. A fit that diverges is kept finite."""
        found = [self.last_reward if to_the_last else self.reward]
        for _ in range(steps - 1):
            found.append(np.clip(self.backed_up(found[-1]), -1e100, 1e100))
        return np.array(found)


def sample_weights(sample: EpisodeSample) -> Floats:
    """With a mean of 1, so that the penalty means the same whatever their scale."""
    weight: Floats = sample.numbers.get("weight", np.ones(len(sample)))
    return weight / float(weight.mean())


def leaf_basis(sample: EpisodeSample, encoding: Encoding, rows: Encoded) -> LeafBasis:
    short_run = sample.running_sum(sample.numbers["reward"], _SHORT_RUN, reverse=True)
    return LeafBasis.of(encoding, rows, short_run, sample_weights(sample))


def bent_basis(sample: EpisodeSample, encoding: Encoding, rows: Encoded) -> BentBasis:
    return BentBasis.of(leaf_basis(sample, encoding, rows), rows)


def return_bounds(rewards: Floats, gamma: float, steps: int) -> Floats:
    """For 1, 2, … steps that remain, the lowest and the highest return that the rewards allow."""
    lengths = (gamma ** np.arange(steps, dtype=np.float64)).cumsum()
    return np.outer(lengths, [min(rewards.min(), 0.0), max(rewards.max(), 0.0)])
