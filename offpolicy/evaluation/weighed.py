"""All that the second pass needs of a batch, none of which depends on the fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from offpolicy.arrays import Floats, Ints
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.view import View
from offpolicy.logs import Batch
from offpolicy.logs.probabilities import Probabilities


@dataclass(frozen=True)
class Weighed:
    """A batch as plain arrays, which a cache can keep.

    Attributes:
        log_weights: By policy, each row's log wₜ.
        pairs: For each of the plan's indexes, each row's pair.
        predictions: By policy, the user's Q̂ and V̂.
    """

    view: View
    log_weights: "dict[str, Floats] | _OnDemand"
    pairs: list[Ints]
    predictions: dict[str, list[Floats]]

    @classmethod
    def of(cls, batch: Batch, plan: Plan, names: Sequence[str], to_keep: bool) -> Self:
        """The arrays for these policies. Those `to_keep` are made at once, in the fewest bytes."""
        probabilities, view = Probabilities(batch, plan.weighting), View.of(batch, plan)
        pairs = [probabilities.codes[index].pairs for index in plan.indexes]
        on_demand = _OnDemand(batch, probabilities)
        if to_keep:
            pairs = [_narrowed(codes) for codes in pairs]
            view = replace(view, episodes=replace(view.episodes, steps=_narrowed(batch.steps)))
        return cls(
            view,
            {name: on_demand[name] for name in names} if to_keep else on_demand,
            pairs,
            {n: [batch.numbers(c.name) for c in pair] for n, pair in plan.predictions.items()},
        )

    def widened(self) -> Self:
        """The same with integers of 64 bits, in which sums and products cannot overflow."""
        episodes = self.view.episodes
        episodes = replace(episodes, steps=episodes.steps.astype(np.int64, copy=False))
        pairs = [codes.astype(np.int64, copy=False) for codes in self.pairs]
        return replace(self, view=replace(self.view, episodes=episodes), pairs=pairs)


@dataclass(frozen=True)
class _OnDemand:
    """Log-weights by policy, so that only one policy's are in memory at a time."""

    batch: Batch
    probabilities: Probabilities

    def __getitem__(self, name: str) -> Floats:
        return self.batch.running_sum(self.probabilities.log_ratio(name))


def _narrowed(codes: Ints) -> Ints:
    return codes.astype(np.min_scalar_type(codes.max()))
