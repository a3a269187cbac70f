"""`offpolicy check`."""

import offpolicy as op
from offpolicy.cli.flags import DEFAULT_COLUMNS, Format, LogFlags, Sources, Tables, Targets
from offpolicy.cli.output import emit
from offpolicy.errors import LogError


def check(
    logs: Sources,
    /,
    *,
    policy: Tables = None,
    target: Targets = None,
    format: Format = "table",
    columns: LogFlags = DEFAULT_COLUMNS,
) -> None:
    """List every rule that a log breaks, and profile it. Exits with 2 if it breaks any."""
    from offpolicy.cli.policies import typed_policies

    scanned = columns.scan(logs)
    result = op.check(scanned, typed_policies(scanned, policy, target))
    emit(result, format)
    if not result.ok:
        raise LogError("\n".join(result.problems["message"]))
