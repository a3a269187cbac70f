"""Whether a policy was learned from the episodes that it is evaluated on."""

from collections.abc import Iterator
from typing import Any

from offpolicy.audits.base import Audit, Objection, Setting
from offpolicy.logs.fingerprint import Fingerprint
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import Case, Statistic, Sums, pooled_statistic

_LEARNED_HERE = (
    "The policy was learned from these episodes, so this value flatters it. Hold episodes out "
    "with `offpolicy split` (op.split): learn on one part and evaluate on the other."
)


@pooled_statistic
def likeness(rows: Rows, record: str) -> Fingerprint:
    """The log's own fingerprint, on the episodes that a policy's record has sampled."""
    batch = rows.source.batch
    return Fingerprint.of(batch.whole or batch, Fingerprint.parse(record))


def _record(setting: Setting, case: Case) -> str:
    table = setting.weighting.tables.get(case.policy)
    return (table and table.trained_on) or ""


def _statistics(setting: Setting, case: Case) -> list[Statistic[Any]]:
    record = _record(setting, case)
    return [likeness(record)] if Fingerprint.parse(record) else []


def _objections(sums: Sums, setting: Setting, case: Case) -> Iterator[Objection]:
    record = _record(setting, case)
    if (trained := Fingerprint.parse(record)) and trained.overlaps(sums[likeness(record)]):
        yield Objection("learned_here", None, _LEARNED_HERE, "suit")


TRAINING = Audit(_statistics, _objections)
