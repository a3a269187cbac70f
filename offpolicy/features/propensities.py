"""The cross-fitted model of the logger: a multinomial logit, and trees on what it leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import softmax

from offpolicy.arrays import Flags, Floats, Hashes, Ints, divide, sum_by
from offpolicy.features.boosting import classification_trees
from offpolicy.features.encoding import ActionCodes, Encoding
from offpolicy.features.folds import Examples, fold_of, in_chunks, scored
from offpolicy.features.linear import logistic
from offpolicy.features.repeats import Repeats, prior_weight, shared_variance
from offpolicy.features.sample import UNIT, Cells
from offpolicy.features.scorer import Scorer

# The logit of an action that is not available, and the least probability of one that is.
_RULED_OUT, _LEAST = -30.0, 1e-6
# An action with less than this share of a uniform logger's probability is all but never taken.
_NEGLIGIBLE = 0.04
# Chance leaves no row where so many are expected in one log of ten thousand.
_LEAST_EXPECTED = 9


@dataclass(frozen=True)
class PropensityModel:
    """μ̂ = (1 − ε) · softmax(logits) + ε · uniform, since most loggers explore a little everywhere.

    Attributes:
        folds: Each fold's logits.
        explored: ε.
        prior: The rows that the model counts as, beside those of the same context.
        rows: How many rows it was fitted on.
        explained: The share of the log loss of the actions' plain frequencies that it removes.
        negligible: By action, the μ̂ up to which the logger all but never takes it.
    """

    encoding: Encoding
    folds: Sequence[Scorer]
    explored: float
    repeats: Repeats
    prior: float
    rows: int
    explained: float
    negligible: Floats

    def predict(
        self, features: pl.DataFrame, units: Hashes, action: Ints, weight: Floats, available: Flags
    ) -> Floats:
        """Rows × actions. A row's own action is only taken out of what is known."""
        chances = self._by_folds(features, fold_of(units), available)
        rows, _, others = self.repeats.others(units, action, weight)
        chances[rows] = (others + self.prior * chances[rows]) / (
            others.sum(axis=1)[:, None] + self.prior
        )
        chances = np.maximum(chances, _LEAST) * available
        return divide(chances, chances.sum(axis=1, keepdims=True))

    def _by_folds(self, features: pl.DataFrame, fold: Ints, available: Flags) -> Floats:
        size = available.shape[1]
        logits = in_chunks(
            self.encoding, features, size, lambda x, at: scored(self.folds, x, fold[at], size)
        )
        chances: Floats = softmax(logits + _RULED_OUT * ~available, axis=1)
        even = available / available.sum(axis=1, keepdims=True)
        chances += self.explored * (even - chances)
        return chances


def propensity_model(
    cells: Cells, is_whole: bool, features: int, actions: ActionCodes, available: Flags
) -> PropensityModel:
    """Fitted to cells that start with so many features. `available` is by cell and action."""
    encoding, size = Encoding.of(cells.rows[:, :features]), available.shape[1]
    examples, offsets = Examples.of(cells, encoding, actions), _RULED_OUT * ~available
    level = np.zeros((examples.rows.design.shape[1], size))
    level[0] = np.log(sum_by(examples.action, examples.weight, size) + 0.5)
    offsets = offsets + level[0]

    def fit(rest: Ints) -> tuple[Scorer, Scorer]:
        own = examples[rest]
        linear = Scorer(logistic(own.rows.design, own.action, offsets[rest], own.weight))
        logits = linear(own.rows) + offsets[rest]
        trees = classification_trees(
            encoding, own.rows.bins, own.action, logits, own.weight, own.stops
        )
        return linear, Scorer(0 * level, (trees,))

    fits = examples.cross_fitted(fit)
    parts = np.array(
        [scored(kind, examples.rows, examples.fold, size) for kind in zip(*fits, strict=True)]
    )
    (of_linear, of_trees, explored), explained = _stacked(
        parts, offsets, 1 / available.sum(axis=1), examples
    )
    folds = [Scorer(level) + linear * of_linear + trees * of_trees for linear, trees in fits]
    repeats = Repeats.of(cells, examples.action, size, is_whole)
    rows, unknown = int(cells.count.sum()), np.zeros(size)
    model = PropensityModel(encoding, folds, explored, repeats, 0.0, rows, explained, unknown)
    inputs, some = cells.rows[:, :features], repeats.example
    chances = model._by_folds(inputs[some], examples.fold[some], available[some])
    model = replace(model, prior=_prior(repeats.weight, chances))
    own = cells.rows[UNIT].to_numpy(), examples.action, cells.weight / cells.count
    chances = model.predict(inputs, *own, available)
    limits = [
        _negligible(chances[:, a], examples.action == a, examples.weight, size) for a in range(size)
    ]
    return replace(model, negligible=np.array(limits))


def _negligible(chances: Floats, is_taken: Flags, weight: Floats, actions: int) -> float:
    """A smooth model gives some probability even where an action never occurs. So this is the
    highest μ̂ up to which the action was in fact all but never taken, though many were expected.
    """
    order, least = np.argsort(chances), _NEGLIGIBLE / actions
    ranked = chances[order]
    rows, taken, expected = (
        np.cumsum((weight * x)[order]) for x in (chances > 0, is_taken, chances)
    )
    is_empty = (taken <= least * rows) & (expected >= _LEAST_EXPECTED + 3 * taken)
    is_empty &= np.diff(ranked, append=np.inf) > 0
    return float(ranked[is_empty].max(initial=least))


def _stacked(
    parts: Floats, offsets: Floats, even: Floats, examples: Examples
) -> tuple[list[float], float]:
    """The multiples of the parts' logits, and the share of `even` choices, with the least log loss
    out of fold; and the fall in that loss.
    """
    from scipy.optimize import minimize

    weight, taken = examples.weight / examples.weight.sum(), (np.arange(len(even)), examples.action)

    def loss(settings: Floats) -> tuple[float, Floats]:
        *shares, explored = settings
        chances = softmax(offsets + np.tensordot(shares, parts, 1), axis=1)
        own = (1 - explored) * chances[taken] + explored * even + 1e-300
        pulls = [
            (part[taken] - np.einsum("ra,ra->r", part, chances)) * chances[taken] * (1 - explored)
            for part in parts
        ]
        return -float(weight @ np.log(own)), -np.array([*pulls, even - chances[taken]]) @ (
            weight / own
        )

    bounds = [*[(0, 4)] * len(parts), (_LEAST, 0.9)]
    found = minimize(loss, np.append(np.ones(len(parts)), 0.05), jac=True, bounds=bounds)
    return found.x.tolist(), 1 - float(divide(found.fun, loss(np.zeros(len(bounds)))[0], 1.0))


def _prior(counts: Floats, chances: Floats) -> float:
    """The concentration of a Dirichlet prior around the model, by the method of moments."""
    rows = np.broadcast_to(counts.sum(axis=1, keepdims=True), counts.shape)
    squares = counts * (1 - chances) ** 2 + (rows - counts) * chances**2
    variance = float(divide(squares.sum(), rows.sum()))
    return prior_weight(variance, shared_variance(counts - rows * chances, squares, rows))
