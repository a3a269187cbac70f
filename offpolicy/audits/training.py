"""Whether a policy was learned from the episodes that it is evaluated on."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from offpolicy.audits.base import Audit, Objection, Setting
from offpolicy.features.values import row_hashes, with_lists
from offpolicy.logs.fingerprint import Fingerprint
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, pooled_statistic
from offpolicy.sums.totals import Total

_LEARNED_HERE = (
    "The policy was learned from these episodes, so this value flatters it. Hold episodes out "
    "with `offpolicy split` (op.split): learn on one part and evaluate on the other."
)


@pooled_statistic
def likeness(rows: Rows, record: str) -> Fingerprint:
    """The log's own fingerprint, on the episodes that a policy's record has sampled."""
    batch = rows.source.batch
    batch = batch.whole or batch
    if not batch.has("reward"):
        # Without a reward role, the leading metric is the likeliest to have been learned from.
        batch = replace(batch, frame=batch.frame.with_columns(reward="metric"))
    return Fingerprint.of(batch, Fingerprint.parse(record))


@pooled_statistic
def recorded_rows(rows: Rows, policy: str) -> tuple[Total, ...]:
    """How often the rows of a policy's record occur, with their features and with their action."""
    batch, training = rows.source.batch, rows.source.weighting.targets[policy].training
    assert training and training.rows
    features = pl.DataFrame([batch.frame[column.name] for column in training.columns])
    return tuple(
        map(Total, training.rows.matches(row_hashes(with_lists(features)), batch.frame["action"]))
    )


def _statistics(setting: Setting, case: Case) -> list[Statistic[Any]]:
    if not (training := setting.weighting.targets[case.policy].training):
        return []
    by_episodes = [likeness(training.fingerprint)] * bool(Fingerprint.parse(training.fingerprint))
    return [*by_episodes, *[recorded_rows(case.policy)] * bool(training.rows)]


def _objections(sums: Sums, setting: Setting, case: Case) -> Iterator[Objection]:
    if not (training := setting.weighting.targets[case.policy].training):
        return
    trained = Fingerprint.parse(training.fingerprint)
    if (trained and trained.overlaps(sums[likeness(training.fingerprint)])) or (
        training.rows
        and training.rows.is_among(*(own.values for own in sums[recorded_rows(case.policy)]))
    ):
        yield Objection("learned_here", None, _LEARNED_HERE, "suit")


TRAINING = Audit(_statistics, _objections)
