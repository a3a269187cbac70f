"""`offpolicy run`."""

import offpolicy as op
from offpolicy.cli.flags import Format
from offpolicy.cli.output import emit
from offpolicy.cli.reply import GATE_FAILED, log_facts
from offpolicy.cli.terminal import warn
from offpolicy.urls import shown_path

_LOGGED = (
    *("run", "as_of", "is_latest", "episodes", "steps", "newest_row", "table_version"),
    *("batches", "reused"),
)


def run(
    job: str, /, *, as_of: str | None = None, scheduler: str | None = None, format: Format = "table"
) -> int:
    """Run a job file and publish its results. Exits with 3 if a gate fails.

    Args:
        job: The TOML file.
        as_of: Run as at the start of this date in UTC, such as 2025-01-31, for a backfill.
        scheduler: The address of a Dask scheduler, in place of the file's.
    """
    from offpolicy.parallel import connected

    log_facts(job=shown_path(job))
    with connected(scheduler) as executor:
        result = op.run(job, as_of=as_of, executor=executor)
    failed = result.gates.filter(~result.gates["passed"]).select("policy", "gate")
    failures = failed.unique(maintain_order=True).to_dicts()
    log_facts(**{name: getattr(result, name) for name in _LOGGED}, failed_gates=failures)
    for failure in failures:
        warn(f"Gate failed: {failure['gate']}, for policy {failure['policy']!r}.")
    emit(result, format)
    return 0 if result.passed else GATE_FAILED
