"""The study's tabular problems. Each takes the name of what it hides, if anything."""

import numpy as np
from scipy.stats import poisson

from benchmarks.long.worlds import World


def softly(actions, count, epsilon):
    return (1 - epsilon) * np.eye(count)[actions] + epsilon / count


def evenly(states, *shares):
    return np.tile(shares, (states, 1))


def machine(hidden=None):
    """A machine wears through 10 grades, and is run, serviced or replaced.

    Hidden: its `make`, which sets how fast it wears; or the `strain` that services leave behind.
    """
    grades, kinds = 10, {None: 1, "make": 2, "strain": 4}[hidden]

    def step(state, action):
        kind, grade = divmod(state, grades)
        wears, kinds_next = 0.3, [(1.0, kind)]
        if hidden == "make":
            wears = (0.15, 0.45)[kind]
        if hidden == "strain":
            wears += 0.06 * kind
            kinds_next = [(0.7, kind), (0.3, (max(kind - 1, 0), min(kind + 1, 3), 0)[action])]
        reward = (1 - (grade / grades) ** 2, 0.5, -2.0)[action]
        moves = (
            [(wears, min(grade + 1, grades - 1)), (1 - wears, grade)],
            [(0.5, max(grade - 2, 0)), (0.5, grade)],
            [(1.0, 0)],
        )[action]
        return [(p * q, k * grades + g, reward) for p, g in moves for q, k in kinds_next]

    start = np.arange(grades * kinds) % grades < 3
    start &= np.arange(grades * kinds) < (grades if hidden == "strain" else np.inf)
    target = softly(np.digitize(np.arange(grades), [3, 8]), 3, 0.05)
    return World.of(step, start, evenly(grades, 0.8, 0.12, 0.08), target, noise=0.3)


def shop(hidden=None, weekly=False):
    """A shelf for 12 items, orders of 0, 3 or 6, and Poisson demand. The target is deterministic.

    Hidden: a `season` of high demand that comes and goes, or each shop's own `margin`. With
    `weekly`, the day of the week is in the state, which makes the chain periodic.
    """
    shelf, kinds = 13, 7 if weekly else 2 if hidden else 1

    def step(state, action):
        kind, stock = divmod(state, shelf)
        held, rate, kinds_next = min(stock + 3 * action, shelf - 1), 2.5, [(1.0, kind)]
        if hidden == "season":
            rate, kinds_next = (2.0, 3.0)[kind], [(0.95, kind), (0.05, 1 - kind)]
        if weekly:
            rate, kinds_next = 2.0 + 2 * (kind >= 5), [(1.0, (kind + 1) % 7)]
        chances = np.append(poisson.pmf(np.arange(held), rate), poisson.sf(held - 1, rate))
        cost = 2 * action + (action > 0) + 0.1 * held - (kind - 0.5) * (hidden == "margin")
        return [
            (p * q, k * shelf + held - sold, 2 * sold - cost)
            for sold, p in enumerate(chances)
            for q, k in kinds_next
        ]

    states = shelf * (7 if weekly else 1)
    target = softly(2 - np.digitize(np.arange(states) % shelf, [3, 4]), 3, 0.0)
    start = np.arange(shelf * kinds) % shelf == 4
    return World.of(step, start, evenly(states, 0.45, 0.35, 0.2), target)


def maze(hidden=None):
    """A slippery 6 × 6 floor with three pits and a goal that pays 1. Hidden: worn `tyres`."""
    side, pits, ways = 6, (9, 19, 28), ((0, 1), (1, 0), (0, -1), (-1, 0))

    def step(state, action):
        kind, place = divmod(state, side * side)
        slips = (0.15, 0.45)[kind] if hidden else 0.3
        for way, (down, right) in enumerate(ways):
            row, column = np.clip(np.add(divmod(place, side), (down, right)), 0, side - 1)
            to = int(row * side + column)
            ends = to in pits or to == side * side - 1
            chance = slips / 4 + (1 - slips) * (way == action)
            yield chance, None if ends else kind * side * side + to, float(to == side * side - 1)

    row, column = np.divmod(np.arange(side * side), side)
    best = np.where(column == side - 1, 1, np.where((row == 1) & (column < 4), 3, 0))
    start = np.arange(side * side * (2 if hidden else 1)) % (side * side) == 0
    return World.of(step, start, softly(best, 4, 0.85), softly(best, 4, 0.02))


def adverts(hidden=None, rate=1.0):
    """Interest in 6 levels, and an advert or none at each step. The target mostly shows it.

    Hidden: `fatigue`, which builds over some ten adverts; `slow fatigue`, over a hundred; or a
    `cliff`, at which users leave after 12 adverts in a row. The logger all but never shows as many.
    """
    levels, kinds = 6, {None: 1, "cliff": 13}.get(hidden, 8)
    pace = 0.05 if hidden == "slow fatigue" else 0.4

    def step(state, shown):
        kind, level = divmod(state, levels)
        click, kinds_next = rate * shown * (0.08 + 0.04 * level), [(1.0, 0)]
        if hidden == "cliff" and kind == 12:
            return [(1.0, None, 0.0)]
        if hidden == "cliff":
            kinds_next = [(1.0, (kind + 1) * shown)]
        elif hidden:
            click *= 1 - 0.08 * kind
            kinds_next = [(1 - pace, kind), (pace, int(np.clip(kind + 2 * shown - 1, 0, 7)))]
        rises = 0.2 - 0.04 * shown
        moves = (rises, min(level + 1, levels - 1)), (0.2, max(level - 1, 0)), (0.8 - rises, level)
        return [
            (p * q * c, k * levels + to, reward + 0.03 * level * (rate == 1))
            for p, to in moves
            for q, k in kinds_next
            for c, reward in ((click, 1.0), (1 - click, 0.0))
        ]

    start = np.arange(levels * kinds) < levels
    return World.of(step, start, evenly(levels, 0.72, 0.28), evenly(levels, 0.08, 0.92))


def subscribers(hidden=None, churn=1.0, timed=False, target=None):
    """Engagement in 5 levels, a full or a reduced price, and churn. Hidden: `loyalty`.

    If `timed`, the steps are visits, and the less engaged take longer to come back.
    """
    levels = 5

    def step(state, reduced):
        kind, level = divmod(state, levels)
        leaves = churn * (0.14 - 0.025 * level) * (1 - 0.5 * reduced)
        leaves *= (0.4, 1.6)[kind] if hidden else 1
        rises, price = 0.15 + 0.2 * reduced, 10 - 4 * reduced + 0.5 * level
        moves = (rises, min(level + 1, levels - 1)), (0.2, max(level - 1, 0)), (0.8 - rises, level)
        stays = [((1 - leaves) * p, kind * levels + to, price) for p, to in moves]
        return [(leaves, None, price), *stays]

    target = softly(np.array([1, 1, 1, 0, 0]), 2, 0.05) if target is None else target
    start, pause = np.tile([1, 2, 3, 2, 1], 2 if hidden else 1), np.array([12.0, 8, 5, 3, 2])
    logger = evenly(levels, 0.75, 0.25)
    return World.of(step, start, logger, target, noise=1.0, pause=pause if timed else None)
