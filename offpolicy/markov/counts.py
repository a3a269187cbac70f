"""The first pass: all that a tabular model needs to know of the log."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from offpolicy.arrays import Floats, Ints, sum_by
from offpolicy.compiled import compiled
from offpolicy.learners.fates import ENDED, MOVED, UNHEARD
from offpolicy.markov.history import DECAY, departure
from offpolicy.markov.moves import Moves, require_room
from offpolicy.markov.steps import Cells, Steps, read_only, steps_of
from offpolicy.policy.unsupported import differs_by_row, unsupported
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import statistic
from offpolicy.sums.totals import Total, scattered


class Tally(NamedTuple):
    """By cell, sums over its rows, each of which counts u: its sample weight s, or else sρ.

    Attributes:
        visits, squares: Σu and Σu²; `rows` and `row_squares` are the same of s.
        starts: Σs of the episodes' first rows.
        heard: Σu of the rows of which the log tells whether they ended the episode.
        going_on: Of those that did not, and `moved` of those whose next state is logged.
        step, departure, drift: Σut, and likewise for the terms of `history`.
    """

    visits: Floats
    squares: Floats
    rows: Floats
    row_squares: Floats
    starts: Floats
    reward: Floats
    reward_squares: Floats
    heard: Floats
    going_on: Floats
    moved: Floats
    step: Floats
    step_squares: Floats
    departure: Floats
    drift: Floats
    drift_squares: Floats

    def without(self, last: Floats) -> "Tally":
        """As if the rows of `LastSteps` had told nothing of what follows."""
        heard, going_on = (
            np.where(total - part > 1e-9 * part, total - part, 0.0)
            for total, part in zip((self.heard, self.going_on), last.reshape(-1, 2).T, strict=True)
        )
        return self._replace(heard=heard, going_on=going_on)


_WIDTH = len(Tally._fields)


@dataclass(frozen=True)
class LastSteps:
    """What the rows at the greatest step add to `heard` and `going_on`, by segment and cell."""

    length: int
    sums: Floats

    def merge(self, other: Self) -> Self:
        if self.length == other.length:
            return replace(self, sums=self.sums + other.sums)
        return self if self.length > other.length else other

    def placed(self, positions: Ints, segments: int, buckets: int) -> Self:
        return replace(self, sums=scattered(self.sums, positions, segments, 0.0))


@statistic
def counts(rows: Rows, policy: str, metric: Metric, cells: Cells) -> tuple[Moves, Total, LastSteps]:
    """The moves, the `Tally` by segment and cell, and the part of it that a horizon may void."""
    episodes, segments = rows.episodes, rows.episodes.segments
    require_room(segments, cells)
    steps = steps_of(rows, policy, metric, cells)
    state_of = np.arange(cells.size)
    if isinstance(cells.codes, int):
        state_of = rows.source.weighting.indexes[cells.codes].state_of
    tally, last = (np.zeros((segments, cells.size, width)) for width in (_WIDTH, 2))
    is_weighted = len(steps.weight) or len(steps.discount) or (steps.by_ratio and len(steps.ratio))
    keys, weights = np.empty(len(episodes), np.int64), np.empty(len(episodes) if is_weighted else 0)
    where = read_only(episodes.segment), read_only(state_of), cells.states, episodes.longest
    moved = _count(steps, *where, tally, last, keys, weights)
    moves = Moves(cells, segments, ((keys[:moved], weights[:moved] if is_weighted else None),))
    return moves.tidied(), Total(tally), LastSteps(episodes.longest, last)


@statistic
def unsupported_by_state(rows: Rows, policy: str, metric: Metric, cells: Cells) -> Total:
    """Σs times the policy's probability on the actions that the logger cannot take in that row."""
    episodes, weighting = rows.episodes, rows.source.weighting
    target, steps = weighting.targets.get(policy), steps_of(rows, policy, metric, cells)
    if target is None or not differs_by_row(target, weighting.logger):
        return Total(np.zeros((episodes.segments, cells.size)))
    mass = unsupported(rows.source.batch, target, weighting.logger)
    cell = episodes.each_row(episodes.segment * cells.size) + steps.cell
    mass = mass * steps.weight if len(steps.weight) else mass
    return Total(sum_by(cell, mass, episodes.segments * cells.size).reshape(-1, cells.size))


@compiled
def _count(
    steps: Steps,
    segments: Ints,
    state_of: Ints,
    states: int,
    longest: int,
    tally: Floats,
    last: Floats,
    keys: Ints,
    weights: Floats,
) -> int:
    """Fills the last four, and returns the number of moves."""
    starts, lengths, cells, rewards, fates, ratios, sample_weights, discounts, by_ratio = steps
    moved = 0
    for episode in range(len(starts)):
        segment, drift = segments[episode], 0.0
        own = sample_weights[starts[episode]] if len(sample_weights) else 1.0
        for step in range(lengths[episode]):
            row = starts[episode] + step
            cell, reward, fate = cells[row], rewards[row], fates[row]
            ratio = ratios[row] if len(ratios) else 1.0
            u, change = own * ratio if by_ratio else own, departure(ratio)
            heard = u * (fate != UNHEARD)
            going_on = heard * (fate != ENDED)
            terms = (
                u, u * u, own, own * own, own * (step == 0),
                u * reward, u * reward * reward,
                heard, going_on, u * (fate == MOVED),
                u * step, u * step * step, u * change, u * drift, u * drift * drift,
            )  # fmt: skip
            for column in range(_WIDTH):
                tally[segment, cell, column] += terms[column]
            drift = DECAY * drift + change
            if step == longest - 1:
                last[segment, cell, 0] += heard
                last[segment, cell, 1] += going_on
            if fate == MOVED and u > 0:
                keys[moved] = (segment * len(state_of) + cell) * states + state_of[cells[row + 1]]
                if len(weights):
                    weights[moved] = u * discounts[row] if len(discounts) else u
                moved += 1
    return moved
