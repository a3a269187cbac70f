"""What withholds an answer that rests on propensities fitted to features."""

from collections.abc import Iterator, Sequence

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.audits.base import Objection
from offpolicy.inference import calibration
from offpolicy.inference.leftover import leftover, missed_feature
from offpolicy.sums.statistic import Case, Sums

_NO_OVERLAP = (
    "The overlap is poor: for many rows, the logger all but never takes the policy's action on "
    "such features, so nothing shows what it would earn there. Keep the rows in which every action "
    "occurs (where=), and check that no feature was recorded after the action."
)
_NOT_ROBUST = (
    "The propensities are fitted to features, and only the doubly robust estimate can allow for "
    "that fit. It needs a metric that is a mean, episodes of one step, the default estimators, and "
    "a policy that gives every action's probability. Otherwise, log the propensities."
)
_MISSED = (
    "Rows with one value of {0!r} share both their choice of action and their outcome, beyond what "
    "the models have learned. If it holds codes, cast them to text. If it has hundreds of values, "
    "or is also the cluster, replace it with what describes them, or make it the state and drop "
    "the features."
)


def fit_objections(
    sums: Sums, case: Case, unseen: Floats, std_error: Floats | None, features: Sequence[str]
) -> Iterator[Objection]:
    """That of overlap comes first. `std_error` is the doubly robust estimate's, if it leads."""
    lacks_overlap = np.nan_to_num(unseen) > calibration.MOST_UNSEEN_IF_FITTED
    yield Objection("no_overlap", None, _NO_OVERLAP, "suit", lacks_overlap)
    if std_error is None:
        yield Objection("not_robust", None, _NOT_ROBUST, "suit")
        return
    least = float(np.fmin.reduce(std_error))
    if (
        place := missed_feature(sums[leftover(case.policy, case.metric)].values, least)
    ) is not None:
        yield Objection("missed_feature", features[place], _MISSED.format(features[place]), "suit")
