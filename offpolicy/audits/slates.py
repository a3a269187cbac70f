"""Tests of a click model: the slots that it says do not matter must not predict the reward.

A slot's ratio ρ has a mean of 1. So if a reward does not depend on slot u, weighing it by ρᵤ − 1
gives a mean of 0, and anything else estimates the bias that the model brings. Rewards are taken
about the mean of their slot and item, since lists without repeats tie the slots together. If a
list is logged only as far as it was scrolled, its length must not depend on its items either.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import stdtrit

from offpolicy.arrays import Floats, Ints, divide, sum_by
from offpolicy.audits.base import Audit, Objection, Setting
from offpolicy.hashing import stable_hash
from offpolicy.inference import calibration
from offpolicy.logs.hints import hint
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, pooled_statistic
from offpolicy.sums.totals import Total

_BUCKETS, _ITEMS, _SLOTS = 64, 256, 16
_LARGEST_WEIGHT = 1e20
# Independent draws would leave so many expected repeats unseen in one log of three million.
_MISSING_REPEATS = 15

_USE_CASCADE = "Use slate='cascade', with each item's probability given the items above it."
_WHOLE_LISTS = (
    "Evaluate whole lists: leave out slate, put the page's reward in its last row, and give each "
    "item's probability given the items above it."
)


@pooled_statistic
def interference(rows: Rows, policy: str, metric: Metric, slate: str, action: str | None) -> Total:
    """By side, cell and bucket: Σw, Σwr, Σwx and Σwxr, where x is Σ(ρ − 1) above or below."""
    episodes, rewards = rows.episodes, rows.rewards(metric)
    gaps = _gaps(rows, policy)
    above = episodes.running_sum(gaps) - gaps
    if slate == "additive":
        pages = episodes.each_row(rows.returns(metric))
        return _cross_sums(rows, None, _counts(rows), pages, [above * gaps])
    below = episodes.each_row(episodes.total(gaps)) - above - gaps
    weights = rows.weights(policy).by_row.capped(_LARGEST_WEIGHT).bounded
    if slate == "cascade":
        return _cross_sums(rows, None, weights, rewards, [below])
    return _cross_sums(rows, action, weights, rewards, [below, above])


@pooled_statistic
def scrolling(rows: Rows, policy: str) -> Total:
    """The same sums, with x = ρ − 1 of the slot itself, and the number of slots below it for r."""
    episodes = rows.episodes
    below = episodes.each_row(episodes.lengths - 1.0) - episodes.steps
    return _cross_sums(rows, None, _counts(rows), below, [_gaps(rows, policy)])


def _gaps(rows: Rows, policy: str) -> Floats:
    return rows.own(policy, "gaps", lambda: rows.ratios(policy) - 1)


def _counts(rows: Rows) -> Floats:
    return rows.shared("row counts", lambda: rows.episodes.each_row(rows.episodes.counts))


def _cross_sums(
    rows: Rows, action: str | None, weights: Floats, rewards: Floats, sides: list[Floats]
) -> Total:
    slot, cells = _bucketed_cells(rows, action)

    def summed(factor: Floats) -> list[Floats]:
        return [
            sum_by(slot, x, cells * _BUCKETS).reshape(cells, -1) for x in (factor, factor * rewards)
        ]

    plain = summed(weights)
    return Total(np.array([plain + summed(weights * side) for side in sides]))


@pooled_statistic
def neighbours(rows: Rows, action: str) -> tuple[Total, Total]:
    """The rows by slot and item, and how often an item follows itself."""
    (cell, cells), episodes = _cells(rows, action), rows.episodes
    items = hint(rows.source.batch, action)
    repeats = (items[1:].eq_missing(items[:-1]).to_numpy() & episodes.continues).sum()
    return Total(sum_by(cell, None, cells).reshape(-1, _ITEMS)), Total(np.array([float(repeats)]))


def _cells(rows: Rows, action: str | None) -> tuple[Ints, int]:
    """Each row's slot and item. Far slots and many items share cells."""
    slot = np.minimum(rows.episodes.steps, _SLOTS - 1)
    if action is None:
        return slot, _SLOTS
    items = rows.shared(
        ("items", action), lambda: stable_hash(hint(rows.source.batch, action).to_frame())
    )
    return slot * _ITEMS + (items % _ITEMS).view(np.int64), _SLOTS * _ITEMS


def _bucketed_cells(rows: Rows, action: str | None) -> tuple[Ints, int]:
    """Each row's cell and its list's bucket, as one code, and the number of cells."""

    def coded() -> tuple[Ints, int]:
        cell, cells = _cells(rows, action)
        return cell * _BUCKETS + rows.episodes.each_row(_buckets(rows)), cells

    return rows.shared(("bucketed cells", action), coded)


@pooled_statistic
def crowding(rows: Rows, metric: Metric) -> Total:
    """By bucket: the lists, Σ rₜrᵤ over their pairs of different slots, and Σr of each slot."""
    episodes = rows.episodes
    rewards = rows.rewards(metric) * (episodes.steps < _SLOTS)
    pairs = episodes.total(rewards) ** 2 - episodes.total(rewards * rewards)
    bucket, (cell, _) = _buckets(rows), _bucketed_cells(rows, None)
    by_slot = sum_by(cell, _counts(rows) * rewards, _SLOTS * _BUCKETS)
    lists = [sum_by(bucket, x, _BUCKETS) for x in (episodes.counts, episodes.counted(pairs))]
    return Total(np.vstack([*lists, by_slot.reshape(_SLOTS, -1)]))


