"""The chance that a policy meets an action which the log cannot speak for, found row by row.

Those are the actions to which the logger gives probability 0 in that row or, if only its
propensities are known, those that never occur in the log and those that `eligibility` rules out.
`support` does the same by state, for a table whose logger is a table or is known by its
propensities.
"""

from typing import Any

import numpy as np

from offpolicy.arrays import Floats, sum_by
from offpolicy.inference.eligibility import ineligible_mass
from offpolicy.inference.trust import step_stakes
from offpolicy.policy.unsupported import differs_by_row, unsupported
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.common import sample_size
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, statistic
from offpolicy.sums.totals import Total


@statistic
def unseen_by_step(rows: Rows, policy: str) -> Total:
    """By segment and step, Σ wₜ₋₁ · the policy's probability on such actions."""
    episodes, weighting = rows.episodes, rows.source.weighting
    mass = unsupported(rows.source.batch, weighting.targets[policy], weighting.logger)
    if not episodes.is_one_step:
        mass *= rows.weights(policy).reach()
    if episodes.sample_weight is not None:
        mass *= episodes.each_row(episodes.sample_weight)
    cell = episodes.each_row(episodes.segment * episodes.longest) + episodes.steps
    sums = sum_by(cell, mass, episodes.segments * episodes.longest)
    return Total(sums.reshape(episodes.segments, episodes.longest))


def choice_statistics(weighting: Weighting, case: Case) -> list[Statistic[Any]]:
    """What `mass_unseen` needs of the first pass, besides the statistics of every log."""
    applies = differs_by_row(weighting.targets.get(case.policy), weighting.logger)
    return [unseen_by_step(case.policy)] if applies else []


def mass_unseen(sums: Sums, case: Case, weighting: Weighting) -> Floats | None:
    """By segment, Σₜ stakeₜ · Σ wₜ₋₁ · massₜ / n, which is at most 1.

    None if rows tell nothing: for a policy that does not give every action's probability, and
    for a table unless the logger is given row by row or the propensities rule actions out.
    """
    met = ineligible_mass(sums, case.policy)
    if choice_statistics(weighting, case):
        by_step = sums[unseen_by_step(case.policy)].values
        met += (by_step * step_stakes(sums, case.logged)).sum(axis=1)
    elif not met.any():
        return None
    chance: Floats = np.minimum(met / sample_size(sums, case), 1.0)
    return chance
