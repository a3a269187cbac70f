"""The table of how much hidden confounding each decision can bear."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from offpolicy.evaluation.comparisons import Lift
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.results.frames import by_segment
from offpolicy.inference.sensitivity import exposure, odds_ratio
from offpolicy.sums.common import final_ratios, observed_range, sample_size
from offpolicy.sums.statistic import Case, Statistic, Sums


def exposure_statistics(sums: Sums, plan: Plan, case: Case) -> list[Statistic[Any]]:
    """It is worked out for the means of whole episodes, against the baseline."""
    applies = (
        plan.estimated
        and case.metric.is_mean
        and not (plan.options.by_slot or plan.setting.density)
    )
    if not applies or case.policy == plan.options.baseline:
        return []
    ratios, (lowest, highest) = final_ratios(sums, case), observed_range(sums, case.metric)
    mean = float(np.average(np.nan_to_num(ratios.values()[:, 0]), weights=ratios.total[:, 0]))
    # The best constant is near the median, which for rare events is at an end.
    centres = mean, float(lowest.min()), float(highest.max())
    return [exposure(case.policy, plan.options.baseline, case.metric, centres)]


def sensitivity_table(lifts: Sequence[Lift], segments: pl.DataFrame) -> pl.DataFrame | None:
    blocks = []
    for lift in lifts:
        sums, case = lift.new.sums, lift.new.case
        for wanted in exposure_statistics(sums, lift.new.plan, case):
            parts = sums[wanted].values / sample_size(sums, case)[:, None, None]
            metric, is_guardrail = case.metric, case.metric != lift.new.plan.metrics[0]
            edge = is_guardrail * metric.margin * (1 if metric.lower_is_better else -1)
            ratio = np.minimum(
                odds_ratio(parts, lift.lower - edge, lift.upper - edge), np.finfo(np.float64).max
            )
            blocks.append(
                {
                    "policy": case.policy,
                    "baseline": lift.old.name,
                    "odds_ratio": ratio,
                    "metric": case.metric.name,
                }
            )
    schema = {
        "policy": pl.String,
        "baseline": pl.String,
        "odds_ratio": pl.Float64,
        "metric": pl.String,
    }
    return by_segment(blocks, schema, segments) if blocks else None
