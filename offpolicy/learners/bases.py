"""Maps from a row's features to the numbers φ in which a model of returns is linear."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.features.boosting import leaf_trees
from offpolicy.features.encoding import Encoded, Encoding
from offpolicy.features.scorer import Scorer
from offpolicy.features.trees import Trees

TREES, LEAVES, WAVES = 8, 16, 128
_MOST_AXES, _MOST_BENT = 64, 16
_KNOTS = 0.12, 0.35, 0.65, 0.88


@dataclass(frozen=True)
class LeafBasis:
    """The features themselves, and an indicator for each leaf of a few trees.

    The trees are fitted to the return of the next few steps, so they split where that changes.
    `axes` takes the design to itself or, if it is wide, to its principal components.
    """

    axes: Floats
    trees: Trees

    @classmethod
    def of(cls, encoding: Encoding, rows: Encoded, outcome: Floats, weight: Floats) -> Self:
        centred = outcome - np.average(outcome, weights=weight)
        scaled = centred / (centred.std() or 1.0)
        return cls(
            _axes(rows.design), leaf_trees(encoding, rows.bins, scaled, weight, TREES, LEAVES)
        )

    @property
    def size(self) -> int:
        return len(self.axes.T) + LEAVES * len(self.trees.leaves)

    def __call__(self, rows: Encoded) -> Floats:
        trees, width = self.trees, self.axes.shape[1]
        phi = np.zeros((len(rows), self.size))
        phi[:, :width] = rows.design @ self.axes
        alive = np.full((len(rows), len(trees.leaves)), (1 << LEAVES) - 1, np.uint32)
        for column, offset in zip(trees.used.tolist(), trees.offsets.tolist(), strict=True):
            alive &= trees.by_bin[offset:].take(rows.bins[:, column], axis=0)
        # The zeros below a word's lowest bit count to the one leaf that is left.
        leaves = np.bitwise_count(~alive & (alive - np.uint32(1)))
        np.put_along_axis(phi, width + LEAVES * np.arange(alive.shape[1]) + leaves, 1.0, axis=1)
        return phi

    def scorer(self, coefficients: Floats) -> Scorer:
        """φ · `coefficients`, which are by action, as a model that can be saved and served."""
        actions, width, count = len(coefficients), self.axes.shape[1], len(self.trees.leaves)
        leaves = np.zeros((actions * count, self.trees.leaves.shape[1]), np.float32)
        leaves[:, :LEAVES] = coefficients[:, width:].reshape(-1, LEAVES)
        trees = replace(
            self.trees,
            by_bin=np.tile(self.trees.by_bin, actions),
            by_action=np.kron(np.eye(actions, dtype=np.uint32), self.trees.by_action[:1]),
            leaves=leaves,
        )
        return Scorer(self.axes @ coefficients[:, :width].T, (trees,))


@dataclass(frozen=True)
class BentBasis:
    """The leaves, and linear splines of the first few features, which follow a curve better.

    Attributes:
        axes: What takes the design to those numbers, and `knots` where each of them bends.
    """

    leaves: LeafBasis
    axes: Floats
    knots: Floats

    @classmethod
    def of(cls, leaves: LeafBasis, rows: Encoded) -> Self:
        plain = rows.design @ leaves.axes
        knots = np.quantile(plain, _KNOTS, axis=0)
        bent = np.flatnonzero((np.diff(knots, axis=0) > 0).sum(axis=0) > 1)[:_MOST_BENT]
        return cls(leaves, leaves.axes[:, bent], knots[:, bent])

    @property
    def size(self) -> int:
        return self.leaves.size + self.knots.size

    def __call__(self, rows: Encoded) -> Floats:
        hinges = np.maximum((rows.design @ self.axes)[:, None, :] - self.knots, 0.0)
        return np.hstack([self.leaves(rows), hinges.reshape(len(rows), -1)])


@dataclass(frozen=True)
class WaveBasis:
    """The features, and random Fourier features of them (Rahimi & Recht, 2007).

    It has nothing in common with the trees, so the two are unlikely to err alike.
    """

    axes: Floats
    frequencies: Floats

    @classmethod
    def of(cls, rows: Encoded) -> Self:
        axes, rng = _axes(rows.design), np.random.default_rng(0)
        spread = np.sqrt((rows.design @ axes).var(axis=0).sum()) or 1.0
        frequencies = rng.standard_normal((axes.shape[1], WAVES)) / spread
        frequencies[0] = rng.uniform(0, 2 * np.pi, WAVES)
        return cls(axes, frequencies)

    def __call__(self, rows: Encoded) -> Floats:
        plain = rows.design @ self.axes
        waves = np.cos((plain @ self.frequencies).astype(np.float32))
        return np.hstack([plain, waves * np.sqrt(2 * TREES / WAVES)])


def _axes(design: Floats) -> Floats:
    """The first always keeps the design's column of ones."""
    width = design.shape[1]
    if width <= _MOST_AXES:
        return np.eye(width)
    rest = design[:, 1:] - design[:, 1:].mean(axis=0)
    axes = np.zeros((width, _MOST_AXES))
    axes[0, 0], axes[1:, 1:] = 1.0, np.linalg.eigh(rest.T @ rest)[1][:, :-_MOST_AXES:-1]
    return axes
