"""The direct method: the mean of V̂₀, with no weights (Le, Voloshin & Yue, 2019).

It is steady, but biased if the model is wrong, so it has no error of its own.
"""

import numpy as np

from offpolicy.estimators.base import Estimator
from offpolicy.inference.estimate import Estimate
from offpolicy.inference.trust import FINAL_WEIGHTS
from offpolicy.learners.fitted_q import MOST_BACKUPS
from offpolicy.sums.common import sample_size
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.statistic import Case, Sums, statistic
from offpolicy.sums.totals import Total


@statistic
def start_values(rows: Rows, policy: str, metric: Metric) -> Total:
    episodes, values = rows.episodes, rows.predictors[policy, metric].start_values(rows)
    return episodes.by_segment(episodes.counts * (np.nan if values is None else values))


def _estimate(sums: Sums, case: Case) -> Estimate | None:
    value = sums[start_values(case.policy, case.metric)].values / sample_size(sums, case)
    return None if np.isnan(value).all() else Estimate(value, np.full((len(sums), 1), np.nan))


MODEL = Estimator(
    name="model",
    statistics=lambda case: [start_values(case.policy, case.metric)],
    estimate=_estimate,
    trust=FINAL_WEIGHTS,
    undefined=f"The model's values did not settle within {MOST_BACKUPS:,} steps.",
    needs_model=True,
)
