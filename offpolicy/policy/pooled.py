"""Several loggers as their mixture, by the balance heuristic (Agarwal et al., 2017).

An episode is weighed against Σₖ αₖ · its probability under logger k, whichever wrote it. αₖ is the
logger's share of the episodes in the same segment.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from scipy.special import softmax

from offpolicy.arrays import Flags, Floats, Hashes, Ints, divide, sum_by
from offpolicy.cache.memo import Reuse
from offpolicy.errors import listed
from offpolicy.hashing import stable_hash
from offpolicy.keys import KeyIndex
from offpolicy.logs import Batch, Batches, Column, ColumnSource
from offpolicy.logs.rules.findings import Violation, violations
from offpolicy.policy.kinds import Binding, Target
from offpolicy.policy.lookup import policy_rule

# A probability of 0 counts as this, so that its logarithm is finite.
_FLOOR = 1e-300
# A chance below this is what the floor leaves of 0.
_RULED_OUT = 1e-200


@dataclass(frozen=True, eq=False)
class Pooled(Target):
    """The loggers by name, and their shares.

    Attributes:
        strata: The columns within whose values the shares are counted.
        groups: The sorted hashes of those values, and `shares` each logger's share of each.
    """

    loggers: Mapping[str, Target]
    strata: Sequence[Column]
    groups: Hashes
    shares: Floats

    @classmethod
    def of(
        cls, binding: Binding, loggers: Mapping[str, Target], segments: Sequence[ColumnSource]
    ) -> "Pooled":
        logs = binding.logs
        strata = [binding.column("unit", source) for source in segments]
        columns = [*strata, *logs.columns("logger"), *logs.present("sample_weight")]
        binding.columns += columns
        with Batches(logs, columns, binding.executor) as batches:
            work = partial(_counts, names=list(loggers), strata=strata)
            parts = list(batches.map(work, "Counting loggers", Reuse(("loggers", list(loggers)))))
        groups, counts = _summed(*(np.concatenate(each) for each in zip(*parts, strict=True)))
        return cls(
            loggers,
            strata,
            groups,
            divide(counts, counts.sum(axis=1, keepdims=True)),
            label="The pooled logger",
        )

    def probability(self, batch: Batch) -> Floats:
        """The mixture's probability of the action, given the episode so far."""
        chances, before, _ = batch.once(self.posterior)
        mixture: Floats = (chances * before).sum(axis=0)
        return mixture

    def posterior(self, batch: Batch) -> tuple[Floats, Floats, Floats]:
        """By logger: its probability of each action, and the chance that it wrote the episode.

        That chance is given before each row's action, and then for each whole episode.
        """
        chances = np.array([logger.probability(batch) for logger in self.loggers.values()])
        shares = self.shares[self.groups.searchsorted(_groups(batch, self.strata))]
        logarithms, prior = (
            np.log(np.maximum(chances, _FLOOR)),
            np.log(np.maximum(shares.T, _FLOOR)),
        )
        after = np.array(
            [
                batch.running_sum(own) + batch.each_row(first)
                for own, first in zip(logarithms, prior, strict=True)
            ]
        )
        return chances, softmax(after - logarithms, axis=0), softmax(after[:, batch.ends], axis=0)

    def possible(self, batch: Batch) -> list[tuple[Target, Flags]]:
        """Each logger, and the rows in which it is a part of the mixture.

        It is none in a segment in which it wrote nothing, or after an action that it cannot take.
        """
        before = batch.once(self.posterior)[1]
        return list(zip(self.loggers.values(), before > _RULED_OUT, strict=True))

    def authors(self, batch: Batch) -> Ints:
        """The place of each row's logger, or MISSING."""
        return _authors(batch, list(self.loggers))

    def own_probability(self, batch: Batch) -> Floats:
        own: Floats = batch.once(self.posterior)[0][self.authors(batch), np.arange(len(batch))]
        return own

    def violations(self, batch: Batch) -> list[Violation]:
        unknown = policy_rule(
            "unknown_logger",
            f"names none of the loggers {listed(self.loggers)}",
            "Give behavior an entry for each value of the column, spelled alike.",
        )
        broken = violations(batch, unknown, "logger", self.authors(batch) < 0)
        return broken + [v for logger in self.loggers.values() for v in logger.violations(batch)]

    @property
    def facts(self) -> object:
        return {name: own.facts for name, own in self.loggers.items()}, self.groups, self.shares

    @property
    def width(self) -> int:
        return sum(logger.width for logger in self.loggers.values())


def _authors(batch: Batch, names: Sequence[str]) -> Ints:
    return KeyIndex(pl.DataFrame({"logger": names})).codes(batch.frame.select("logger"))


def _groups(batch: Batch, strata: Sequence[Column]) -> Hashes:
    if not strata:
        return np.zeros(len(batch.starts), np.uint64)
    keys = batch.firsts(batch.frame.select(column.name for column in strata))
    return stable_hash(
        pl.DataFrame([*keys, *(c.is_null().alias(f"{c.name} is null") for c in keys)])
    )


def _counts(batch: Batch, names: Sequence[str], strata: Sequence[Column]) -> tuple[Hashes, Floats]:
    wrote = batch.first(_authors(batch, names))[:, None] == np.arange(len(names))
    weight = (
        batch.first(batch.numbers("sample_weight"))[:, None] if batch.has("sample_weight") else 1.0
    )
    return _summed(_groups(batch, strata), wrote * weight)


def _summed(groups: Hashes, counts: Floats) -> tuple[Hashes, Floats]:
    distinct, group = np.unique(groups, return_inverse=True)
    return distinct, np.column_stack([sum_by(group, own, len(distinct)) for own in counts.T])
