"""A policy's model on feature states, which may answer only if two unrelated ones agree.

A linear model's standard error leaves out the bias from a wrong basis, so it is fitted on two: tree
leaves, and random Fourier features. Both use the sample of episodes, in each segment by itself.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.arrays import Floats, divide, sum_by
from offpolicy.features.encoding import Encoding
from offpolicy.inference import calibration
from offpolicy.learners.bases import WaveBasis
from offpolicy.learners.episode_sample import EpisodeSample, choices_of, ratios_of
from offpolicy.learners.fates import CUT, UNHEARD
from offpolicy.learners.fitted_q import MOST_BACKUPS
from offpolicy.learners.linear_q import Experience, bent_basis
from offpolicy.learners.on_episodes import Coding, episode_sample
from offpolicy.markov import withholding
from offpolicy.markov.answer import MarkovFit, ModelAnswer, bucket_estimate, effective_units
from offpolicy.markov.linear_fit import TESTS, LinearFit, start_mean
from offpolicy.markov.question import Question
from offpolicy.sums.statistic import Case, Statistic, Sums, segment_codes
from offpolicy.sums.totals import bucket_count

_FORMS, _LEAST_STEPS = 4, 1_000
_TOO_FEW = f"A model on features needs {_LEAST_STEPS:,} steps or more in its sample. Log more."
_TOO_FAR = (
    f"A model on features looks at most {MOST_BACKUPS:,} steps ahead, and episodes outlast that. "
    "Give a lower gamma or a --horizon (horizon=)."
)
_UNSUPPORTED = "The policy takes actions that the log does not show. Log a policy that tries them."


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
    """What the segments' fits have given so far. One that is too small to fit has no value.

    The values are: the tree basis's, the same corrected for the drift and for the step (see
    `history`), the Fourier basis's, and the logger's mean return.
    """

    def __init__(self, segments: int, buckets: int) -> None:
        self.values = np.full((_FORMS + 1, segments), np.nan)
        self.influences = np.zeros((_FORMS + 1, segments, buckets))
        self.scores = np.zeros((segments, buckets, len(TESTS)))
        self.ess, self.thin, self.paused, self.reach, self.leverage = np.zeros((5, segments))
        self.lives = np.zeros(segments)

    def add(self, segment: int, sample: EpisodeSample, policy: str, question: Question) -> None:
        encoding, buckets = Encoding.of(sample.features), self.scores.shape[1]
        rows = encoding.encoded(sample.features)
        experience = Experience.of(sample, policy, question.step_discount, question.last_step)
        ratio = sample.numbers.get(ratios_of(policy), np.ones(len(sample)))
        trees, waves = (
            LinearFit(basis(rows), experience, ratio, question)
            for basis in (bent_basis(sample, encoding, rows), WaveBasis.of(rows))
        )
        unit = sample.numbers["unit"]
        bucket = (unit % np.uint64(buckets)).view(np.int64)

        def summed(by_row: Floats) -> Floats:
            return np.array([sum_by(bucket, each, buckets) for each in by_row])

        logged = start_mean(sample, sample.numbers["return"])
        values, influences = zip(
            trees.plain, *trees.with_history(), waves.plain, logged, strict=True
        )
        self.values[:, segment], self.influences[:, segment] = values, summed(np.array(influences))
        self.scores[segment] = summed(trees.scores()).T
        weights, units = summed(np.abs([trees.weights, waves.weights])), len(np.unique(unit))
        self.ess[segment] = effective_units(weights, np.full(2, float(units))).min()
        self.lives[segment] = max(trees.life, waves.life) / len(sample)
        life = min(trees.life, MOST_BACKUPS)
        self.thin[segment] = _unsupported(sample, policy, ratio) * life
        is_cut = (sample.numbers["fate"] == CUT) & ~experience.is_last
        is_heard = sample.numbers["fate"] != UNHEARD
        self.paused[segment] = is_cut.sum() / max(is_heard.sum(), 1) * life * question.timed
        # A long pause leaves a value of 0.
        ahead = np.append(trees.ahead, [0.0] * question.timed)
        self.reach[segment] = max(np.ptp(ahead), np.ptp(experience.reward))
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
            withholding.failed_tests(self.scores, TESTS),
        )
        return ModelAnswer(
            tuple(forms), logged, self.ess, thin + self.paused, self.reach, self.leverage, faults
        )


def _unsupported(sample: EpisodeSample, policy: str, ratio: Floats) -> float:
    """The policy's probability in a step on what the logger never does, as far as that shows."""
    lacking, error = 1 - ratio.mean(), ratio.std() / np.sqrt(len(ratio))
    is_plain = lacking > calibration.Z_LIMIT * error + calibration.ROUNDED_PROPENSITIES
    choices = sample.numbers.get(choices_of(policy))
    return float(max(lacking * is_plain, 0.0 if choices is None else choices[:, -1].mean()))
