"""The tables that show where trust is lost: which steps, which episodes and which states."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, sum_by
from offpolicy.estimators import WIS
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.results.frames import beside, finite
from offpolicy.sums.common import final_ratios
from offpolicy.sums.heaviest import heaviest
from offpolicy.sums.pair_counts import pair_counts
from offpolicy.sums.step_weights import step_weights, weight_powers
from offpolicy.sums.totals import rescaling

MOST_STATES_LISTED = 100


def effective_sizes(policies: Sequence[Appraisal], segments: pl.DataFrame) -> pl.DataFrame:
    """The effective number of episodes behind each step, finished ones included."""
    ess = np.stack([_step_ess(p) for p in policies], axis=1) if policies else np.empty((1, 0, 0))
    segment, policy, step = np.indices(ess.shape).reshape(3, -1)
    names = pl.Series("policy", [p.name for p in policies], pl.String).gather(policy)
    measures = pl.DataFrame([names, pl.Series("step", step), pl.Series("ess", ess.ravel())])
    return beside(segments[segment] if segments.width else segments, measures, "by")


def _step_ess(policy: Appraisal) -> Floats:
    """By segment and step; no steps if no estimator has needed their weights."""
    if policy.case.one_step or weight_powers(policy.name) not in policy.sums:
        return np.tile(policy.trust(WIS).ess[:, None], int(policy.case.one_step))
    weights = step_weights(policy.sums, policy.name)
    return weights.alive / weights.inverse_ess()


def _log_total_weight(policy: Appraisal) -> float:
    ratios, own = final_ratios(policy.sums, policy.case), policy.case.position
    with np.errstate(divide="ignore"):
        return float(np.logaddexp.reduce(np.log(ratios.total[:, own]) + ratios.b_shift[:, own]))


def heaviest_episodes(
    policies: Sequence[Appraisal], file_of: Callable[[int], tuple[str, int]]
) -> pl.DataFrame:
    """The episodes with the largest shares of each policy's weight; a bandit's by file and row."""
    tops = [policy.sums[heaviest(policy.name, policy.plan.metrics[0])] for policy in policies]
    facts = np.concatenate([np.empty((0, 4)), *(top.facts for top in tops)])
    counts = [len(top.facts) for top in tops]
    log_total = np.repeat([_log_total_weight(policy) for policy in policies], counts)
    measures = pl.DataFrame(
        [
            pl.Series("policy", np.repeat([p.name for p in policies], counts).tolist(), pl.String),
            finite("weight_share", rescaling(facts[:, 0], log_total)),
            finite("log_weight", facts[:, 0]),
            pl.Series("return", facts[:, 1]),
            pl.Series("steps", facts[:, 2].astype(np.int64)),
        ]
    )
    keys = pl.concat([top.keys for top in tops]) if tops else pl.DataFrame()
    if tops and tops[0].by_row:
        keys = pl.DataFrame(
            [file_of(row) for row in keys.to_series()], ["file", "row"], orient="row"
        )
    return beside(keys, measures, "episode").filter(np.isfinite(facts[:, 0]))


def unsupported_states(policies: Sequence[Appraisal]) -> pl.DataFrame:
    """The logged states in which a policy takes unseen actions, those that matter most first."""
    tables = [pl.DataFrame(schema={"policy": pl.String, "visits": pl.Int64, "unseen": pl.Float64})]
    for policy in policies:
        if (unseen := policy.unseen_actions) is None:
            continue
        index, mass = policy.plan.weighting.indexes[unseen.place], unseen.mass[0]
        visits = sum_by(
            index.state_of, policy.sums[pair_counts(unseen.place)].counted[0], len(mass)
        )
        states = np.flatnonzero(visits * mass)
        states = states[np.argsort(-(visits * mass)[states], kind="stable")[:MOST_STATES_LISTED]]
        measures = {
            "policy": policy.name,
            "visits": visits[states].astype(np.int64),
            "unseen": mass[states],
        }
        keys = index.states.keys[states] if index.state else pl.DataFrame()
        tables.insert(-1, beside(keys, pl.DataFrame(measures), "state"))
    return pl.concat(tables, how="diagonal_relaxed")
