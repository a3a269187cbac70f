"""The error of a linear model's value, which is that of its regressions.

With μₜ the policy's mean of φ at step t, a row moves the value by its Bellman residual times
ω = φ · (ΦᵀΦ + λ)⁻¹ Σₜ μₜ. The residuals are those of the mean over the steps of the coefficients.
"""

from functools import cached_property

import numpy as np

from offpolicy.arrays import Floats, divide
from offpolicy.learners.episode_sample import EpisodeSample
from offpolicy.learners.fitted_q import MOST_BACKUPS
from offpolicy.learners.linear_q import Experience, LinearModel, sample_weights
from offpolicy.markov.history import DECAY, MOST_RATIO
from offpolicy.markov.question import Question

# The fit has seen each row's residual in the next row's state, so the second test is biased by
# about one standard error. Its small share keeps that from raising false alarms.
TESTS = {
    "the outcome depends on the recent actions": 600,
    "the outcome depends on the state before": 1,
    "the outcome depends on the number of the step": 100,
}
_LEFT_OVER, _LEAST_NEW = 1e-3, 1e-2

Form = tuple[float, Floats]
"""A value, and each row's influence on it."""


class LinearFit:
    """Linear fitted Q evaluation on one basis, with each row's influence. Arrays are by row.

    Attributes:
        plain: The model's value.
        life: The policy's expected steps; infinite if episodes outlast the backups.
        weights: ω, times the row's own weight.
        ahead: The value of arriving at a row's state.
    """

    def __init__(
        self, phi: Floats, experience: Experience, ratio: Floats, question: Question
    ) -> None:
        self._phi, self._experience, self._change = (
            phi,
            experience,
            np.minimum(ratio, MOST_RATIO) - 1,
        )
        self._model = model = LinearModel(phi, experience)
        steps = min(question.horizon or MOST_BACKUPS, MOST_BACKUPS)
        ends_there = question.last_step == steps - 1
        by_step = model.by_steps_left(steps, ends_there)[::-1]
        means, pooled = _occupancy(phi, experience, model, steps), slice(steps - ends_there)
        self._alive = alive = np.maximum(means[:, :, 0].sum(axis=1), 1e-300)
        is_whole = steps == question.horizon or alive[-1] < _LEFT_OVER
        self.life = float(alive.sum()) if is_whole else np.inf

        following = np.concatenate([by_step[1:], 0 * by_step[:1]])
        ahead = np.average(following[pooled], axis=0, weights=alive[pooled])
        self.ahead = experience.value_of(phi, ahead)
        outcome = experience.reward + experience.discount * np.roll(self.ahead, -1)
        self._residual = outcome - self._taken(model.backed_up(ahead))
        self.weights = self._taken(model.pooled.solved(means[pooled].sum(axis=0)))
        self.weights *= experience.pooled_weight

        value, influence = start_mean(experience.sample, experience.value_of(phi, by_step[0]))
        influence += self.weights * self._residual
        if ends_there:
            at_the_last = self._taken(model.last.solved(means[-1])) * experience.is_last
            missed = experience.reward - self._taken(model.last_reward)
            influence += at_the_last * experience.weight * missed
        self.plain: Form = value, influence

    def with_history(self) -> list[Form]:
        """The value with the effect of the drift, and with that of the step; see `history`."""
        (terms, centred), alive = self._terms, self._alive
        going_on = 1 - 1 / max(alive.sum(), 1.0)
        drift = self.weights @ self._change * going_on / (1 - DECAY * going_on)
        step = alive @ np.arange(len(alive))
        return [self._with(drift, terms[0], centred[0]), self._with(step, terms[2], centred[2])]

    def scores(self) -> Floats:
        """For each of the `TESTS`, what each row adds to it."""
        (terms, centred), experience = self._terms, self._experience
        by_ratio = 1 + self._change if experience.choices.shape[1] > 1 else 1.0
        deviation = self._residual.std() + 1e-9 * np.abs(self.ahead).max()
        products = experience.pooled_weight * by_ratio * self._residual * centred
        return divide(products, deviation * terms.std(axis=1, keepdims=True))

    @cached_property
    def _terms(self) -> tuple[Floats, Floats]:
        """The drift, the value of the state before and the step; and what φ leaves of them."""
        sample = self._experience.sample
        drift = np.roll(sample.running_sum(self._change, DECAY), 1)
        past = np.where(sample.steps == 0, [0 * drift, self.ahead], [drift, np.roll(self.ahead, 1)])
        terms = np.vstack([past, sample.steps])
        return terms, np.array([term - self._taken(self._model.pooled(term)) for term in terms])

    def _with(self, expected: float, term: Floats, centred: Floats) -> Form:
        """A term that is nearly collinear with the features is given no effect."""
        weights, is_new = self.weights, centred.var() > _LEAST_NEW * term.var()
        spread = np.abs(weights) @ centred**2 * divide(weights.sum(), np.abs(weights).sum())
        factor = divide(expected - weights @ term, spread * is_new)
        effect = factor * weights * self._residual * centred
        return self.plain[0] + float(effect.sum()), self.plain[1] + effect

    def _taken(self, coefficients: Floats) -> Floats:
        return self._experience.taken(self._phi, coefficients)


def _occupancy(phi: Floats, experience: Experience, model: LinearModel, steps: int) -> Floats:
    """μₜ, by step and action: the discounted mean of π(a | x) φ(x) under the policy."""
    first = experience.sample.starts
    shares = sample_weights(experience.sample)[first, None]
    means = [(experience.choices[first] * shares).T @ phi[first] / shares.sum()]
    moves = model.moves.reshape(means[0].size, -1)
    for _ in range(steps - 1):
        following = model.pooled.solved(means[-1]).ravel() @ moves
        means.append(np.clip(following, -1e30, 1e30).reshape(means[0].shape))
    return np.array(means)


def start_mean(sample: EpisodeSample, by_row: Floats) -> tuple[float, Floats]:
    """The mean over the episodes' first rows, and each row's influence on it."""
    shares = sample_weights(sample) * (sample.steps == 0)
    mean = float(np.average(by_row, weights=shares))
    return mean, shares * (by_row - mean) / shares.sum()
