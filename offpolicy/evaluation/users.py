"""Values of a user column that are no users, such as a placeholder for all who were not signed in.

The column was only guessed to be one of users. A value with very many episodes is kept as a cluster
if it was assigned one arm, which takes its mean weight far from 1. Otherwise its episodes are
taken to be independent, since one huge cluster would leave the log with next to no evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offpolicy.arrays import Flags, Hashes, Ints, sum_by
from offpolicy.inference import calibration
from offpolicy.sums.clusters import ClusterSums, unit_keys
from offpolicy.sums.common import weighted_returns
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Case, Sums, statistic
from offpolicy.sums.totals import Total


@statistic
def weight_spread(rows: Rows, policy: str) -> Total:
    """Σ (w − 1)² over the episodes."""
    episodes = rows.episodes
    weights = rows.weights(policy).uncapped.picked(episodes.last).capped(np.exp(100)).bounded
    return episodes.by_segment(episodes.counted((weights - 1) ** 2))


@dataclass(frozen=True)
class Placeholders:
    """Their keys, in the `bits` that sums by cluster keep, and their share of the log."""

    keys: Ints
    bits: int
    share: float

    @classmethod
    def of(cls, sums: Sums, cases: Sequence[Case]) -> "Placeholders | None":
        clusters = sums[weighted_returns(cases[0].policies, cases[0].metric)]
        assert isinstance(clusters, ClusterSums)
        keys, totals = clusters.denominators()
        distinct, unit = np.unique(keys, return_inverse=True)
        sizes, n = sum_by(unit, totals[:, 0], len(distinct)), totals[:, 0].sum()
        is_none = (sizes > calibration.LARGEST_USER * n) & (sizes >= calibration.LEAST_ESS)
        for case in (case for case in cases if case.position and is_none.any()):
            means = sum_by(unit, totals[:, case.position], len(distinct)) / np.maximum(
                sizes, 1e-300
            )
            spread = np.sqrt(sums[weight_spread(case.policy)].values.sum() / n)
            is_none &= (
                np.abs(means - 1) <= calibration.ONE_ARM * spread + calibration.ROUNDED_PROPENSITIES
            )
        share = float(sizes[is_none].sum() / n)
        return cls(distinct[is_none], clusters.bits, share) if share else None

    def among(self, units: Hashes) -> Flags:
        return np.isin(unit_keys(units, self.bits), self.keys)
