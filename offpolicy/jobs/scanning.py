"""The log that a job reads: its files, table or query, or the source given to `run`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from offpolicy.errors import OptionError, listed
from offpolicy.jobs.forms import column_of, logger_of
from offpolicy.jobs.period import Period
from offpolicy.jobs.sections import Database, Table
from offpolicy.jobs.spec import Job
from offpolicy.logs import LakeTable, Logs, Query
from offpolicy.logs.scan import BATCH_ROWS
from offpolicy.logs.sources.parts import Source
from offpolicy.policy.written import written_logs

_SETTINGS = ("bandit", "episodes_from_flags", "density", "estimated", "where")


def scanned(spec: Job, given: Logs | Source | None, period: Period, scratch: Path) -> Logs:
    if isinstance(given, Logs):
        if keys := sorted(
            spec.model_fields_set & {*_SETTINGS, "behavior", "loggers", "columns", "batch_rows"}
        ):
            raise OptionError(
                f"The logs come from scan_logs, which has settled the job's {listed(keys)}. Give "
                "op.run the source itself, or move those keys into the call of scan_logs."
            )
        return given
    source: Any = _source(spec, period) if given is None else given
    logs = written_logs(
        source,
        logger_of(spec.behavior) if isinstance(spec.behavior, dict) else spec.behavior,
        **{role: column_of(entry, role) for role, entry in spec.columns},
        **{name: getattr(spec, name) for name in _SETTINGS},
        batch_rows=spec.batch_rows or BATCH_ROWS,
        scratch=scratch,
    )
    loggers = {
        name: logger_of(own).on(logs) if isinstance(own, dict) else own
        for name, own in spec.loggers.items()
    }
    return replace(logs, behavior=loggers) if loggers else logs


def _source(spec: Job, period: Period) -> Source | list[str]:
    if isinstance(spec.logs, Table):
        return LakeTable(spec.logs.table, spec.logs.version)
    if isinstance(spec.logs, Database):
        dates = {"since": period.since, "before": period.before, "as_of": period.as_of}
        return Query(spec.logs.query, spec.logs.uri, dates)
    return spec.logs
