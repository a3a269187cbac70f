"""Whether a policy was learned from the episodes that it is evaluated on."""

from typing import Any

from offpolicy.logs.fingerprint import Fingerprint
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Statistic, Sums, pooled_statistic


@pooled_statistic
def likeness(rows: Rows, record: str) -> Fingerprint:
    """The log's own fingerprint, on the episodes that a policy's record has sampled."""
    return Fingerprint.of(rows.source.batch, Fingerprint.parse(record))


def training_statistics(weighting: Weighting, policy: str) -> list[Statistic[Any]]:
    record = weighting.tables[policy].trained_on if policy in weighting.tables else None
    return [likeness(record)] if record and Fingerprint.parse(record) else []


def was_learned_here(sums: Sums, weighting: Weighting, policy: str) -> bool:
    record = weighting.tables[policy].trained_on if policy in weighting.tables else None
    trained = Fingerprint.parse(record) if record else None
    return bool(record and trained and trained.overlaps(sums[likeness(record)]))
