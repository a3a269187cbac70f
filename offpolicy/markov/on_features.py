"""A policy's model on feature states, which may answer only if two unrelated ones agree.

A linear model's error is that of its regressions. With μₜ the policy's mean of φ at step t, a row
moves the value by its Bellman residual times ω = φ · (ΦᵀΦ + λ)⁻¹ Σₜ μₜ. That leaves out the error
of the form itself, which a second map of the features is there to show.

All of it is worked out on the sample of episodes, in each segment by itself.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offpolicy.arrays import Floats, divide, sum_by
from offpolicy.features.encoding import Encoding
from offpolicy.inference import calibration
from offpolicy.learners.bases import WaveBasis
from offpolicy.learners.episode_sample import EpisodeSample, choices_of, ratios_of
from offpolicy.learners.fates import CUT, UNHEARD
from offpolicy.learners.fitted_q import MOST_BACKUPS
from offpolicy.learners.linear_q import Experience, LinearModel, bent_basis, sample_weights
from offpolicy.learners.on_episodes import Coding, episode_sample
from offpolicy.markov import withholding
from offpolicy.markov.answer import MarkovFit, ModelAnswer, bucket_estimate, effective_units
from offpolicy.markov.history import DECAY, MOST_RATIO
from offpolicy.markov.question import Question
from offpolicy.sums.statistic import Case, Statistic, Sums, segment_codes
from offpolicy.sums.totals import bucket_count

# The fit has seen each row's residual in the next row's state, so the second test is biased by
# about one standard error. Its small share keeps that from raising false alarms.
_TESTS = {
    "the outcome depends on the recent actions": 600,
    "the outcome depends on the state before": 1,
    "the outcome depends on the number of the step": 100,
}
_FORMS, _LEAST_STEPS = 4, 1_000
_LEFT_OVER = 1e-3


class _Fit(NamedTuple):
    """One map's fit in one segment. The last three are by row.

    Attributes:
        values: The plain value, and those with the effect of the drift and of the step.
        influences: For each of those.
        life: The expected steps; infinite if episodes outlast the backups.
        reach: How far apart the values of the logged rows lie.
    """

    values: Floats
    life: float
    reach: float
    influences: Floats
    weights: Floats
    scores: Floats


@dataclass(frozen=True, eq=False)
class FeatureMarkov:
    coding: Coding

    def statistics(self, case: Case) -> list[Statistic[Any]]:
        return [episode_sample(case.metric, self.coding)]

    def fit(self, sums: Sums, case: Case, question: Question) -> "FeatureFit":
        sample = sums[episode_sample(case.metric, self.coding)]
        segment = segment_codes(sample.labels, sums.segments, len(sample.starts))
        buckets = bucket_count(len(sums) * 20, len(case.policies))
        found = Findings(len(sums), buckets)
        for own in np.flatnonzero(
            sum_by(segment, sample.lengths.astype(np.float64), len(sums)) >= _LEAST_STEPS
        ):
            found.add(int(own), sample.only(segment == own), case.policy, question)
        return FeatureFit(found.answer(question))


@dataclass(frozen=True)
class FeatureFit(MarkovFit):
    """It needs no further pass."""

    found: ModelAnswer

    def answer(self, sums: Sums) -> ModelAnswer:
        return self.found


class Findings:
    """What the segments' fits have given so far. One that is too small to fit has no value."""

    def __init__(self, segments: int, buckets: int) -> None:
        self.values = np.full((_FORMS + 1, segments), np.nan)
        self.influences = np.zeros((_FORMS + 1, segments, buckets))
        self.scores = np.zeros((segments, buckets, len(_TESTS)))
        self.ess, self.thin, self.paused, self.reach, self.leverage = np.zeros((5, segments))
        self.lives = np.zeros(segments)

    def add(self, segment: int, sample: EpisodeSample, policy: str, question: Question) -> None:
        encoding, buckets = Encoding.of(sample.features), self.scores.shape[1]
        rows = encoding.encoded(sample.features)
        experience = Experience.of(sample, policy, question.step_discount, question.last_step)
        ratio = sample.numbers.get(ratios_of(policy), np.ones(len(sample)))
        trees, waves = (
            _fitted(basis(rows), experience, ratio, question)
            for basis in (bent_basis(sample, encoding, rows), WaveBasis.of(rows))
        )
        unit = sample.numbers["unit"]
        bucket = (unit % np.uint64(buckets)).view(np.int64)

        def summed(by_row: Floats) -> Floats:
            return np.array([sum_by(bucket, each, buckets) for each in by_row])

        logged, of_logged = _start_mean(sample, sample.numbers["return"])
        self.values[:, segment] = *trees.values, waves.values[0], logged
        self.influences[:, segment] = summed(
            np.vstack([trees.influences, waves.influences[0], of_logged])
        )
        self.scores[segment] = summed(trees.scores).T
        weights, units = summed(np.abs([trees.weights, waves.weights])), len(np.unique(unit))
        self.ess[segment] = effective_units(weights, np.full(2, float(units))).min()
        self.lives[segment] = max(trees.life, waves.life) / len(sample)
        life = min(trees.life, MOST_BACKUPS)
        self.thin[segment] = _unsupported(sample, policy, ratio) * life
        is_cut = (sample.numbers["fate"] == CUT) & ~experience.is_last
        is_heard = sample.numbers["fate"] != UNHEARD
        self.paused[segment] = is_cut.sum() / max(is_heard.sum(), 1) * life * question.timed
        self.reach[segment] = max(trees.reach, np.ptp(experience.reward))
        self.leverage[segment] = divide((trees.weights**2).sum(), np.abs(trees.weights).sum())

    def answer(self, question: Question) -> ModelAnswer:
        *forms, logged = map(bucket_estimate, self.values, self.influences)
        trees, waves, thin = forms[0], forms[-1], np.minimum(self.thin, 1.0)
        chance = calibration.MAPS_APART * np.minimum(trees.std_error, waves.std_error)
        most = 1 / calibration.LEAST_ESS if question.continued else 1e100
        faults = (
            withholding.Fault(np.isnan(logged.value), _TOO_FEW),
            withholding.Fault(np.isinf(self.lives), _TOO_FAR),
            withholding.too_long(self.lives > most),
            withholding.Fault(~(thin < calibration.MOST_THIN), _UNSUPPORTED),
            withholding.cut_pauses(self.paused),
            withholding.few_units(self.ess),
            withholding.maps_disagree(~(np.abs(trees.value - waves.value) <= chance)),
            withholding.failed_tests(self.scores, _TESTS),
        )
        return ModelAnswer(
            tuple(forms), logged, self.ess, thin + self.paused, self.reach, self.leverage, faults
        )


