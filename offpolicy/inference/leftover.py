"""Confounding by a feature's exact value, which both fitted models have missed.

That happens to codes that are read as amounts, to very many labels, and to a feature that is also
the cluster. Rows with one value then share both an error of the weight, w − 1, and one of the
reward, r − Q̂. The mean product of the two, over pairs of different rows, estimates the bias.
"""

import numpy as np

from offpolicy.arrays import Floats, divide, sum_by
from offpolicy.features.sample import features_of
from offpolicy.features.values import row_hashes
from offpolicy.inference.estimate import z_limit
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import pooled_statistic
from offpolicy.sums.totals import Total

_GROUPS, _MOST_CELLS = 1 << 14, 1 << 20


@pooled_statistic
def leftover(rows: Rows, policy: str, metric: Metric) -> Total:
    """By feature and hashed value: the rows, Σ(w − 1), Σ(r − Q̂), and Σ of their products."""
    features, counts = features_of(rows.source.batch), rows.episodes.counts
    size = min(_GROUPS, _MOST_CELLS // features.width)
    excess, errors = (
        counts * (rows.ratios(policy) - 1),
        counts * rows.errors(policy, metric),
    )
    groups = rows.shared(
        "values", lambda: [(row_hashes(c.to_frame()) % size).view(np.int64) for c in features]
    )
    amounts = counts, excess, errors, excess * errors, counts * counts
    return Total(np.array([[sum_by(group, x, size) for x in amounts] for group in groups]))


def missed_feature(sums: Floats, std_error: float) -> int | None:
    """The place of a feature whose bias is beyond chance, and beyond the estimate's own error."""
    rows, excess, errors, products, squares = np.moveaxis(sums, 1, 0)
    pairs = np.where(rows**2 > squares * (1 + 1e-9), rows**2 - squares, 0)
    terms = divide(excess * errors - products, pairs) * rows / rows.sum(axis=1, keepdims=True)
    bias, noise = np.abs(terms.sum(axis=1)), np.linalg.norm(terms, axis=1)
    is_plain = bias > np.maximum(z_limit(len(sums)) * noise, std_error)
    return int((bias * is_plain).argmax()) if is_plain.any() else None
