"""`offpolicy run`."""

import offpolicy as op
from offpolicy.cli.flags import Format
from offpolicy.cli.output import emit
from offpolicy.cli.terminal import warn

GATE_FAILED = 3


def run(job: str, /, *, scheduler: str | None = None, format: Format = "table") -> int:
    """Run a job file and publish its results. Exits with 3 if a gate fails.

    Args:
        job: The TOML file.
        scheduler: The address of a Dask scheduler, in place of the file's.
    """
    from offpolicy.parallel import connected

    with connected(scheduler) as executor:
        result = op.run(job, executor=executor)
    failed = result.gates.filter(~result.gates["passed"])
    for policy, gate in failed.select("policy", "gate").unique(maintain_order=True).iter_rows():
        warn(f"Gate failed: {gate}, for policy {policy!r}.")
    emit(result, format)
    return 0 if result.passed else GATE_FAILED
