"""The second pass: what each row adds to the model's error, and the tests of the assumption.

A row of cell c moves the value by its Bellman residual, times how often the policy comes there:

    e = Σₜ dₜ(c) · [r + γ Vₜ₊₁(s′) − Qₜ(c)] / N(c)

That is the influence function of the fitted model (Kallus & Uehara, 2020). If the state is Markov,
nothing in the episode's past predicts either part of that residual, the reward's or the move's.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints
from offpolicy.compiled import vectorised
from offpolicy.learners.fates import ENDED, MOVED, UNHEARD
from offpolicy.markov.history import DECAY, MOST_RATIO, PARTS, TERMS, VALUE_DECAY, departure
from offpolicy.markov.steps import Cells, Steps, read_only, steps_of
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import segment_codes, statistic
from offpolicy.sums.totals import Total

CELL = np.dtype(
    [
        (name, np.float64)
        for name in (
            # The means of the reward, of going on, and of the next value if the episode does.
            *("reward", "going_on", "ahead"),
            # The influence of one row's residual in each of those.
            *("per_row", "per_heard", "per_move"),
            # 1 over the deviation of each part of the residual.
            *("reward_scale", "move_scale"),
            # The means of the terms of the history; the state's V₀, standardised; and its code.
            *("drift", "departure", "step", "value_before", "value", "state"),
        )
    ]
)
EPISODES, START, RETURN, ERROR, DRIFT, STEP, WEIGHT, TESTS = range(8)
"""The sums for each bucket: Σs, ΣsV₀, ΣsG, Σe, Σez, Σet and Σd / N, and from there on the tests."""
SUMS = TESTS + len(PARTS) * len(TERMS)


class Tables(NamedTuple):
    """A fitted model, by segment and then by cell or state.

    Attributes:
        shares: How a state's visits are spread over the stretches of the horizon.
        ahead: The value of arriving in a state, in each stretch.
        piece: By segment, the steps of the pieces that a stream is cut into.
        last_step: The step of a horizon, whose rows tell nothing of what follows; or else -1.
    """

    cells: np.ndarray
    start: Floats
    shares: Floats
    ahead: Floats
    piece: Ints
    last_step: int
    gamma: float


@dataclass(frozen=True, eq=False)
class Fit:
    """The tables for the whole log's `segments`, and how many buckets the units fall into."""

    tables: Tables
    segments: pl.DataFrame
    buckets: int


@statistic
def influences(rows: Rows, policy: str, metric: Metric, cells: Cells, fit: Fit) -> Total:
    """By segment, bucket of independent units, and sum."""
    episodes = rows.episodes
    assert episodes.unit is not None
    sums = np.zeros((episodes.segments, fit.buckets, SUMS))
    in_the_log = segment_codes(rows.segments, fit.segments, episodes.segments)
    bucket = (episodes.unit & np.uint64(fit.buckets - 1)).view(np.int64)
    by_episode = episodes.segment, in_the_log[episodes.segment], bucket, rows.returns(metric)
    place, segment, bucket, returns = map(read_only, by_episode)
    steps = steps_of(rows, policy, metric, cells)
    _add(steps, fit.tables, place, segment, bucket, returns, sums)
    return Total(sums)


@vectorised
def _add(
    steps: Steps,
    tables: Tables,
    segments: Ints,
    in_the_log: Ints,
    buckets: Ints,
    returns: Floats,
    sums: Floats,
) -> None:
    starts, lengths, codes, rewards, fates, ratios, sample_weights, discounts, by_ratio = steps
    cells, start_values, shares, ahead, pieces, last_step, gamma = tables
    for episode in range(len(starts)):
        place, segment, bucket = segments[episode], in_the_log[episode], buckets[episode]
        own = sample_weights[starts[episode]] if len(sample_weights) else 1.0
        cell = cells[segment, codes[starts[episode]]]
        sums[place, bucket, EPISODES] += own
        sums[place, bucket, START] += own * start_values[segment, int(cell.state)]
        sums[place, bucket, RETURN] += own * returns[episode]
        drift, before, earlier, piece_end = 0.0, cell.value_before, 0.0, pieces[segment]
        for step in range(lengths[episode]):
            row = starts[episode] + step
            cell, fate = cells[segment, codes[row]], fates[row]
            ratio = ratios[row] if len(ratios) else 1.0
            u = own * ratio if by_ratio else own
            if step == piece_end:
                bucket, piece_end = (bucket + 1) % sums.shape[1], piece_end + pieces[segment]

            is_heard = fate != UNHEARD and step != last_step
            reward, move = rewards[row] - cell.reward, 0.0
            survival = ((fate != ENDED) - cell.going_on) * cell.ahead * is_heard
            if fate == MOVED:
                state, following = int(cell.state), int(cells[segment, codes[row + 1]].state)
                for level in range(shares.shape[2]):
                    move += shares[segment, state, level] * ahead[segment, following, level]
                move = move * (discounts[row] if len(discounts) else gamma) - cell.ahead
            error = u * (cell.per_row * reward + cell.per_heard * survival + cell.per_move * move)
            sums[place, bucket, ERROR] += error
            sums[place, bucket, DRIFT] += error * (drift - cell.drift)
            sums[place, bucket, STEP] += error * (step - cell.step)
            sums[place, bucket, WEIGHT] += u * cell.per_row

            surprise, change = before - cell.value_before, departure(ratio)
            earlier = VALUE_DECAY * earlier + surprise
            chosen = 0.0 if by_ratio else change - cell.departure
            terms = drift - cell.drift, surprise, earlier, step - cell.step, chosen
            stake = u if by_ratio else u * min(ratio, MOST_RATIO)
            reward *= stake * cell.reward_scale
            move = (survival + move) * stake * cell.move_scale
            for term in range(len(terms)):
                sums[place, bucket, TESTS + term] += reward * terms[term]
                sums[place, bucket, TESTS + len(terms) + term] += move * terms[term]
            drift, before = DECAY * drift + change, cell.value
