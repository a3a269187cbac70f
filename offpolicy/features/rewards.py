"""The cross-fitted model of a row's reward under each action: boosted trees and ridge, stacked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import TypeAlias

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Hashes, Ints, divide, sum_by
from offpolicy.features.boosting import regression_trees
from offpolicy.features.encoding import ActionCodes, Encoded, Encoding
from offpolicy.features.folds import FOLDS, Examples, chunks, fold_of, in_chunks, scored
from offpolicy.features.linear import ridge
from offpolicy.features.repeats import Repeats, prior_weight, shared_variance
from offpolicy.features.sample import Sample
from offpolicy.features.scorer import Scorer, Scores
from offpolicy.parallel import ordered_map

Regression: TypeAlias = Callable[[Examples, Encoding, int], Sequence[Scores]]
"""From examples and the number of action codes to one or more fits of their outcome."""

# A fit whose predictions hardly vary would get a huge share by chance, without this penalty.
_SHRINKING = 4.0


def trees_and_ridge(examples: Examples, encoding: Encoding, actions: int) -> list[Scorer]:
    """The two built-in fits."""
    rows, weight = examples.rows, examples.weight
    mean = float(divide(weight @ examples.outcome, weight.sum()))
    centred = examples.outcome - mean
    scale = float(np.sqrt(divide(weight @ centred**2, weight.sum()))) or 1.0
    given = examples.action, actions, centred / scale, weight
    level = np.zeros((rows.design.shape[1], actions))
    level[0] = mean
    trees = regression_trees(encoding, rows.bins, *given, examples.stops)
    return [
        Scorer(level, (trees.scaled(scale),)),
        Scorer(level + scale * ridge(rows.design, *given)),
    ]


@dataclass(frozen=True)
class RewardModel:
    """q̂(x, a) = `mean` + Σ share · (a fit of x's fold − that fit's level).

    The shares are those of non-negative least squares on the predictions out of fold, so a fit
    that predicts nothing gets none (Breiman, 1996).

    Attributes:
        actions: None if the model is blind to the action.
        fits: By kind of fit and then by fold; `levels` are their means on their folds.
        frequencies: Each action's share of the rows.
        priors: The rows that q̂ counts as beside those of the same context, and action.
        rows: How many rows it was fitted on.
        explained: The share of their rewards' variance that it explains out of fold.
    """

    encoding: Encoding
    actions: ActionCodes | None
    fits: Sequence[Sequence[Scores]]
    levels: Floats
    shares: Floats
    mean: float
    frequencies: Floats
    repeats: Repeats
    priors: tuple[float, float] = (0.0, 0.0)
    rows: int = 0
    explained: float = 0.0

    def predict(
        self, features: pl.DataFrame, units: Hashes, action: Ints, reward: Floats, weight: Floats
    ) -> Floats:
        """Rows × actions. A row's own action and reward are only taken out of what is known."""
        q_hat = self._by_folds(features, fold_of(units))
        rows, places, others = self.repeats.others(units, action, weight)
        totals, own = self.repeats.total[places], q_hat[rows]
        totals[np.arange(len(rows)), action[rows]] -= (
            weight[rows] * reward[rows] / self.repeats.per_row
        )
        own += ((totals - others * own).sum(axis=1) / (others.sum(axis=1) + self.priors[0]))[
            :, None
        ]
        q_hat[rows] = own + (totals - others * own) / (others + self.priors[1])
        return q_hat

    def _by_folds(self, features: pl.DataFrame, fold: Ints) -> Floats:
        size, offsets = len(self.frequencies), self.mean - self.shares @ self.levels
        if not self.shares.any():
            return np.full((len(fold), size), self.mean)
        models = [
            _Stacked([kind[own] for kind in self.fits], self.shares, offsets[own])
            for own in range(FOLDS)
        ]
        return in_chunks(
            self.encoding, features, size, lambda x, at: scored(models, x, fold[at], size)
        )


