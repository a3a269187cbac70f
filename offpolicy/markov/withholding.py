"""The reasons for which a model's answer is withheld."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from offpolicy.arrays import Flags, Floats
from offpolicy.inference import calibration


class Fault(NamedTuple):
    """The segments that it applies to, and its words: for all of them, or for each."""

    where: Flags | bool
    words: str | Sequence[str]


def first_reasons(faults: Sequence[Fault], segments: int) -> np.ndarray:
    """By segment, the words of the first fault that applies, or None."""
    reasons = np.full(segments, None)
    for where, words in reversed(faults):
        reasons = np.where(where, np.array(words, object), reasons)
    return reasons


def failed_tests(scores: Floats, tests: Mapping[str, int]) -> Fault:
    """From sums by segment, bucket and test, each of which has a mean of 0 if the state is Markov.

    `tests` gives each its share of the false alarms. Small segments may hide what all of them
    show together, so that is tested too. Adding 1 to a variance keeps rounding from counting.
    """
    own, together = (
        np.abs(each.sum(axis=1)) / np.sqrt((each**2).sum(axis=1) + 1)
        for each in (scores, scores.sum(axis=0, keepdims=True))
    )
    shares = np.array(list(tests.values())) / sum(tests.values()) / min(len(scores), 2)
    excess = np.maximum(own, together) + ndtri(calibration.MARKOV_ALARMS * shares / 2)
    words = [
        f"The log contradicts the assumption that the state is Markov: given the state, {test}. "
        "Add to the state what it lacks."
        for test in tests
    ]
    return Fault(excess.max(axis=1) > 0, [words[test] for test in excess.argmax(axis=1)])


def few_units(ess: Floats) -> Fault:
    words = [
        f"The model's effective sample size is {size:.3g}, and {calibration.LEAST_ESS} is the "
        "least that can be trusted. Log more episodes that go where the policy goes."
        for size in ess.tolist()
    ]
    return Fault(~(ess >= calibration.LEAST_ESS * (1 - 1e-9)), words)


def too_thin(thin: Floats, average: bool) -> Fault:
    words = [
        f"In about {share:.0%} of its {'steps' if average else 'episodes'}, the policy would do "
        f"what the log shows fewer than {calibration.THIN_BELOW} times in that state. Log more, "
        "or use a coarser state."
        for share in thin.tolist()
    ]
    return Fault(~(thin < calibration.MOST_THIN), words)


def cut_pauses(share: Floats) -> Fault:
    return Fault(
        ~(share < calibration.MOST_THIN),
        "Many episodes are cut off in a pause whose length, and so whose discount, is unknown. "
        "Log for several times the longest pause, and up to the same date for every episode.",
    )


def too_long(where: Flags) -> Fault:
    return Fault(
        where,
        "The log is too short for the episodes that the policy would have: it needs the steps of "
        f"{calibration.LEAST_ESS} of them. Give a gamma below 1 or a --horizon (horizon=), or if "
        "episodes never end, --objective average (objective=).",
    )


def ending_streams(where: Flags) -> Fault:
    return Fault(
        where,
        "Some episodes end, and a reward per step leaves out what a policy loses by ending them. "
        "Ask for the return, or if the streams were only cut off, do not mark them as terminated.",
    )


def maps_disagree(where: Flags) -> Fault:
    return Fault(
        where,
        "Two models of the features, one on trees and one on random Fourier features, disagree. "
        "So the answer depends on the model's form, and neither can be trusted. Try fewer "
        "features, or a discrete state.",
    )
