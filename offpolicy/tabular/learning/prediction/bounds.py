"""95% bounds on Monte Carlo values, which allow for the heavy return that has not been seen yet."""

import numpy as np

from offpolicy.arrays import Floats, Ints
from offpolicy.inference.interval import reach_in_range
from offpolicy.inference.trust import Trust
from offpolicy.tabular.learning.means import Means
from offpolicy.tabular.learning.wording import FEW

_ALPHA = 0.05


def bounds(
    means: Means, codes: Ints, returns: tuple[float, float], missed: Floats
) -> tuple[Floats, Floats]:
    """The interval of `evaluate` for each key, within the range of the log's `returns`.

    The share `missed` of the policy's probability has no outcome in the log, and may lie at either
    end. Bounds are NaN on few effective episodes, and if returns never differ.
    """
    (low, high), (lower, upper) = returns, np.full((2, len(codes)), np.nan)
    ess = means.ess(codes)
    enough = np.flatnonzero((ess >= FEW) & (high > low))
    codes, span = codes[enough], np.full(len(enough), high - low)
    value, error = means.mean(codes), means.std_error(codes) / span
    trust = Trust(ess[enough], means.leverage(codes), 1 - missed[enough], 0 * span, missed[enough])
    position = np.clip((value - low) / span, 0, 1)
    lower[enough] = value - reach_in_range(1 - position, error, trust, _ALPHA, span).total
    upper[enough] = value + reach_in_range(position, error, trust, _ALPHA, span).total
    return lower, upper
