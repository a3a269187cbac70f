"""Weighted means by key, with standard errors, gathered a batch at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Ints, divide, run_starts
from offpolicy.tabular.experience.numbering import grown

# Sums of 1, w, w², wd, w²d, w²d² and w³, where d is a value less its key's centre.
_COUNT, _W, _WW, _WD, _WWD, _WWDD, _WWW = range(7)
_POWER_OF_W = {_W: 1, _WW: 2, _WD: 1, _WWD: 2, _WWDD: 2, _WWW: 3}
_LONG_RUN = 16


class Means:
    """V = Σwy / Σw for each key, over independent values y.

    Each key is centred on one of its own values and scaled by its largest weight, so neither a
    large mean nor weights beyond the range of floats cost any digits.
    """

    def __init__(self, weighted: bool) -> None:
        kept = range(7) if weighted else (_COUNT, _WD, _WWDD)
        self._sums = {name: np.zeros(0) for name in kept}
        self._centre, self._log_scale = np.zeros(0), np.zeros(0)

    def add(
        self,
        size: int,
        codes: Ints,
        values: Floats,
        log_weights: Floats | None,
        counts: Ints | int = 1,
    ) -> None:
        """Take in values for keys below `size`, weighted by logarithms or else by `counts`.

        Values of weight 0 do not count.
        """
        sums = self._sums = {name: grown(total, size) for name, total in self._sums.items()}
        self._centre = grown(self._centre, size, np.nan)
        if log_weights is not None and log_weights.min(initial=0) == -np.inf:
            kept = np.flatnonzero(log_weights > -np.inf)
            codes, values, log_weights = codes[kept], values[kept], log_weights[kept]
        offsets = values - self._centre.take(codes)
        if len(fresh := np.flatnonzero(np.isnan(offsets))):
            self._centre[codes[fresh]] = values[fresh]
            offsets[fresh] = values[fresh] - self._centre.take(codes[fresh])
        add = adder(codes)
        add(sums[_COUNT], 1.0)
        if _W in sums:
            if log_weights is None:
                weights = np.full(len(codes), counts, np.float64)
            else:
                weights = self._scaled(size, codes, log_weights)
            offsets *= weights
            add(sums[_W], weights)
            add(sums[_WWD], weights * offsets)
            squares = np.square(weights)
            add(sums[_WW], squares)
            add(sums[_WWW], np.multiply(squares, weights, out=weights))
        add(sums[_WD], offsets)
        add(sums[_WWDD], np.square(offsets, out=offsets))

    def count(self, codes: Ints) -> Floats:
        return self._sum(_COUNT, codes)

    def mean(self, codes: Ints) -> Floats:
        """NaN for a key without weight."""
        return self._centre[codes] + self._shift(codes)

    def std_error(self, codes: Ints) -> Floats:
        """√(n/(n − 1) · Σw²(y − V)²) / Σw, and NaN for fewer than two values."""
        shift, count = self._shift(codes), self.count(codes)
        squares = self._sum(_WWDD, codes) - shift * (
            2 * self._sum(_WWD, codes) - shift * self._sum(_WW, codes)
        )
        spread = np.sqrt(divide(np.maximum(squares, 0) * count, count - 1, np.nan))
        return divide(spread, self._sum(_W, codes), np.nan)

    def ess(self, codes: Ints) -> Floats:
        """(Σw)² / Σw²."""
        return divide(self._sum(_W, codes) ** 2, self._sum(_WW, codes))

    def leverage(self, codes: Ints) -> Floats:
        """Σw³ / (Σw · Σw²), the share of the weight that a heavy value has."""
        return divide(self._sum(_WWW, codes), self._sum(_W, codes) * self._sum(_WW, codes), 1.0)

    def log_weight(self, codes: Ints) -> Floats:
        """log Σw."""
        with np.errstate(divide="ignore"):
            total: Floats = np.log(self._sum(_W, codes))
        return total + self._log_scale.take(codes) if len(self._log_scale) else total

    def _shift(self, codes: Ints) -> Floats:
        return divide(self._sum(_WD, codes), self._sum(_W, codes), np.nan)

    def _sum(self, name: int, codes: Ints) -> Floats:
        if name not in self._sums:
            name = _WD if name == _WWD else _COUNT
        return self._sums[name].take(codes)

    def _scaled(self, size: int, codes: Ints, log_weights: Floats) -> Floats:
        scale = self._log_scale = grown(self._log_scale, size, -np.inf)
        before = scale.take(codes)
        if len(above := np.flatnonzero(log_weights > before)):
            raised = codes[above]
            np.maximum.at(scale, raised, log_weights[above])
            shrink = np.exp(before[above] - scale[raised])
            for name, power in _POWER_OF_W.items():
                # A key that is listed twice is assigned the same product twice.
                self._sums[name][raised] *= shrink**power
            before = scale.take(codes)
        weights: Floats = np.exp(log_weights - before)
        return weights


def adder(codes: Ints) -> Callable[[NDArray[Any], NDArray[Any] | float], None]:
    """`total[codes] += terms`, repeats included. Long runs of one code are summed first."""
    if np.count_nonzero(codes[1:] != codes[:-1]) * _LONG_RUN >= len(codes):
        return lambda total, terms: np.add.at(total, codes, terms)
    starts = run_starts(codes)
    return lambda total, terms: np.add.at(
        total, codes[starts], np.add.reduceat(np.broadcast_to(terms, len(codes)), starts)
    )
