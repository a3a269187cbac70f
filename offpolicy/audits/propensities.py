"""The identity that true propensities μ satisfy: 1{A = a} / μ has a mean of at most 1.

It holds for each action a, among any rows that are chosen by what was known before the action:
all rows, a state's, those of a period, and those in which a was also the previous action. It
follows that a policy's weights have a mean of at most 1.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import bdtrc

from offpolicy.arrays import Floats, sum_by
from offpolicy.audits import scores
from offpolicy.audits.base import Audit, Objection, Setting
from offpolicy.audits.scores import Scores
from offpolicy.audits.strata import PERIODS, Clock, strata
from offpolicy.errors import described
from offpolicy.inference import calibration
from offpolicy.inference.estimate import z_limit
from offpolicy.inference.trust import plain_trust
from offpolicy.policy.fitted_logger import FittedLogger
from offpolicy.sums.pair_counts import pair_counts
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, derived, pooled_statistic

_LEAST_PROPENSITY = 1e-100
_OF_THE_ACTION_TAKEN = (
    "A propensity is the logger's probability of the action that was taken, with all its digits. "
    "If the column holds the chance of one action in every row, such as P(treated), give it as "
    "behavior=op.policies.probabilities({{1: COLUMN}}, rest=0) (--behavior-probabilities 1=COLUMN "
    "--behavior-probabilities 0=rest). If rows were filtered by their action or outcome, keep all, "
    "or give their sample weights. If column {!r} is not the logger's action, or the state was not "
    "known before it, name the right one or rename it."
)
_IN_SOME_STATES = ", in some states"
_MEAN_WEIGHT = (
    "The mean weight is {:.3g}, and true probabilities cannot take it above 1. Check the "
    "propensities (rounded, or those of one action in every row?), that the policy's column holds "
    "its probability of the logged action (for recommended actions use --chosen), and that no "
    "decision fills several rows."
)
_IN_SOME_SEGMENTS = (
    "In some segments the mean weight is above 1, which true propensities cannot bring about. "
    "Whatever sets those segments apart would be taken for an effect of the action. If the logger "
    "treated them differently, give each its own propensities, or if those are estimated, add the "
    "--by columns to the state or the features. Leave out a column that the action can change."
)
_POOR_FIT = (
    "The logger could not be fitted well enough: some actions occur more often than their fitted "
    "propensities allow. Log more rows, group rare actions, or log the propensities."
)
_REPEATS = (
    "Within episodes, actions repeat {:.3g} times as often as their propensities allow, so one "
    "decision fills several rows, as after a join, or an arm is assigned once for a whole episode. "
    "Keep one row for each decision, and add up its rewards."
)
_DRIFT = (
    "The logger changed during the log: in its {} part, action {} is {:.3g} times as frequent as "
    "the estimated propensities allow. Anything else that changed would be taken for an effect of "
    "the action. Log the propensities, or add the period to the state. If the rows are merely "
    "sorted, shuffle them or name their time with --time."
)


def _inverse(propensity: Floats) -> tuple[Floats, Floats]:
    inverse = 1 / np.maximum(propensity, _LEAST_PROPENSITY)
    return inverse, inverse * inverse


def _lean(propensity: Floats) -> tuple[Floats, Floats]:
    """The rarer action may be missing from the log, so its share of the variance is put in."""
    rest, lean = 1 - propensity, propensity - 0.5
    return rest * lean, np.maximum(rest, propensity) * rest * lean * lean


@pooled_statistic
def inverse_propensities(rows: Rows, action: str) -> tuple[Scores, Scores, Scores]:
    """1/μ; the same where an action repeats; and the score of two actions.

    With two actions μ gives the chance of both, and (1 − μ)(μ − ½) has a mean of exactly 0.
    """
    by_action, two = Scores.of_propensity(rows, action, _inverse), Scores.none()
    if by_action.sums is not None and by_action.actions.drop_nulls().height <= 2:
        two = Scores.of_propensity(rows, action, _lean)
    return by_action, Scores.of_repeats(rows, action, _LEAST_PROPENSITY), two


@pooled_statistic
def stratified(rows: Rows, action: str, state: tuple[str, ...], clock: Clock | None) -> Scores:
    """1/μ by groups of states, by periods, or by both."""
    inverse, squares = rows.shared("1/μ", lambda: _inverse(rows.source.propensity))
    return Scores.of(rows, action, inverse, strata=strata(rows, state, clock), squares=squares)


def _counts_pairs(setting: Setting, case: Case) -> bool:
    """Whether rows are independent, count alike, and are counted by state for a table."""
    widths = [len(index.state) for index in setting.weighting.indexes]
    is_plain = not (case.clustered or setting.has_sample_weights or setting.horizon)
    return is_plain and len(setting.hints.state) in widths and not setting.weighting.logger


def _statistics(setting: Setting, case: Case) -> list[Statistic[Any]]:
    if not (action := setting.hints.action):
        return []
    state = tuple(column.name for column in setting.hints.state)
    wanted = [(each, clock) for clock in setting.clocks for each in dict.fromkeys([(), state])]
    by_state = [(state, None)] * (bool(state) and not _counts_pairs(setting, case))
    others = (stratified(action.name, *strata) for strata in [*by_state, *wanted])
    return [inverse_propensities(action.name), *others]


def _objections(sums: Sums, setting: Setting, case: Case) -> Iterator[Objection]:
    is_fitted = isinstance(setting.weighting.logger, FittedLogger)
    for found in _found(sums, setting, case):
        is_misfit = is_fitted and found.rule in ("mean_weight", "impossible_propensity")
        yield (
            replace(found, rule="poor_fit", message=_POOR_FIT, kind="suit") if is_misfit else found
        )


def for_the_whole_log(of_segments: Iterable[Objection]) -> list[Objection]:
    """Segments' wrong propensities can cancel in the whole log's tests, and still bias it."""
    faults = (each for each in of_segments if each.rule in ("mean_weight", "poor_fit"))
    return [replace(each, message=_IN_SOME_SEGMENTS, where=True) for each in faults]


def _found(sums: Sums, setting: Setting, case: Case) -> Iterator[Objection]:
    labels = [c.label for c in setting.weighting.columns if c.role.endswith("propensity")]
    column = next(iter(labels), None)
    yield from (Objection(rule, column, text) for rule, text in _broken(sums, setting, case.logged))
    trust = plain_trust(sums, case, np.zeros(len(sums)))
    is_high = trust.mean_weight > 1 + calibration.PROPENSITY_SLACK
    if (where := is_high & (trust.z > z_limit(len(sums)))).any():
        words = _MEAN_WEIGHT.format(trust.mean_weight[where].max())
        yield Objection("mean_weight", column, words, where=where)


@derived
def _broken(sums: Sums, setting: Setting, case: Case) -> list[tuple[str, str]]:
    if not (action := setting.hints.action):
        return []
    overall, *others = _statistics(setting, case)
    inverse, repeated, two = sums[overall]
    if inverse.actions.height < 2:
        return []
    by_state = [
        _too_frequent(sums[each], _IN_SOME_STATES) for each in others if not each.arguments[2]
    ]
    by_state.append(
        _too_frequent_in_a_state(sums, setting) if _counts_pairs(setting, case) else None
    )
    impossible = (
        _too_frequent(inverse, "")
        or _not_of_two(two, inverse)
        or next(filter(None, by_state), None)
    )
    advice = _OF_THE_ACTION_TAKEN.format(action.label)
    found = {
        "repeated_decision": _repeats(repeated),
        "impossible_propensity": impossible and f"{impossible} {advice}",
        "logger_changed": next(
            filter(None, (_drift(sums[each]) for each in others if each.arguments[2])), None
        ),
    }
    return [(rule, text) for rule, text in found.items() if text]


def _worst(shares: Floats) -> tuple[tuple[int, ...], float] | None:
    """The entry whose mean lies most plainly above 1, if any does, and that mean."""
    excess = scores.excess(shares, 1 + calibration.PROPENSITY_SLACK)
    worst = np.unravel_index(excess.argmax(), excess.shape)
    return (
        (tuple(map(int, worst)), float(scores.mean(shares)[worst])) if excess[worst] > 1 else None
    )


def _too_frequent(inverse: Scores, where: str) -> str | None:
    if inverse.sums is None:
        return None
    is_known = inverse.actions.to_series().is_not_null().to_numpy()
    if not (is_known.any() and (found := _worst(scores.as_shares(inverse.sums)[is_known]))):
        return None
    action = described(inverse.actions.drop_nulls().row(found[0][0], named=True))
    return f"The log has {action} {found[1]:.3g} times as often as its propensities allow{where}."


def _not_of_two(two: Scores, inverse: Scores) -> str | None:
    """An error that is the same in all of an action's rows does little harm, and has more slack."""
    if (both := two.of_two) is None or (inverses := inverse.of_two) is None:
        return None
    slack = calibration.TWO_ACTION_SLACK[scores.are_constant(inverses)]
    excess = (scores.excess(both.sum(axis=0), slack, sign).item() for sign in (1, -1))
    return "The propensities of the two actions do not add up to 1." if max(excess) > 1 else None


