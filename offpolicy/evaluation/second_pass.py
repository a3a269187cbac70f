"""The second pass: the sums that need a fit to the whole log, which are Q̂ and the support."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from offpolicy.arrays import Floats, Ints, divide
from offpolicy.estimators.fitted_q import FittedQ, LoggedModel
from offpolicy.estimators.sums import Summary, Total, segment_codes
from offpolicy.estimators.support import Unseen, implied_ratios
from offpolicy.estimators.terms import clipped, robust_sums
from offpolicy.estimators.trust import step_stakes
from offpolicy.evaluation.options import LOGGED, NEED_Q
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.weighed import Weighed
from offpolicy.logs.pairs import PairIndex
from offpolicy.parallel import ordered_map

_PAIRS_WORTH_A_THREAD = 1_000


@dataclass(frozen=True)
class Fit:
    """What the first pass has shown.

    Attributes:
        segments: The segments of the whole log.
        stakes: By segment and step, how much of the return a weight bears on.
        models: By policy, the fitted Q̂.
        robust: The policies that have a Q̂, fitted or given.
        unseen: By policy, its probability on unseen actions, if it has any in a logged state.
    """

    segments: pl.DataFrame
    stakes: Floats
    models: dict[str, FittedQ]
    robust: list[str]
    unseen: dict[str, Unseen]

    @classmethod
    def of(cls, first: Summary, plan: Plan) -> Self:
        stakes = np.ones((max(1, first.segments.height), 1))
        if not plan.bandit:
            sizes = first.sums["last rewards"].values
            stakes = step_stakes(plan.options.gamma, sizes, first.sums["early rewards"].values)
        named = plan.options.estimators
        models = _models(first, plan, stakes.shape[1]) if named or stakes.shape[1] > 1 else {}
        given = list(plan.predictions) if not named or NEED_Q.intersection(named) else []
        counts = {i: first.shared[plan.index_key(i, "pairs")].counted() for i in plan.indexes}
        tables = {name: t for name, t in plan.weighting.tables.items() if name != LOGGED}
        unseen = {name: _unseen(first, plan, name, counts[t.index]) for name, t in tables.items()}
        return cls(
            first.segments,
            stakes,
            models,
            [*given, *models],
            {n: u for n, u in unseen.items() if u},
        )

    @property
    def needs_pass(self) -> bool:
        return bool(self.policies)

    @property
    def policies(self) -> list[str]:
        """The policies that need the second pass."""
        return list(dict.fromkeys([*self.robust, *self.unseen]))


def second_pass(batch: Weighed, plan: Plan, fit: Fit) -> Summary:
    batch = batch.widened()
    view = batch.view
    episodes, tables = view.episodes, plan.weighting.tables
    sums: dict[str, Any] = {}
    cells: dict[PairIndex, Ints] = {}
    paired = []
    for name in fit.policies:
        log_weights = batch.log_weights[name]
        if name in tables:
            index = tables[name].index
            pairs = batch.pairs[plan.indexes.index(index)]
        own: dict[str, Any] = {}
        if name in fit.unseen:
            segment = segment_codes(view.segments, fit.segments, episodes.segments)[
                episodes.segment
            ]
            own["unseen"] = fit.unseen[name].sums(
                episodes, segment, index.state_of.take(pairs), log_weights, fit.stakes
            )
        if name in fit.robust:
            if model := fit.models.get(name):
                if index not in cells:
                    cells[index] = model.cells(episodes, pairs)
                q_hat, v_hat = model.predict(cells[index])
                if model.start is not None:
                    states = index.state_of.take(episodes.first(pairs))
                    starts = model.start.take(states) * episodes.counts
                    own["model"] = Total(episodes.by_segment(starts))
            else:
                q_hat, v_hat = batch.predictions[name]
            if plan.options.clip is not None:
                log_weights, _ = clipped(episodes, log_weights, plan.options.clip)
            robust = robust_sums(episodes, log_weights, q_hat, v_hat)
            own |= robust.sums
            paired += robust.paired
        sums |= {plan.key(name, quantity): value for quantity, value in own.items()}
    if paired:
        sums["robust"] = episodes.ratios(paired)
    return Summary(view.segments, sums, {})


def _models(first: Summary, plan: Plan, horizon: int) -> dict[str, FittedQ]:
    tables = [plan.weighting.tables[name] for name in plan.modelled]
    counts = {
        index: LoggedModel(
            first.shared[plan.index_key(index, "transitions")], index.state_of, horizon
        )
        for index in {table.index for table in tables}
    }
    is_large = any(len(index) > _PAIRS_WORTH_A_THREAD for index in counts)
    fitted = (ordered_map if is_large else map)(
        lambda table: counts[table.index].fit(table.probabilities, plan.options.gamma), tables
    )
    return dict(zip(plan.modelled, fitted, strict=True))


def _unseen(first: Summary, plan: Plan, name: str, counts: Floats) -> Unseen | None:
    table, logger = plan.weighting.tables[name], plan.weighting.logger
    index, target = table.index, np.fmax(table.probabilities, 0)
    visits, bounds = counts[0], counts[1:]
    if logger and logger.index is index:
        ratios = divide(target, np.fmax(logger.probabilities, 0), np.inf)
    else:
        ratios = implied_ratios(target, visits, bounds, index.state_of, index.action_of < 0)
    with np.errstate(over="ignore"):
        largest = np.exp(first.sums[plan.key(name, "largest ratio")].values)
    unseen = Unseen.of(target, ratios, index.state_of, largest)
    return unseen if unseen.mass[0].take(index.state_of[visits > 0]).any() else None
