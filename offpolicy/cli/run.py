"""`offpolicy run`."""

import sys

from offpolicy.cli.flags import Format

GATE_FAILED = 3


def run(job: str, /, *, scheduler: str | None = None, format: Format = "table") -> int:
    """Run a job file and publish its results. Exits with 3 if a gate fails.

    Args:
        job: The TOML file.
        scheduler: The address of a Dask scheduler, in place of the file's.
    """
    import offpolicy as op
    from offpolicy.cli.output import emit
    from offpolicy.parallel import connected
    from offpolicy.printing import printable

    with connected(scheduler) as executor:
        result = op.run(job, executor=executor)
    failed = result.gates.filter(~result.gates["passed"])
    for policy, gate in failed.select("policy", "gate").unique(maintain_order=True).iter_rows():
        print(printable(f"Gate failed: {gate}, for policy {policy!r}."), file=sys.stderr)
    try:
        emit(result, format)
        sys.stdout.flush()
    except BrokenPipeError:
        # A reader that stops early must not turn a failed gate into a success.
        if result.passed:
            raise
        sys.stdout = None
    return 0 if result.passed else GATE_FAILED
