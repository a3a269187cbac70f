"""The target's probability on actions that the log cannot speak for.

Those are the actions whose ratio π/μ would exceed the largest that the log shows. Their outcomes
are missing from the estimate, and no diagnostic of the logged weights can reveal that.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from offpolicy.arrays import Flags, Floats, Ints, divide, max_by, sum_by
from offpolicy.inference import calibration
from offpolicy.inference.eligibility import eligibility_statistics
from offpolicy.inference.trust import step_stakes
from offpolicy.policy.kinds import LOGGED
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.common import sample_size
from offpolicy.sums.pair_counts import pair_counts
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, segment_codes, statistic
from offpolicy.sums.totals import Total

_ROUNDING = 1e-5
_MOST_CELLS = 1 << 23


@dataclass(frozen=True, eq=False)
class Unseen:
    """A table's probability in each state on unseen actions: `mass[level[segment], state]`.

    Attributes:
        place: The place of the table's index, and `state_of` the state of each of its pairs.
        segments: The whole log's, by which `level` and `stakes` go.
    """

    level: Ints
    mass: Floats
    place: int
    state_of: Ints
    segments: pl.DataFrame
    stakes: Floats


@statistic
def largest_ratio(rows: Rows, policy: str) -> Total:
    episodes = rows.episodes
    segment = episodes.segment if episodes.segments == 1 else episodes.each_row(episodes.segment)
    return Total(max_by(segment, rows.exact_ratios(policy), episodes.segments), "max")


@statistic
def lost_by_clipping(rows: Rows, policy: str) -> Total:
    """The sum of the most that each episode lost by the cap."""
    episodes = rows.episodes
    highest = np.maximum.reduceat(rows.weights(policy).uncapped.bounded, episodes.starts)
    return episodes.by_segment(episodes.counted(np.maximum(highest - (rows.cap or np.inf), 0.0)))


@statistic
def unseen_mass(rows: Rows, policy: str, unseen: Unseen) -> Total:
    """Σₜ stakeₜ · wₜ₋₁ · mass(sₜ), whose mean is the chance of meeting an unseen action."""
    episodes, states = rows.episodes, unseen.state_of.take(rows.pairs[unseen.place])
    in_the_log = segment_codes(rows.segments, unseen.segments, episodes.segments)
    segment = episodes.each_row(in_the_log[episodes.segment])
    at_risk = unseen.mass[unseen.level[segment], states] * unseen.stakes[segment, episodes.steps]
    reach = rows.weights(policy).reach()
    return episodes.by_segment(episodes.counted(episodes.total(at_risk * reach)))


@statistic
def forgone(rows: Rows, policy: str) -> Total:
    """By step, Σ wₜ₋₁ · (1 − π) over the rows in which the logger had no choice."""
    episodes, source = rows.episodes, rows.source
    forced = rows.shared("forced", lambda: np.flatnonzero(source.propensity >= 1 - _ROUNDING / 10))
    size = episodes.segments * episodes.longest
    if not len(forced):
        return Total(np.zeros((episodes.segments, episodes.longest)))
    episode = episodes.starts.searchsorted(forced, side="right") - 1
    step = forced - episodes.starts[episode]
    reach = rows.weights(policy).reach()[forced]
    others = 1 - source.of(policy)[forced]
    mass = reach * episodes.counts[episode] * np.where(others > _ROUNDING, others, 0.0)
    cell = episodes.segment[episode] * episodes.longest + step
    return Total(sum_by(cell, mass, size).reshape(episodes.segments, -1))


def forgone_share(sums: Sums, case: Case) -> Floats:
    """The chance that an episode departs from a logger that is deterministic there."""
    if forgone(case.policy) not in sums:
        return np.zeros(len(sums))
    at_stake: Floats = (sums[forgone(case.policy)].values * step_stakes(sums, case.logged)).sum(
        axis=1
    )
    return np.minimum(at_stake / sample_size(sums, case), 1.0)


def highest_share(share: Floats, units: Floats, alpha: float) -> Floats:
    """u + z · √(u (1 − u) / n): the chance of an unseen action is itself an estimate."""
    highest: Floats = share - ndtri(alpha / 2) * np.sqrt(divide(share * (1 - share), units))
    return np.minimum(highest, 1.0)


def is_checked(sums: Sums, policy: str, weighting: Weighting) -> bool:
    """Whether the policy is a table, and no state's propensities add up to more than 1."""
    if policy not in weighting.tables or weighting.shares_logger_index(policy):
        return policy in weighting.tables
    visits, _, negated = sums[pair_counts(weighting.place_of(policy))].counted
    lowest = np.where(visits > 0, -negated, 0.0)
    totals = np.bincount(weighting.tables[policy].index.state_of, lowest)
    return bool(totals.max() <= 1 + calibration.ROUNDED_PROPENSITIES)


