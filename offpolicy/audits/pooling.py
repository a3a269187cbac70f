"""Whether several loggers served alike, as their mixture assumes.

If so, only an episode's actions tell which logger wrote it. The gap between having written it and
the chance of that, given the actions, then has a mean of 0 whatever it is multiplied by.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from offpolicy.arrays import divide
from offpolicy.audits.base import Audit, Objection, Setting
from offpolicy.inference import calibration
from offpolicy.inference.estimate import ratio_estimates, self_normalised, z_limit
from offpolicy.policy.pooled import Pooled
from offpolicy.sums.clusters import UnitSums
from offpolicy.sums.ratios import Term
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, statistic

_UNALIKE = (
    "The loggers served different customers or periods, so their mixture does not describe the "
    "log. Evaluate by the column that tells those apart (--by), or give each row's own propensity "
    "in place of the loggers."
)


@statistic
def authorship(rows: Rows, policy: str, metric: Metric) -> UnitSums:
    """For each logger, the weighted means of its gap, and of its gap times the return."""
    batch, pooled = rows.source.batch, rows.source.weighting.logger
    assert isinstance(pooled, Pooled)
    chances, (shift, weights) = batch.once(pooled.posterior)[2], rows.final_weights(policy)
    gaps = (batch.first(pooled.authors(batch)) == np.arange(len(chances))[:, None]) - chances
    factors = weights, weights * rows.returns(metric)
    return rows.episodes.ratios(
        [Term(gap * x, weights, shift, shift) for gap in gaps for x in factors]
    )


def _statistics(setting: Setting, case: Case) -> list[Statistic[Any]]:
    return [authorship(case.policy, case.metric)] * isinstance(setting.weighting.logger, Pooled)


def _objections(sums: Sums, setting: Setting, case: Case) -> Iterator[Objection]:
    for wanted in _statistics(setting, case):
        found, value = ratio_estimates(sums, wanted, True), self_normalised(sums, case).value
        tests = [
            (product.value - value * gap.value, product.influence - value[:, None] * gap.influence)
            for gap, product in zip(found[::2], found[1::2], strict=True)
        ] + [(gap.value, gap.influence) for gap in found[::2]]
        limit = z_limit(len(sums) * len(tests))
        is_off = [
            np.abs(mean) > limit * np.linalg.norm(influence, axis=1) + 1e-9
            for mean, influence in tests
        ]
        ess = divide(1.0, sums[wanted].ratios.share_products[:, 0, 0])
        if (where := np.any(is_off, axis=0) & (ess >= calibration.LEAST_ESS)).any():
            yield Objection("loggers_unalike", None, _UNALIKE, "suit", where)


POOLING = Audit(_statistics, _objections)
