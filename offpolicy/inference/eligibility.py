"""Actions that the logger could not take in some rows, as the propensities alone reveal.

A row's probabilities add up to 1. Say that a test of three arms logs 1/3, and ½ for customers who
cannot get the third. That arm always has 1/3, and no logged propensities make 1 with ½ and 1/3,
while ½ and ½ do. So the log cannot speak for the third arm in those rows, though it shows it in
others. This is looked for on episodes of one step, with few actions and few distinct propensities.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import permutations
from operator import or_
from typing import Any, Self

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints, sum_by
from offpolicy.inference import calibration
from offpolicy.keys import MISSING, KeyIndex
from offpolicy.policy.by_row import ByRow
from offpolicy.policy.distribution import is_full, totals_by_action
from offpolicy.policy.rounding import NOISE, rounding_errors
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Statistic, Sums, derived, pooled_statistic, statistic

_MOST_VALUES, _FIRST_LOOK = 16, 1024
_WHOLE = round(1 / NOISE)


@dataclass(frozen=True)
class Amounts:
    """An `amount` for each of the other columns' keys; None if this test does not suit the log."""

    frame: pl.DataFrame | None

    def merge(self, other: Self) -> Self:
        if self.frame is None or other.frame is None:
            return type(self)(None)
        both = pl.concat([self.frame, other.frame], how="vertical_relaxed")
        both = both.group_by(pl.exclude("amount"), maintain_order=True).sum()
        most = max(column.n_unique() for column in both if column.name not in ("segment", "amount"))
        return type(self)(both if most <= _MOST_VALUES else None)

    def placed(self, positions: Ints, segments: int, buckets: int) -> Self:
        if self.frame is None:
            return self
        return type(self)(self.frame.with_columns(segment=positions[self.frame["segment"]]))


@pooled_statistic
def logged_propensities(rows: Rows) -> Amounts:
    """The number of rows by `action` and `propensity`."""
    if not (coded := _pairs(rows)):
        return Amounts(None)
    pairs, codes = coded
    counts = sum_by(codes, None, pairs.height)
    return Amounts(pairs.with_columns(amount=counts).filter(counts > 0))


@statistic
def wanted_actions(rows: Rows, policy: str) -> Amounts:
    """The policy's probability of each `wanted` action, by `segment`, `action` and `propensity`."""
    episodes, source = rows.episodes, rows.source
    if not (coded := _pairs(rows)):
        return Amounts(None)
    (pairs, codes), target = coded, source.weighting.targets[policy]
    cells = KeyIndex.of(cell := pl.DataFrame({"cell": episodes.segment * pairs.height + codes}))
    groups = cells.codes(cell), len(cells)
    if not (
        found := totals_by_action(source.batch, target, *groups, episodes.counts, _MOST_VALUES)
    ):
        return Amounts(None)
    actions, totals = found
    group, action = totals.nonzero()
    segment, pair = np.divmod(cells.keys["cell"].to_numpy()[group], pairs.height)
    return Amounts(
        pairs[pair].with_columns(
            segment=segment, wanted=actions.gather(action), amount=totals[group, action]
        )
    )


def eligibility_statistics(weighting: Weighting, policy: str) -> list[Statistic[Any]]:
    """Nothing if the log says what the logger could take, or if one number is every propensity."""
    target = weighting.targets[policy]
    is_known = weighting.logger or any(
        column.role == "available" or (column.role == "propensity" and _is_constant(column.source))
        for column in weighting.columns
    )
    # With two actions, the only sign is a propensity of 1, which `support.forgone` counts.
    is_suited = not isinstance(target, ByRow) or 2 < len(target.logged) <= _MOST_VALUES
    is_wanted = is_full(target) and is_suited and not is_known
    return [logged_propensities(), wanted_actions(policy)] if is_wanted else []