def _buckets(rows: Rows) -> Ints:
    assert rows.episodes.unit is not None
    return (rows.episodes.unit % _BUCKETS).view(np.int64)


def _outcomes(setting: Setting, case: Case) -> list[Metric]:
    """A ratio rests on the click model for its denominator too."""
    return [each for each in (case.metric, case.metric.per) if each and setting.slate]


def _statistics(setting: Setting, case: Case) -> list[Statistic[Any]]:
    outcomes = _outcomes(setting, case)
    return [each for metric in outcomes for each in _wanted(setting, case.policy, metric)]


def _wanted(setting: Setting, policy: str, metric: Metric) -> list[Statistic[Any]]:
    assert setting.slate
    action = setting.hints.action.name if setting.hints.action else None
    own: list[Statistic[Any]] = [interference(policy, metric, setting.slate, action)]
    if setting.slate == "independent":
        return [*own, crowding(metric)]
    return [*own, neighbours(action)] if action and setting.slate == "additive" else own


def _objections(sums: Sums, setting: Setting, case: Case) -> Iterator[Objection]:
    for metric in _outcomes(setting, case):
        yield from _contradictions(sums, setting, _wanted(setting, case.policy, metric))


def _contradictions(
    sums: Sums, setting: Setting, wanted: list[Statistic[Any]]
) -> Iterator[Objection]:
    sides, found = sums[wanted[0]].values, []
    if setting.slate == "additive":
        is_tied = _is_plain(sides[0, 2].sum(axis=0), 0.0) or _lacks_repeats(sums, wanted)
        found += ["the logger did not fill the slots independently"] * is_tied
        interact = _is_biased(sides[0], calibration.Z_INTERACTION)
        found += ["the items' effects on the reward do not add up"] * interact
    else:
        found += ["a slot's reward depends on the items below it"] * _is_biased(sides[0])
    way_out = _WHOLE_LISTS if found else _USE_CASCADE
    if setting.slate == "independent" and (
        _is_biased(sides[1]) or _is_crowded(sums[wanted[1]].values)
    ):
        found.append("a slot's reward depends on the other slots")
    if found:
        yield _objection(setting, found[0], way_out)


def _objection(setting: Setting, evidence: str, way_out: str) -> Objection:
    words = f"The log contradicts slate={setting.slate!r}: {evidence}. {way_out}"
    return Objection("click_model", None, words, "suit")


def _is_biased(side: Floats, limit: float | None = None) -> bool:
    weight, total, others, products = side
    means, leans = (divide(x.sum(axis=1), weight.sum(axis=1))[:, None] for x in (total, others))
    bias = (products - means * others - leans * (total - means * weight)).sum(axis=0)
    return _is_plain(bias, calibration.SLATE_SLACK * np.abs(total.sum(axis=1)).sum(), limit)


def _is_crowded(by_bucket: Floats) -> bool:
    """Whether rewards in one list exclude each other. Unlike visitors do the opposite."""
    lists, pairs, by_slot = by_bucket[0], by_bucket[1], by_bucket[2:]
    means = by_slot.sum(axis=1) / lists.sum()
    others = means.sum() - means
    covariance = pairs - 2 * others @ by_slot + lists * (others @ means)
    slack = calibration.SLATE_SLACK * np.abs(by_slot.sum(axis=1)).sum()
    return bool(covariance.sum() < 0) and _is_plain(covariance, slack * np.abs(means).sum())


def _is_plain(by_bucket: Floats, slack: float, limit: float | None = None) -> bool:
    """Products of ratios are skewed, so by default the limit is a tenth of the usual rate's."""
    error = np.sqrt(_BUCKETS * by_bucket.var(ddof=1))
    limit = limit or -stdtrit(_BUCKETS - 1, calibration.FALSE_ALARMS / 20)
    return bool(abs(by_bucket.sum()) > max(limit * error, slack, 1e-9))


def _lacks_repeats(sums: Sums, wanted: list[Statistic[Any]]) -> bool:
    """Whether no item ever follows itself, though neighbouring slots show the same items."""
    if len(wanted) < 2:
        return False
    counts, repeats = (each.values for each in sums[wanted[1]])
    shares = divide(counts[:-2], counts[:-2].sum(axis=1, keepdims=True))
    expected, by_chance = (shares * counts[1:-1]).sum(), counts[1:-1].sum() / _ITEMS
    return bool(not repeats.any() and expected - 4 * by_chance > _MISSING_REPEATS)


def _length_statistics(setting: Setting, case: Case) -> list[Statistic[Any]]:
    return [scrolling(case.policy)] * (setting.slate in ("independent", "additive"))


def _length_objections(sums: Sums, setting: Setting, case: Case) -> Iterator[Objection]:
    for wanted in _length_statistics(setting, case):
        if _is_biased(sums[wanted].values[0]):
            yield _objection(setting, "where a list ends depends on its items", _USE_CASCADE)


SLATES = Audit(_statistics, _objections)
SCROLLING = Audit(_length_statistics, _length_objections)
"""Its fault also moves the mean weight, so it is told before the propensities are blamed."""
