"""A log's coded steps, kept to be played again once all its states and actions are known."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import iadd
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints, divide, run_starts, sum_by
from offpolicy.logs.scratch import Scratch
from offpolicy.parallel import ordered_map
from offpolicy.policy.rounding import NOISE, unexplained
from offpolicy.tabular.experience.numbering import Numbering, grown, marked
from offpolicy.tabular.experience.steps import Steps

Outcome = TypeVar("Outcome")

_MOST_STEPS_IN_MEMORY = 12_000_000
_MOST_LANES, _LEAST_STEPS_PER_LANE = 8, 100_000


class ReplayBuffer:
    """Record steps whose codes are pairs of `numbering`, `seal`, and play as often as needed.

    Attributes:
        pairs: Once sealed, the sorted states and actions, whose positions the played codes are.
        first_pair: Where each state's pairs begin. One last state, without pairs, stands for all
            that were reached at a cut but never acted in.
        unexplored: The number of those.
        visits: The recorded steps of each pair.
        complete: Those of them after which the log shows what followed.
        codes, positions: The numbering's code of each pair, and the other way round.
    """

    def __init__(self, scratch: Scratch) -> None:
        self.numbering = Numbering()
        self._scratch = scratch
        self._parts: list[Steps | Path] = []
        self._counts, self._dead_ends = np.zeros((2, 0), np.int64)
        self._is_tail = np.zeros(1, dtype=bool)
        self._steps = 0

    def record(self, steps: Steps) -> None:
        self._counts = grown(self._counts, len(self.numbering))
        self._dead_ends = grown(self._dead_ends, len(self.numbering))
        np.add.at(self._counts, steps.code, 1)
        np.add.at(self._dead_ends, steps.code[steps.dead_ends], 1)
        self._steps += len(steps.code)
        self._is_tail = marked(self._is_tail, steps.tail)
        if self._steps <= _MOST_STEPS_IN_MEMORY:
            self._parts.append(steps)
            return
        path = self._scratch.new_path()
        with path.open("wb") as file:
            for array in steps:
                np.save(file, array)
        self._parts.append(path)

    def seal(self, others: Ints | None = None, *, pool_unexplored: bool = True) -> None:
        """Sort the pairs: those that were recorded, and the `others` of the numbering.

        Without `pool_unexplored`, each state that was never acted in has a number of its own.
        """
        counts = grown(self._counts, len(self.numbering))
        listed = counts > 0
        if others is not None:
            listed[others] = True
        pairs, codes = self.numbering.in_order(np.flatnonzero(listed))
        self.codes: Ints = codes
        self.pairs: pl.DataFrame = pairs
        self.visits: Ints = counts[codes]
        self.complete: Ints = self.visits - grown(self._dead_ends, len(counts))[codes]
        self.positions: Ints = np.zeros(len(counts), np.int64)
        self.positions[codes] = np.arange(len(codes))
        self._is_in_order = np.array_equal(self.positions[codes], codes)
        states = self.numbering.prefixes(codes)
        firsts = run_starts(states)
        unexplored = np.setdiff1d(np.flatnonzero(self._is_tail), states[firsts], assume_unique=True)
        self.unexplored: int = len(unexplored)
        self._state_codes = np.append(states[firsts], unexplored)
        last = len(firsts) if pool_unexplored else len(self._state_codes)
        self.first_pair: Ints = np.append(firsts, np.full(last - len(firsts) + 2, len(codes)))
        self._states = np.zeros(self._state_codes.max() + 1, np.int64)
        self._states[self._state_codes] = np.minimum(np.arange(len(self._state_codes)), last)
        self._parts = [r if isinstance(r, Path) else self._renumbered(r) for r in self._parts]

    def __len__(self) -> int:
        return len(self._parts)

    def __iter__(self) -> Iterator[Steps]:
        return map(self._loaded, self._parts)

    def map(self, work: Callable[[Steps], Outcome]) -> Iterator[Outcome]:
        """`work` on each part, on several threads."""
        return ordered_map(lambda part: work(self._loaded(part)), self._parts)

    def summed(self, add: Callable[[Steps, Floats], None], width: int) -> Floats:
        """So many sums for each pair, to which `add` adds the steps of one part at a time.

        The parts are shared out by the log's size alone, so no result depends on the cores.
        """
        worthwhile = self._steps // max(len(self.visits), _LEAST_STEPS_PER_LANE)
        lanes = max(1, min(len(self), _MOST_LANES, worthwhile))

        def lane(first: int) -> Floats:
            sums = np.zeros((len(self.visits), width))
            for part in self._parts[first::lanes]:
                add(self._loaded(part), sums)
            return sums

        total: Floats = reduce(iadd, ordered_map(lane, range(lanes)))
        return total

    @property
    def pair_state(self) -> Ints:
        """The number of each pair's state."""
        return np.repeat(np.arange(len(self.first_pair) - 1), np.diff(self.first_pair))

    def states(self) -> pl.DataFrame:
        """The labels of the states: those that were acted in, sorted, and then the unexplored."""
        return self.numbering.labels(self._state_codes, self.pairs.width - 1)

    def _loaded(self, part: Steps | Path) -> Steps:
        if not isinstance(part, Path):
            return part
        with part.open("rb") as file:
            return self._renumbered(Steps._make(np.load(file) for _ in Steps._fields))

    def _renumbered(self, steps: Steps) -> Steps:
        tail = np.where(steps.tail < 0, steps.tail, self._states.take(steps.tail, mode="clip"))
        code = steps.code if self._is_in_order else self.positions.take(steps.code)
        return steps._replace(code=code, tail=tail).frozen()


def shares(mass: Floats, state: Ints) -> Floats:
    """Each pair's share of its state's mass, and 0 in a state that has none."""
    return divide(mass, sum_by(state, mass, int(state[-1]) + 1)[state])


def sums_to_one(pairs: pl.DataFrame, state: Ints, probability: Floats) -> Flags:
    """For each state, whether its logged pairs hold all of a policy's probability.

    Only a state that shows all the log's actions can put a shortfall down to rounding.
    """
    total = sum_by(state, probability, int(state[-1]) + 1)
    shows_all = np.bincount(state) == pairs[:, -1].n_unique()
    is_rounded: Flags = shows_all & ~unexplained(probability, state, total)
    return is_rounded | (total > 1 - NOISE)