def _repeats(repeated: Scores) -> str | None:
    found = None if repeated.sums is None else _worst(repeated.sums.sum(axis=0))
    return _REPEATS.format(found[1]) if found else None


def _drift(inverse: Scores) -> str | None:
    if inverse.sums is None:
        return None
    actions, _, *rest = inverse.sums.shape
    periods = scores.as_shares(inverse.sums).reshape(actions, -1, PERIODS, *rest)
    parts = np.stack([periods.cumsum(axis=2), periods[:, :, ::-1].cumsum(axis=2), periods])
    if not (found := _worst(parts)):
        return None
    (part, action, _, period), mean = found
    when = ("earlier", "later", "earlier" if 2 * period < PERIODS else "later")[part]
    return _DRIFT.format(when, repr(inverse.actions[action, 0]), mean)


def _too_frequent_in_a_state(sums: Sums, setting: Setting) -> str | None:
    """A binomial test of each pair's visits against its highest propensity."""
    for place, index in enumerate(setting.weighting.indexes):
        visits, highest, _ = sums[pair_counts(place)].counted
        rows = sum_by(index.state_of, visits, len(index)).take(index.state_of)
        most = np.maximum(highest, 0) * (1 + calibration.PROPENSITY_SLACK)
        listed = (visits > 0) & (index.action_of >= 0) & (index.state_of < len(index.states))
        pairs = np.flatnonzero(listed & (visits > rows * most))
        chance = bdtrc(visits[pairs] - 1, rows[pairs].astype(np.int64), most[pairs])
        if len(pairs) and chance.min() < calibration.FALSE_ALARMS / listed.sum():
            pair = int(pairs[chance.argmin()])
            return (
                f"The log has {described(index.labels_of(pair))} in "
                f"{visits[pair] / rows[pair]:.1%} of that state's rows, with propensities of at "
                f"most {highest[pair]:.3g}."
            )
    return None


PROPENSITIES = Audit(_statistics, _objections)