_TOO_FEW = f"A model on features needs {_LEAST_STEPS:,} steps or more in its sample. Log more."
_TOO_FAR = (
    f"A model on features looks at most {MOST_BACKUPS:,} steps ahead, and episodes outlast that. "
    "Give a lower gamma or a --horizon (horizon=)."
)
_UNSUPPORTED = "The policy takes actions that the log does not show. Log a policy that tries them."


def _fitted(phi: Floats, experience: Experience, ratio: Floats, question: Question) -> _Fit:
    """The residuals are those of the mean over the steps of the coefficients."""
    sample, model = experience.sample, LinearModel(phi, experience)
    steps = min(question.horizon or MOST_BACKUPS, MOST_BACKUPS)
    ends_there = question.last_step == steps - 1
    by_step = model.by_steps_left(steps, ends_there)[::-1]
    means = _occupancy(phi, experience, model, steps)
    alive, pooled = np.maximum(means[:, :, 0].sum(axis=1), 1e-300), slice(steps - ends_there)
    ahead = np.concatenate([by_step[1:], 0 * by_step[:1]])
    ahead = np.average(ahead[pooled], axis=0, weights=alive[pooled]) if steps > 1 else ahead[0]
    value = experience.value_of(phi, ahead)
    residual = experience.reward + experience.discount * np.roll(value, -1)
    residual -= experience.taken(phi, model.backed_up(ahead))
    weights = experience.taken(phi, model.pooled.solved(means[pooled].sum(axis=0)))
    errors = (weights := weights * experience.pooled_weight) * residual
    start, influence = _start_mean(sample, experience.value_of(phi, by_step[0]))
    influence += errors
    if ends_there:
        at_the_last = experience.taken(phi, model.last.solved(means[-1])) * experience.is_last
        missed = experience.reward - experience.taken(phi, model.last_reward)
        influence += at_the_last * experience.weight * missed

    change, is_first = np.minimum(ratio, MOST_RATIO) - 1, sample.steps == 0
    drift = np.where(is_first, 0.0, np.roll(sample.running_sum(change, DECAY), 1))
    terms = np.array([drift, np.where(is_first, value, np.roll(value, 1)), sample.steps])
    centred = np.array([term - experience.taken(phi, model.pooled(term)) for term in terms])
    life, going_on = alive.sum(), 1 - 1 / max(alive.sum(), 1.0)
    expected = weights @ change * going_on / (1 - DECAY * going_on), alive @ np.arange(steps)
    values, influences = [start], [influence]
    for mean, term, own in zip(expected, terms[::2], centred[::2], strict=True):
        # A term that the features all but give has no effect of its own.
        spread = np.abs(weights) @ own**2 * divide(weights.sum(), np.abs(weights).sum())
        is_new = own.var() > 1e-2 * term.var()
        effect = divide(mean - weights @ term, spread * is_new) * errors * own
        values.append(start + effect.sum())
        influences.append(influence + effect)
    stake = experience.pooled_weight * (1 + change if experience.choices.shape[1] > 1 else 1.0)
    scales = (residual.std() + 1e-9 * np.abs(value).max()) * terms.std(axis=1, keepdims=True)
    is_cut_short = steps != question.horizon and not alive[-1] < _LEFT_OVER
    return _Fit(
        np.array(values),
        np.inf if is_cut_short else life,
        float(np.ptp(np.append(value, [0.0] * question.timed))),
        np.array(influences),
        weights,
        divide(stake * residual * centred, scales),
    )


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


def _start_mean(sample: EpisodeSample, by_row: Floats) -> tuple[float, Floats]:
    """The mean over the episodes' first rows, and each row's influence on it."""
    shares = sample_weights(sample) * (sample.steps == 0)
    mean = float(np.average(by_row, weights=shares))
    return mean, shares * (by_row - mean) / shares.sum()


def _unsupported(sample: EpisodeSample, policy: str, ratio: Floats) -> float:
    """The policy's probability in a step on what the logger never does, as far as that shows."""
    lacking, error = 1 - ratio.mean(), ratio.std() / np.sqrt(len(ratio))
    is_plain = lacking > calibration.Z_LIMIT * error + calibration.ROUNDED_PROPENSITIES
    choices = sample.numbers.get(choices_of(policy))
    return float(max(lacking * is_plain, 0.0 if choices is None else choices[:, -1].mean()))
