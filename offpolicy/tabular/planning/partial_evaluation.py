"""The partial evaluation inside modified policy iteration (Puterman, section 6.5)."""

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.compiled import compiled, in_blocks
from offpolicy.tabular.models.dynamics import Chain, Dynamics, Indices, items_of, offsets
from offpolicy.tabular.planning.backups import expectation
from offpolicy.tabular.planning.krylov import refine

_SHRINK = 0.2
_MOST_SWEEPS, _KRYLOV_STEPS, _KRYLOV_FAILURES, _KRYLOV_USES = 200, 100, 2, 200
# A sweep that keeps more than this share of the change shows a chain that mixes slowly.
_SLOW = 0.75


class PartialEvaluator:
    """Brings values nearer to those of a policy that changes a little at a time.

    Each state has room for its longest pair, so only the states that switch are copied. BiCGSTAB
    takes over from sweeps that prove slow. Its uses are limited, since only sweeps must converge.
    """

    def __init__(self, dynamics: Dynamics, gamma: float, ends: bool) -> None:
        self._dynamics, self._gamma = dynamics, gamma
        first = offsets(_longest(dynamics))
        size, states = int(first[-1]), len(first) - 1
        self._chain = Chain(
            first.copy(), np.empty(size, np.uint32), np.empty(size), np.zeros(states)
        )
        self._held = np.full(states, len(dynamics.reward), np.uint32)
        self._krylov_uses = _KRYLOV_USES if gamma < 1 else 0
        # The unlabelled end never changes, which widens the range only if episodes can end.
        self._swept = states if ends else states - 1

    def evaluate(self, choice: Indices, values: Floats, span: float, enough: float) -> Floats:
        """Go on until the range of a sweep's change is a small share of `span`, or is `enough`."""
        chain, spare = self._chain, np.zeros(len(values))
        blocks = self._swept, len(chain.successor)
        in_blocks(_adopt, *blocks, self._dynamics, choice, self._held, chain)
        goal, before = max(_SHRINK * span, enough / 2), np.inf
        for _ in range(_MOST_SWEEPS):
            lows, highs = zip(
                *in_blocks(_follow, *blocks, chain, self._gamma, values, spare), strict=True
            )
            values, spare, span = spare, values, max(highs) - min(lows)
            if span <= goal:
                break
            if span > _SLOW * before and self._krylov_uses > 0:
                self._krylov_uses -= 1
                refined = refine(chain, self._gamma, values, max(goal, enough) / 2, _KRYLOV_STEPS)
                if refined is not None:
                    return refined
                self._krylov_uses -= _KRYLOV_USES // _KRYLOV_FAILURES
            before = span
        return values


@compiled
def _longest(dynamics: Dynamics) -> Indices:
    longest = np.zeros(len(dynamics.first_pair) - 1, np.uint32)
    for state in range(len(longest)):
        for pair in items_of(dynamics.first_pair, state):
            longest[state] = max(longest[state], len(items_of(dynamics.first_outcome, pair)))
    return longest


@compiled
def _adopt(
    begin: int, end: int, dynamics: Dynamics, choice: Indices, held: Indices, chain: Chain
) -> None:
    for state in range(begin, end):
        slots, pair = items_of(chain.first_outcome, state), choice[state]
        if pair == held[state] or not len(slots):
            continue
        held[state], chain.reward[state] = pair, dynamics.reward[pair]
        outcomes = items_of(dynamics.first_outcome, pair)
        for number in range(len(slots)):
            slot, outcome = slots.start + number, min(outcomes.start + number, outcomes.stop - 1)
            chain.successor[slot] = dynamics.successor[outcome]
            chain.probability[slot] = dynamics.probability[outcome] * (number < len(outcomes))


@compiled
def _follow(
    begin: int, end: int, chain: Chain, gamma: float, values: Floats, backed: Floats
) -> tuple[float, float]:
    """One sweep, and the range of its change."""
    low, high = np.inf, -np.inf
    for state in range(np.uint64(begin), np.uint64(end)):
        value = backed[state] = chain.reward[state] + gamma * expectation(chain, state, values)
        low, high = min(low, value - values[state]), max(high, value - values[state])
    return low, high
