"""Example 5.1: blackjack from an infinite deck, with exact probabilities.

A state is the player's sum (12 to 21), the dealer's open card (1 is the ace) and whether the
player counts an ace as 11. Below 12 the player draws without deciding. The dealer sticks on
every 17. A natural counts as any other 21, which keeps the 200 states Markov.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import TypeAlias

import polars as pl

from offpolicy.tabular.models.builtin.definition import Definition, frame
from offpolicy.tabular.models.columns import next_name

Hand: TypeAlias = tuple[int, bool]

_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_STATE = ("player", "dealer", "usable_ace")
_EMPTY = (0, False)


def blackjack() -> Definition:
    states = list(product(range(12, 22), _CARDS, (False, True)))
    columns = (*_STATE, "action", *map(next_name, _STATE), "probability", "reward")
    table = frame((row for state in states for row in _transitions(*state)), columns)
    dealt = _drawn_to(12, _EMPTY)
    start = frame(
        ((total, card, ace, dealt[total, ace] * _CARDS[card]) for total, card, ace in states),
        (*_STATE, "probability"),
    )

    def sticking_on(lowest: int) -> pl.DataFrame:
        rows = ((*state, "stick" if state[0] >= lowest else "hit", 1.0) for state in states)
        return frame(rows, (*_STATE, "action", "probability"))

    return Definition(table, 1.0, start, {"stick-17": sticking_on(17), "stick-20": sticking_on(20)})


def _transitions(player: int, dealer: int, usable_ace: bool) -> Iterator[tuple[object, ...]]:
    outcomes: dict[tuple[str, tuple[object, ...], int], float] = defaultdict(float)
    end = (None, None, None)
    for card, chance in _CARDS.items():
        total, ace = _with_card((player, usable_ace), card)
        outcomes[("hit", end, -1) if total > 21 else ("hit", (total, dealer, ace), 0)] += chance
    for (total, _), chance in _drawn_to(17, _with_card(_EMPTY, dealer)).items():
        outcomes["stick", end, 1 if total > 21 or player > total else -(player < total)] += chance
    for (action, successor, reward), chance in outcomes.items():
        yield (player, dealer, usable_ace, action, *successor, chance, float(reward))


def _with_card(hand: Hand, card: int) -> Hand:
    total, usable_ace = hand
    hard = total - 10 * usable_ace + card
    soft = (usable_ace or card == 1) and hard <= 11
    return hard + 10 * soft, soft


@cache
def _drawn_to(lowest: int, hand: Hand) -> dict[Hand, float]:
    """The distribution of the hand after drawing until its sum is at least `lowest`."""
    if hand[0] >= lowest:
        return {hand: 1.0}
    finals: dict[Hand, float] = defaultdict(float)
    for card, chance in _CARDS.items():
        for final, later in _drawn_to(lowest, _with_card(hand, card)).items():
            finals[final] += chance * later
    return finals
