"""`offpolicy check`."""

import offpolicy as op
from offpolicy.cli.flags import DEFAULT_COLUMNS, NO_POLICIES, Format, LogFlags, PolicyFlags, Sources
from offpolicy.cli.output import emit
from offpolicy.cli.terminal import warn
from offpolicy.errors import LogError


def check(
    logs: Sources,
    /,
    *,
    format: Format = "table",
    policies: PolicyFlags = NO_POLICIES,
    columns: LogFlags = DEFAULT_COLUMNS,
) -> None:
    """List every rule that a log breaks, and profile it. Exits with 2 if it breaks any."""
    from offpolicy.cli.policies import typed_policies

    scanned = columns.scan(logs)
    result = op.check(scanned, typed_policies(scanned, vars(policies)))
    emit(result, format)
    if format == "csv":
        # The one table of a CSV has no place for them.
        for note in result.notes:
            warn(note)
    if not result.ok:
        raise LogError("\n".join(result.problems["message"]))
