"""What an agent plays in: a model's compiled sampler, or a simulator in Python.

`begin` and `advance` serve both, so that one loop plays either, compiled or not.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numba.extending import overload

from offpolicy.arrays import Ints
from offpolicy.errors import ModelError
from offpolicy.tabular.sampling.draws import draw_start, draw_step
from offpolicy.tabular.sampling.simulators import Simulator
from offpolicy.tabular.sampling.states import label_column, state_names, state_parts

MOST_PAIRS = 4_000_000
_END = 0


class NumberedSimulator:
    """A simulator whose states and pairs are numbered as they are met. State 0 is the end.

    The arrays have room for `MOST_PAIRS` from the start; pages that are not written cost nothing.
    """

    def __init__(self, simulator: Simulator, names: Sequence[str] | None) -> None:
        self.first_pair: Ints = np.zeros(MOST_PAIRS + 2, np.int64)
        self.pair_state: Ints = np.zeros(MOST_PAIRS, np.int64)
        self._simulator, self._names = simulator, names
        self._codes: dict[tuple[Any, ...], int] = {}
        self._pairs: list[tuple[Any, ...]] = []
        self._state: Any = None

    def begin(self) -> int:
        state = self._simulator.reset()
        self._names = state_names(state, self._names)
        return self._enter(state)

    def advance(self, pair: int) -> tuple[int, float, bool]:
        state, reward, ended, cut = self._simulator.step(self._state, self._pairs[pair][-1])
        return _END if ended else self._enter(state), reward, cut

    def pairs(self) -> pl.DataFrame:
        """The states and actions that were met, in the order of their codes."""
        names = [*(self._names or ()), "action"]
        columns = zip(names, zip(*self._pairs, strict=True), strict=True)
        return pl.DataFrame([label_column(name, values) for name, values in columns])

    def _enter(self, state: Any) -> int:
        self._state, key = state, state_parts(state, self._names or ())
        try:
            return self._codes.get(key) or self._added(state, key)
        except TypeError:
            if all(part.__hash__ for part in key):
                raise
            raise ModelError(f"The state {state!r} must hold numbers, text or Booleans.") from None

    def _added(self, state: Any, key: tuple[Any, ...]) -> int:
        actions, first = self._simulator.actions(state), len(self._pairs)
        if not len(actions):
            raise ModelError(f"The state {state!r} has no actions, yet did not end the episode.")
        if first + len(actions) > MOST_PAIRS:
            raise ModelError(
                f"The simulator has shown more than {MOST_PAIRS:,} state–action pairs, too many "
                "for a table. Bin the state."
            )
        code = self._codes[key] = len(self._codes) + 1
        self._pairs += [(*key, action) for action in actions]
        self.first_pair[code + 1] = len(self._pairs)
        self.pair_state[first : len(self._pairs)] = code
        return code


def begin(world: Any, rng: np.random.Generator) -> int:
    """The first state of an episode."""
    return world.begin()  # type: ignore[no-any-return]


def advance(world: Any, pair: int, rng: np.random.Generator) -> tuple[int, float, bool]:
    """The next state, which has no pairs at an end; the reward; and whether the world cut it."""
    return world.advance(pair)  # type: ignore[no-any-return]


overload(begin, strict=False)(lambda world, rng: lambda world, rng: draw_start(world, rng))
overload(advance, strict=False)(
    lambda world, pair, rng: lambda world, pair, rng: (*draw_step(world, pair, rng), False)
)
