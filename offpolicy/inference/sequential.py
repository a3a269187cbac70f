"""Intervals that hold however often a growing log is looked at.

They follow Robbins' (1970) normal mixture boundary, as Howard, Ramdas, McAuliffe & Sekhon (2021)
tune it to be tightest at a planned size.
"""

import math

from scipy.special import ndtr

PLANNED_BY_DEFAULT = 10_000
# The u at which the boundary for 95% is tightest.
_TIGHTEST = 8.2


def error_rate_of_one_look(alpha: float, episodes: float, planned: float) -> float:
    """2Φ(−z), with z² = (1 + 1/u) · ln((1 + u) / α²) and u = 8.2 · episodes / planned."""
    u = _TIGHTEST * episodes / planned
    z = math.sqrt((1 + 1 / u) * math.log((1 + u) / alpha**2))
    return max(2 * float(ndtr(-z)), 1e-300)