def support_statistics(
    weighting: Weighting, policy: str, cap: float | None, density: bool
) -> list[Statistic[Any]]:
    wanted: list[Statistic[Any]] = [] if cap is None else [lost_by_clipping(policy)]
    if not density:
        wanted += [forgone(policy), *eligibility_statistics(weighting, policy)]
    if policy in weighting.tables:
        wanted += [largest_ratio(policy), pair_counts(weighting.place_of(policy))]
    return wanted


def unseen_actions(sums: Sums, case: Case, weighting: Weighting) -> Unseen | None:
    """None if the policy is no table, or takes no unseen action in any logged state."""
    if case.policy == LOGGED or case.policy not in weighting.tables:
        return None
    table, place = weighting.tables[case.policy], weighting.place_of(case.policy)
    state_of, target = table.index.state_of, np.fmax(table.probabilities, 0)
    counts = sums[pair_counts(place)].counted
    if weighting.shares_logger_index(case.policy):
        ratios = divide(target, np.fmax(weighting.tables[LOGGED].probabilities, 0), np.inf)
    else:
        ratios = _implied_ratios(target, counts[0], counts[1:], state_of, table.index.action_of < 0)
    largest = sums[largest_ratio(case.policy)].values
    level, mass = _mass_beyond(target, ratios, state_of, largest)
    if not mass[0].take(state_of[counts[0] > 0]).any():
        return None
    return Unseen(level, mass, place, state_of, sums.segments, step_stakes(sums, case.logged))


def _implied_ratios(
    target: Floats, visits: Floats, bounds: Floats, state_of: Ints, is_other: Flags
) -> Floats:
    """π/μ for each pair, as far as logged propensities tell it, and 0 where they do not.

    If they are constant for each pair, a state's unlogged actions share at most 1 − Σ logged
    propensities. If not, an action missing from n visits has at most log(20 · states) / n, with
    95% confidence over all states. `is_other` marks the pairs that pool unlisted actions.
    """
    states, propensity = int(state_of[-1]) + 1, np.maximum(bounds[0], 0)
    varies = propensity > -bounds[1] * (1 + _ROUNDING)
    is_constant = not (varies & ~is_other).any()
    room = 1 - sum_by(state_of, propensity, states) if is_constant else np.ones(states)
    if not is_constant or visits[is_other].any():
        room = np.minimum(room, divide(np.log(20 * states), sum_by(state_of, visits, states), 1.0))
    unlogged = sum_by(state_of, np.where(visits == 0, target, 0.0), states)
    shared = divide(unlogged, np.maximum(room, 0) + _ROUNDING).take(state_of)
    # Whatever their mass, actions for which there is no room at all are unsupported.
    shared[(room <= _ROUNDING).take(state_of)] = np.inf
    return np.where(visits == 0, shared, divide(target, propensity) * is_constant)


def _mass_beyond(
    target: Floats, ratios: Floats, state_of: Ints, largest: Floats
) -> tuple[Ints, Floats]:
    """Each segment's level, and by level and state the mass on ratios above the segment's largest.

    With many segments, the levels are rounded down.
    """
    levels, states = np.unique(largest), int(state_of[-1]) + 1
    levels = levels[:: -(-len(levels) // max(1, _MOST_CELLS // len(target)))]
    beyond = np.flatnonzero((ratios > levels[0] * (1 + _ROUNDING)) & (target > 0))
    shares = (target[beyond] * (ratios[beyond] > level * (1 + _ROUNDING)) for level in levels)
    mass = np.array([np.bincount(state_of[beyond], each, states) for each in shares], np.float64)
    return levels.searchsorted(largest, side="right") - 1, mass