def ineligible_mass(sums: Sums, policy: str) -> Floats:
    """By segment, the sum of the policy's probability on actions that its rows rule out."""
    wanted = sums[wanted_actions(policy)].frame if wanted_actions(policy) in sums else None
    if wanted is None or (ruled_out := _ruled_out(sums)).is_empty():
        return np.zeros(len(sums))
    lacking = KeyIndex(ruled_out).codes(wanted["action", "propensity", "wanted"]) != MISSING
    return sum_by(wanted["segment"].to_numpy(), wanted["amount"].to_numpy() * lacking, len(sums))


def _is_constant(source: str | pl.Expr) -> bool:
    return isinstance(source, pl.Expr) and source.meta.is_literal(allow_aliasing=True)


def _pairs(rows: Rows) -> tuple[pl.DataFrame, Ints] | None:
    """Every action of the batch with every propensity, and each row's place among those."""

    def coded() -> tuple[pl.DataFrame, Ints] | None:
        if not rows.episodes.is_one_step:
            return None
        actions = rows.source.batch.frame["action"]
        keys, codes = [], np.zeros(len(actions), np.int64)
        for column in (pl.Series("propensity", rows.source.propensity), actions):
            if not (found := _few_values(column)):
                return None
            keys.append(found[0])
            codes = codes * found[0].height + found[1]
        return keys[0].join(keys[1], how="cross", maintain_order="left_right"), codes

    return rows.shared("actions with propensities", coded)


def _few_values(column: pl.Series) -> tuple[pl.DataFrame, Ints] | None:
    """The distinct values and each row's place among them. The first rows mostly show them all."""
    for seen in (column.head(_FIRST_LOOK), column):
        if len(values := seen.unique().sort()) > _MOST_VALUES:
            break
        # For so few values, comparing is quicker than a lookup.
        places = np.zeros(len(column), np.uint8)
        for place in range(len(values)):
            places += np.uint8(place + 1) * column.eq_missing(values[place : place + 1]).to_numpy()
        if places.all():
            return values.to_frame(), places.astype(np.int64) - 1
    return None


@derived
def _ruled_out(sums: Sums) -> pl.DataFrame:
    """Each logged action and propensity, with each other action that is impossible beside it.

    That is where logged propensities add up to 1 without the other action, but not with it, in
    so many rows that it would have been logged even at its lowest propensity.
    """
    pairs = sums[logged_propensities()].frame
    if pairs is None:
        return pl.DataFrame()
    action = KeyIndex.of(pairs["action",]).codes(pairs["action",])
    propensity, rows = pairs["propensity"].to_numpy(), pairs["amount"].to_numpy()
    units, errors = np.round(propensity * _WHOLE).astype(np.int64), rounding_errors(propensity)
    of_action = [np.flatnonzero(action == each) for each in range(action.max() + 1)]
    slack = round(sum(errors[own].max() + 2 * NOISE for own in of_action) * _WHOLE)

    def found() -> Iterator[tuple[int, int]]:
        for own, other in permutations(of_action, 2):
            rest = _totals(
                units[each] for each in of_action if each is not own and each is not other
            )
            expected = rows[own] * propensity[other].min()
            for pair in own[expected > -np.log(calibration.FALSE_ALARMS)]:
                left = _WHOLE - units[pair]
                is_possible = any(_holds(rest, left - each, slack) for each in units[other])
                if _holds(rest, left, slack) and not is_possible:
                    yield pair, other[0]

    own, other = np.array(list(found()), np.int64).reshape(-1, 2).T
    return pairs[own]["action", "propensity"].with_columns(wanted=pairs["action"].gather(other))


def _totals(choices: Iterable[Ints]) -> int:
    """A set of bits: every sum of at most one number from each of the choices."""
    bits = 1
    for numbers in choices:
        bits = reduce(or_, [bits << number for number in numbers.tolist()], bits)
    return bits


def _holds(bits: int, total: int, slack: int) -> bool:
    low, high = max(int(total) - slack, 0), int(total) + slack
    return high >= 0 and bool(bits >> low & (2 << high - low) - 1)
