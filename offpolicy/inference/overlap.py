"""Where a policy's probability lies: on actions that the logger takes often, or seldom."""

import numpy as np

from offpolicy.arrays import sum_by
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import pooled_statistic
from offpolicy.sums.totals import Total

PROPENSITY_EDGES = (0.001, 0.01, 0.05, 0.2)


@pooled_statistic
def overlap(rows: Rows, policy: str) -> Total:
    """By the band of the propensity: the rows, and their Σρ."""
    band = rows.shared(
        "bands", lambda: np.searchsorted(PROPENSITY_EDGES, rows.source.propensity, "right")
    )
    counts, size = rows.episodes.each_row(rows.episodes.counts), len(PROPENSITY_EDGES) + 1
    ratios = counts * rows.ratios(policy)
    return Total(np.stack([sum_by(band, x, size) for x in (counts, ratios)]))