@dataclass(frozen=True)
class _Stacked:
    fits: Sequence[Scores]
    shares: Floats
    offset: float

    def __call__(self, rows: Encoded) -> Floats:
        parts = (
            share * fit(rows) for share, fit in zip(self.shares, self.fits, strict=True) if share
        )
        scores: Floats = reduce(iadd, parts)
        scores += self.offset
        return scores


def reward_model(
    sample: Sample, features: int, regression: Regression = trees_and_ridge
) -> RewardModel:
    """Fitted to a sample whose rows start with so many features, and may hold the action."""
    from scipy.optimize import nnls

    cells = sample.whole()
    encoding = Encoding.of(cells.rows[:, :features])
    actions = ActionCodes.of(cells.rows["action"]) if "action" in cells.rows else None
    examples, size = Examples.of(cells, encoding, actions), actions.size if actions else 1
    fits = list(
        zip(
            *examples.cross_fitted(lambda rest: regression(examples[rest], encoding, size)),
            strict=True,
        )
    )
    weight, fold = cells.weight / cells.weight.sum(), examples.fold
    mean = float(weight @ cells.mean)
    predicted = np.array([out_of_fold(kind, examples, size) for kind in fits])
    levels = divide(
        np.array([sum_by(fold, weight * x, FOLDS) for x in predicted]), sum_by(fold, weight, FOLDS)
    )
    predicted -= levels[:, fold]
    variance = float(weight @ (cells.mean - mean) ** 2 + cells.squares.sum() / cells.weight.sum())
    products = (predicted * weight) @ predicted.T + (
        _SHRINKING * variance / cells.count.sum() + 1e-300
    ) * np.eye(len(fits))
    root = np.linalg.cholesky(products)
    shares = nnls(root.T, np.linalg.solve(root, (predicted * weight) @ (cells.mean - mean)))[0]
    residuals = cells.mean - mean - shares @ predicted
    left = float(weight @ residuals**2 + cells.squares.sum() / cells.weight.sum())
    repeats = Repeats.of(cells, examples.action, size, len(cells) < sample.most)
    frequencies = sum_by(examples.action, weight, size)
    model = RewardModel(encoding, actions, fits, levels, shares, mean, frequencies, repeats)
    q_hat = model._by_folds(cells.rows[repeats.example, :features], fold[repeats.example])
    priors, gain = _priors(repeats, q_hat, left)
    explained = 1 - float(divide(left - gain * repeats.per_row / cells.weight.sum(), variance, 1.0))
    return replace(model, priors=priors, rows=int(cells.count.sum()), explained=explained)


def out_of_fold(models: Sequence[Scores], examples: Examples, actions: int) -> Floats:
    """Each example's prediction for its own action."""

    def own(chunk: slice) -> Floats:
        scores = scored(models, examples.rows[chunk], examples.fold[chunk], actions)
        return scores[np.arange(len(scores)), examples.action[chunk]]

    return np.concatenate(list(ordered_map(own, chunks(len(examples.rows), actions))))


def _priors(repeats: Repeats, q_hat: Floats, variance: float) -> tuple[tuple[float, float], float]:
    """By the method of moments; and about how much of the sum of squares the repeats remove."""
    sizes, sums = repeats.weight, repeats.total - repeats.weight * q_hat
    squares = repeats.squares + divide(sums**2, sizes)
    of_context = max(shared_variance(*(x.sum(axis=1) for x in (sums, squares, sizes))), 0.0)
    of_pair = max(shared_variance(sums, squares, sizes) - of_context, 0.0)
    priors = prior_weight(variance, of_context), prior_weight(variance - of_context, of_pair)
    gains = (
        shared * float((n * np.maximum(n - 1, 0) / (np.maximum(n - 1, 0) + prior)).sum())
        for shared, n, prior in zip(
            (of_context, of_pair), (sizes.sum(axis=1), sizes), priors, strict=True
        )
    )
    return priors, sum(gains)
