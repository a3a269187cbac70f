"""Whether the features were known before the action, as far as logged propensities can tell."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from offpolicy.audits.base import Audit, Objection, Setting
from offpolicy.features.balance import unbalanced_feature
from offpolicy.features.sample import Cells, Sample
from offpolicy.inference import calibration
from offpolicy.logs import Batch
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, derived, pooled_statistic

_LEAST_PROPENSITY, _MOST_ROWS = 1e-100, 100_000


def fault_of(cells: Cells, labels: list[str]) -> tuple[str, str] | None:
    """The feature at fault and the reason, from cells whose outcome is 1 / propensity."""
    place = unbalanced_feature(
        cells, len(labels), calibration.PROPENSITY_SLACK, calibration.FALSE_ALARMS
    )
    if place is None:
        return None
    return labels[place], (
        f"Feature {labels[place]!r} goes with the action more than the propensities allow. If it "
        "was recorded after the action, leave it out. If the logger acted on it, the propensities "
        "are wrong."
    )


@pooled_statistic
def inverse_sample(rows: Rows, clusters: tuple[str, ...]) -> Sample:
    """Steps of one episode are drawn one by one, so each counts as a row of its own."""
    batch, episodes = rows.source.batch, rows.episodes
    single = (
        batch if batch.is_one_step else Batch(batch.frame, batch.columns, np.arange(len(batch)))
    )
    inverse = 1 / np.maximum(rows.source.propensity, _LEAST_PROPENSITY)
    return Sample.of_cells(
        single, clusters, ["action"], episodes.each_row(episodes.counts), inverse, _MOST_ROWS
    )


def _statistics(setting: Setting, case: Case) -> list[Statistic[Any]]:
    return [inverse_sample(setting.clusters * case.clustered)] * bool(setting.features)


def _objections(sums: Sums, setting: Setting, case: Case) -> Iterator[Objection]:
    for wanted in _statistics(setting, case):
        if fault := _fault(sums, wanted, setting.features):
            yield Objection("feature_after_action", *fault)


@derived
def _fault(
    sums: Sums, wanted: Statistic[Sample], labels: tuple[str, ...]
) -> tuple[str, str] | None:
    return fault_of(sums[wanted].whole(), list(labels))


FEATURES = Audit(_statistics, _objections)
