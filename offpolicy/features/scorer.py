"""A fitted model as plain data: a linear part and trees."""

from dataclasses import dataclass
from typing import Protocol, Self

from offpolicy.arrays import Floats
from offpolicy.features.encoding import Encoded
from offpolicy.features.trees import Trees


class Scores(Protocol):
    def __call__(self, rows: Encoded) -> Floats:
        """A score for each row and action code."""


@dataclass(frozen=True)
class Scorer:
    """design · `linear` + the sum of the trees; `linear` is by column of the design and action."""

    linear: Floats
    trees: tuple[Trees, ...] = ()

    def __call__(self, rows: Encoded) -> Floats:
        scores: Floats = rows.design @ self.linear
        for trees in self.trees:
            trees.add_to(scores, rows.bins)
        return scores

    def __add__(self, other: Self) -> "Scorer":
        return Scorer(self.linear + other.linear, self.trees + other.trees)

    def __mul__(self, factor: float) -> "Scorer":
        return Scorer(self.linear * factor, tuple(t.scaled(factor) for t in self.trees if factor))
