"""How often each state and action led to each next state: the counts behind every fitted model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from offpolicy.arrays import Floats, Ints, divide, sum_by
from offpolicy.tabular.experience.replay_buffer import ReplayBuffer
from offpolicy.tabular.experience.steps import UNKNOWN, Steps


class Transitions(NamedTuple):
    """The steps' summed `weight` and weighted reward, in order of `pair` and of what came `after`.

    That is a state, ENDED or UNKNOWN.
    """

    pair: Ints
    after: Ints
    weight: Floats
    earned: Floats


def count_transitions(buffer: ReplayBuffer, weigh: Callable[[Steps], Floats]) -> Transitions:
    """A step cut off before an unlogged state goes on as its pair's others do, if any goes on.

    Dropping it instead would make endings, which are never cut, look more likely than they are.
    """
    state, pairs = buffer.pair_state, len(buffer.visits)
    shape = pairs, len(buffer.first_pair) - UNKNOWN
    parts: list[sparse.csr_array] = []
    for steps in buffer:
        after = np.roll(state.take(steps.code), -1)
        after[steps.ends] = steps.tail
        # As the two parts of a complex number, both sums take one sort.
        terms = weigh(steps) * (1 + 1j * steps.reward)
        parts.append(sparse.csr_array((terms, (steps.code, after - UNKNOWN)), shape))
        while len(parts) > 1 and 2 * parts[-1].nnz > parts[-2].nnz:
            parts[-2:] = [parts[-2] + parts[-1]]
    cells = sum(parts[1:], parts[0]).tocoo()
    pair, after, sums = cells.row.astype(np.int64), cells.col.astype(np.int64) + UNKNOWN, cells.data
    if (is_cut := after == UNKNOWN).any():
        going, cut = sums.real * (after >= 0), np.zeros(pairs, complex)
        cut[pair[is_cut]], onward = sums[is_cut], sum_by(pair, going, pairs)[pair]
        sums, kept = sums + divide(going, onward) * cut[pair], ~is_cut | (onward == 0)
        pair, after, sums = pair[kept], after[kept], sums[kept]
    return Transitions(pair, after, sums.real, sums.imag)
