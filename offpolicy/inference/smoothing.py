"""How far a kernel's smoothing may have moved an estimate.

With V(h) for the estimate at bandwidth h, a bias that grows as h² leaves
(4 V(h/2) − V(h)) / 3 without any. An interval must also hold the one around that, whose error
includes the correction's own (Calonico, Cattaneo & Titiunik, 2014). If the reward jumps
near the action, as at a reserve price, it must hold the limits from below and from above as well.
"""

from typing import Any

import numpy as np
from scipy.special import ndtri

from offpolicy.arrays import Floats
from offpolicy.inference.estimate import Estimate, ratio_estimates, z_limit
from offpolicy.policy.kernel import Kernel, kernel
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.ratios import Term
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, statistic

_FAR = 1e100


@statistic
def at_bandwidths(rows: Rows, policy: str, metric: Metric) -> UnitSums:
    """The estimate at the bandwidth in use; then at h and h/2 on both sides, below, and above.

    h is the narrower of that bandwidth and the best.
    """
    episodes, target = rows.episodes, rows.source.weighting.targets[policy]
    assert isinstance(target, Kernel)
    distances, nothing = target.distances(rows.source.batch), np.zeros(episodes.segments)
    h, inverse = min(target.bandwidth, target.best), episodes.counts / rows.source.propensity
    used, *both = (kernel(distances, width) * inverse for width in (target.bandwidth, h, h / 2))
    sides = (w * side for side in (distances <= 0, distances >= 0) for w in both)
    return episodes.ratios(
        [Term(w * rows.returns(metric), w, nothing, nothing) for w in (used, *both, *sides)]
    )


def smoothing_statistics(weighting: Weighting, case: Case) -> list[Statistic[Any]]:
    return [at_bandwidths(case.policy, case.metric)] * isinstance(
        weighting.targets.get(case.policy), Kernel
    )


def smoothing_reach(sums: Sums, case: Case, alpha: float) -> Floats:
    """How much further an interval must reach, down and up; with no row near enough, very far."""
    used, *pairs = ratio_estimates(sums, at_bandwidths(case.policy, case.metric), True)
    corrected, below, above = map(_extrapolated, pairs[::2], pairs[1::2], (4, 2, 2))

    def reach(other: Estimate) -> Floats:
        gap, wider = (
            other.value - used.value,
            -ndtri(alpha / 2) * (other.std_error - used.std_error),
        )
        return np.array([wider - gap, wider + gap])

    jump = above.minus(below)
    has_jump = np.abs(jump.value) > z_limit(len(sums)) * jump.std_error
    sides = (np.where(has_jump, reach(side), 0.0) for side in (below, above))
    furthest: Floats = np.max([reach(corrected), *sides], axis=0)
    return np.nan_to_num(np.maximum(furthest, 0), nan=_FAR)


def _extrapolated(wide: Estimate, narrow: Estimate, growth: int) -> Estimate:
    """To a bandwidth of 0, if halving it divides the bias by `growth`."""
    step = narrow.minus(wide)
    return narrow.plus(Estimate(step.value / (growth - 1), step.influence / (growth - 1)))
