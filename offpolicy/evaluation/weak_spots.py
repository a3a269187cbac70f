"""The tables that show where trust is lost: which steps, which episodes and which states."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from offpolicy.arrays import sum_by
from offpolicy.estimators.ratios import Ratios
from offpolicy.estimators.sums import Summary, rescaling
from offpolicy.evaluation.frames import beside, finite
from offpolicy.evaluation.judging import Judged
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.second_pass import Fit

MOST_STATES_LISTED = 100


def ess_by_step(policies: Sequence[Judged], segments: pl.DataFrame) -> pl.DataFrame:
    """The effective number of episodes behind each step, finished ones included."""
    ess = np.stack([p.own.step_ess for p in policies], axis=1) if policies else np.empty((1, 0, 0))
    segment, policy, step = np.indices(ess.shape).reshape(3, -1)
    names = pl.Series("policy", [p.name for p in policies], pl.String).gather(policy)
    measures = pl.DataFrame([names, pl.Series("step", step), pl.Series("ess", ess.ravel())])
    return beside(segments[segment] if segments.width else segments, measures, "by")


def heaviest_episodes(
    policies: Sequence[Judged],
    first: Summary,
    plan: Plan,
    paired: Ratios,
    file_of: Callable[[int], tuple[str, int]],
) -> pl.DataFrame:
    """The episodes with the largest shares of each policy's weight; a bandit's by file and row."""
    with np.errstate(divide="ignore"):
        log_totals = np.logaddexp.reduce(np.log(paired.total) + paired.b_shift, axis=0)
    tops = [first.shared[plan.key(policy.name, "heaviest")] for policy in policies]
    facts = np.concatenate([np.empty((0, 4)), *(top.facts for top in tops)])
    counts = [len(top.facts) for top in tops]
    log_total = np.repeat([log_totals[policy.own.position] for policy in policies], counts)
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
    if plan.bandit and tops:
        keys = pl.DataFrame(
            [file_of(row) for row in keys.to_series()], ["file", "row"], orient="row"
        )
    return beside(keys, measures, "episode").filter(np.isfinite(facts[:, 0]))


def unsupported_states(first: Summary, plan: Plan, fit: Fit) -> pl.DataFrame:
    """The logged states in which a policy takes unseen actions, those that matter most first."""
    tables = [pl.DataFrame(schema={"policy": pl.String, "visits": pl.Int64, "unseen": pl.Float64})]
    for name, unseen in fit.unseen.items():
        index, mass = plan.weighting.tables[name].index, unseen.mass[0]
        by_pair = first.shared[plan.index_key(index, "pairs")].counted()[0]
        visits = sum_by(index.state_of, by_pair, len(mass))
        states = np.flatnonzero(visits * mass)
        states = states[np.argsort(-(visits * mass)[states], kind="stable")[:MOST_STATES_LISTED]]
        measures = {
            "policy": name,
            "visits": visits[states].astype(np.int64),
            "unseen": mass[states],
        }
        keys = index.states.keys[states] if index.state else pl.DataFrame()
        tables.insert(-1, beside(keys, pl.DataFrame(measures), "state"))
    return pl.concat(tables, how="diagonal_relaxed") if fit.unseen else tables[0]
