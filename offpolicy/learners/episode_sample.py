"""The episodes that a model of several steps is fitted on: those whose keys hash lowest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Flags, Floats, Hashes, Ints
from offpolicy.features.encoding import ActionCodes
from offpolicy.features.sample import features_of
from offpolicy.features.values import joined, width_of
from offpolicy.learners.fates import CUT, MOVED
from offpolicy.logs import Batch
from offpolicy.logs.spans import Spans
from offpolicy.policy.distribution import expected
from offpolicy.policy.kinds import Target

MOST_STEPS, LONGEST = 1 << 17, 10_000
"""About so many steps are kept, fewer of wide rows, and of each episode only its first."""
_MOST_NUMBERS = 1 << 24


@dataclass(frozen=True, eq=False)
class EpisodeSample(Spans):
    """Whole episodes in the order of their keys, so that batches and row order change nothing.

    Attributes:
        features: By row. `labels` has a row for each episode, such as its segment.
        numbers: Arrays by row: "fate", "unit" (the hash of its cluster), and whatever was given.
    """

    starts: Ints
    keys: Hashes
    features: pl.DataFrame
    labels: pl.DataFrame
    numbers: dict[str, NDArray[Any]]
    most: int

    def __len__(self) -> int:
        return self.features.height

    @classmethod
    def of(
        cls,
        batch: Batch,
        numbers: Mapping[str, NDArray[Any]],
        labels: pl.DataFrame,
        targets: Mapping[str, Target],
        actions: ActionCodes | None,
    ) -> Self:
        """With `actions`, it also gets each row's "action" and each target's `choices`."""
        features = features_of(batch)
        width = sum(map(width_of, features)) + len(numbers)
        most = min(MOST_STEPS, max(LONGEST, _MOST_NUMBERS // width))
        keep = np.zeros(len(batch.starts), bool)
        keep[_lowest(batch.hashes, batch.lengths, most)] = True
        kept, rows = batch.only(keep), batch.each_row(keep)
        own = {name: values[rows] for name, values in numbers.items()}
        own["fate"][(kept.steps == LONGEST - 1) & (own["fate"] == MOVED)] = CUT
        if actions:
            own["action"] = actions.codes(kept.frame["action"])
            own |= {
                choices_of(n): _choices(kept, t, own["action"], actions) for n, t in targets.items()
            }
        labels = labels.filter(keep) if labels.width else labels
        return cls(kept.starts, kept.hashes, features_of(kept), labels, own, most)._tidied()

    def merge(self, other: Self) -> Self:
        both = self, other
        return replace(
            self,
            starts=np.append(self.starts, other.starts + len(self)),
            keys=np.append(self.keys, other.keys),
            features=joined([each.features for each in both]),
            labels=pl.concat([each.labels for each in both], how="vertical_relaxed"),
            numbers={n: np.concatenate([e.numbers[n] for e in both]) for n in self.numbers},
            most=min(self.most, other.most),
        )._tidied()

    def only(self, keep: Flags) -> Self:
        return self._taken(np.flatnonzero(keep))

    def _tidied(self) -> Self:
        return self._taken(_lowest(self.keys, self.lengths, self.most))

    def _taken(self, episodes: Ints) -> Self:
        lengths = np.minimum(self.lengths[episodes], LONGEST)
        starts = lengths.cumsum() - lengths
        rows = np.arange(lengths.sum()) + np.repeat(self.starts[episodes] - starts, lengths)
        labels = self.labels[episodes] if self.labels.width else self.labels
        numbers = {name: values[rows] for name, values in self.numbers.items()}
        features = self.features[rows]
        return type(self)(starts, self.keys[episodes], features, labels, numbers, self.most)


def choices_of(policy: str) -> str:
    """The name of a policy's probability of each action, by row."""
    return f"choices of {policy}"


def ratios_of(policy: str) -> str:
    return f"ratios of {policy}"


def _lowest(keys: Hashes, lengths: Ints, most: int) -> Ints:
    """The episodes by their keys, up to the first with which they have so many steps."""
    order = np.argsort(keys, kind="stable")
    steps = np.minimum(lengths[order], LONGEST).cumsum()
    return order[: steps.searchsorted(most) + 1]


def _choices(batch: Batch, target: Target, action: Ints, actions: ActionCodes) -> Floats:
    """Where it follows the logger, it takes the logged action. The last code has all others."""
    each: Sequence[Floats] = [
        expected(batch, target, np.tile(one, (len(batch), 1)), actions)
        for one in np.eye(actions.size)
    ]
    choices = np.column_stack(each)
    follows = np.isnan(choices).any(axis=1)
    choices[follows] = np.eye(actions.size)[action[follows]]
    return choices
