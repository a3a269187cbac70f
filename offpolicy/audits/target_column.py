"""A column of 0s and 1s beside two actions: probabilities, or the actions that are recommended?

A recommendation was made before the action, so it carries the same weight Σρ under both actions.
If the weights plainly differ, the column holds probabilities. Otherwise the log cannot tell.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from offpolicy.audits import scores
from offpolicy.audits.base import Audit, Objection, Setting
from offpolicy.audits.scores import Scores
from offpolicy.inference import calibration
from offpolicy.policy.kinds import ProbabilityColumn
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, pooled_statistic


@pooled_statistic
def binary_ratios(rows: Rows, policy: str, action: str) -> Scores:
    """ρ by action, where the logger had a choice, if the target is 0 or 1 in every row."""
    target = rows.source.of(policy)
    if not ((target == 0) | (target == 1)).all():
        return Scores.none()
    ratios = rows.ratios(policy)
    return Scores.of(rows, action, ratios, chosen=np.flatnonzero(rows.source.propensity < 1))


def _statistics(setting: Setting, case: Case) -> list[Statistic[Any]]:
    target, action = setting.weighting.targets[case.policy], setting.hints.action
    if not (action and isinstance(target, ProbabilityColumn)):
        return []
    read = _names_in(target.column.source)
    # What reads the action or the propensity is about the logged action.
    logger = [column.source for column in setting.weighting.columns if "propensity" in column.role]
    is_bare = read and read.isdisjoint(
        n for each in (action.source, *logger) for n in _names_in(each)
    )
    return [binary_ratios(case.policy, action.name)] if is_bare else []


def _names_in(source: str | pl.Expr) -> set[str]:
    return {source} if isinstance(source, str) else set(source.meta.root_names())


def _objections(sums: Sums, setting: Setting, case: Case) -> Iterator[Objection]:
    for wanted in _statistics(setting, case):
        if (ratios := sums[wanted].of_two) is None:
            continue
        gap = scores.as_difference(ratios)
        differs = max(scores.excess(gap, 0.0, sign).item() for sign in (1, -1)) > 1
        is_used = scores.mean(ratios).any() and scores.size(gap) >= calibration.LEAST_ESS
        if is_used and not differs:
            target = setting.weighting.targets[case.policy]
            assert isinstance(target, ProbabilityColumn)
            yield Objection(
                "ambiguous_target", name := target.column.label, _both_readings(name), "ambiguous"
            )


def _both_readings(name: str) -> str:
    return (
        f"Column {name!r} holds only 0 and 1, and the log has two actions, so it has two "
        f"readings. If it names the action that the policy recommends, use --chosen {name} "
        f"(op.policies.chosen). If it is the policy's probability of the logged action, 1 where "
        f"the policy would do the same, use --matched {name} (op.policies.matched)."
    )


TARGET_COLUMN = Audit(_statistics, _objections)
