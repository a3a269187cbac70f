"""How far a kernel's smoothing may have moved an estimate.

With V(h) for the estimate at bandwidth h, a bias that grows as h² leaves
(4 V(h/2) − V(h)) / 3 without any. An interval must also hold the one around that, whose error
includes the correction's own (Calonico, Cattaneo & Titiunik, 2014).
"""

from typing import Any

import numpy as np
from scipy.special import ndtri

from offpolicy.arrays import Floats
from offpolicy.inference.estimate import Estimate, ratio_estimates
from offpolicy.policy.kernel import Kernel, kernel
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.ratios import Term
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, statistic


@statistic
def at_bandwidths(rows: Rows, policy: str, metric: Metric) -> UnitSums:
    """At the bandwidth in use, at the narrower of it and the best, and at half that."""
    episodes, target = rows.episodes, rows.source.weighting.targets[policy]
    assert isinstance(target, Kernel)
    distances, nothing = target.distances(rows.source.batch), np.zeros(episodes.segments)
    narrow, inverse = min(target.bandwidth, target.best), episodes.counts / rows.source.propensity
    weights = (
        kernel(distances, width) * inverse for width in (target.bandwidth, narrow, narrow / 2)
    )
    return episodes.ratios([Term(w * rows.returns(metric), w, nothing, nothing) for w in weights])


def smoothing_statistics(weighting: Weighting, case: Case) -> list[Statistic[Any]]:
    return [at_bandwidths(case.policy, case.metric)] * isinstance(
        weighting.targets.get(case.policy), Kernel
    )


def smoothing_reach(sums: Sums, case: Case, alpha: float) -> Floats:
    """How much further an interval must reach, down and up; infinite if no row is near enough."""
    used, wide, narrow = ratio_estimates(sums, at_bandwidths(case.policy, case.metric), True)
    corrected = Estimate(
        (4 * narrow.value - wide.value) / 3, (4 * narrow.influence - wide.influence) / 3
    )
    gap, wider = (
        corrected.value - used.value,
        -ndtri(alpha / 2) * (corrected.std_error - used.std_error),
    )
    reach: Floats = np.nan_to_num(np.maximum([wider - gap, wider + gap], 0), nan=np.inf)
    return reach
