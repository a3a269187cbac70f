"""Whether probabilities that miss a sum of 1 miss it only because they were rounded."""

import numpy as np

from offpolicy.arrays import Flags, Floats, Ints, max_by, sum_by

# What arithmetic in 32-bit and in 16-bit floats can leave.
NOISE, FLOAT16_NOISE = 1e-5, 2e-3
_FLOAT32_ERROR = 1e-7
_FEWEST_DIGITS, _MOST_DIGITS = 2, 12
_WIDEST_GAP = 0.05
_MOST_IN_ZEROS = 0.005
_TIE = 1e-6


def unexplained(probability: Floats, state: Ints, totals: Floats, noise: float = NOISE) -> Flags:
    """For each state, whether its total is further from 1 than rounding explains.

    A state's numbers are taken to be rounded alike, to as many decimals or significant digits as
    the longest has, and to at least two: nobody means a third by 0.3. Each may then be off by half
    a unit of its last digit. Ties round up, so a sum may reach that bound from above only. A gap of
    5% is too wide to share out, unless the numbers are equal and so clearly mean a uniform choice.
    """
    gap = totals - 1
    off: Flags = np.abs(gap) > noise
    if not off.any():
        return off
    size = len(totals)
    zeros = sum_by(state[probability == 0], None, size)
    rows = off[state] & (probability > 0)
    probability, state = probability[rows], state[rows]

    decimals = _decimals(probability)
    leading = np.floor(np.log10(probability) + _TIE).astype(np.int64) + 1
    places = _most(decimals, state, size)
    significant = _most(decimals + leading, state, size)
    digits = np.minimum(places[state], significant[state] - np.minimum(leading, 0))
    slack = sum_by(state, 0.5 * 10.0**-digits, size)
    in_zeros = np.minimum(zeros * 0.5 * 10.0**-places, _MOST_IN_ZEROS)
    within = (gap <= slack + _TIE) & (-gap < slack + in_zeros - _TIE)

    highest = max_by(state, probability, size, 0.0)
    equal = sum_by(state[probability < highest[state]], None, size) == 0
    uniform = equal & (sum_by(state, None, size) > 1) & (np.abs(gap) <= slack + _TIE)
    off[uniform | (within & (np.abs(gap) < _WIDEST_GAP - _TIE))] = False
    return off


def rounding_errors(probabilities: Floats) -> Floats:
    """How far each may be from what was meant: half a unit of its last digit."""
    return 0.5 * 10.0 ** -np.maximum(_decimals(probabilities), _FEWEST_DIGITS)


def _decimals(numbers: Floats) -> Ints:
    """The decimals that each number was typed with, even if it was then stored in 32 bits."""
    decimals = np.full(len(numbers), _MOST_DIGITS)
    waiting = np.arange(len(numbers))
    for count in range(1, _MOST_DIGITS):
        fits = np.abs(numbers - numbers.round(count)) <= _FLOAT32_ERROR * numbers
        decimals[waiting[fits]] = count
        waiting, numbers = waiting[~fits], numbers[~fits]
    return decimals


def _most(digits: Ints, state: Ints, size: int) -> Ints:
    most = np.full(size, _FEWEST_DIGITS)
    np.maximum.at(most, state, digits)
    return most
