"""`offpolicy annotate`."""

from offpolicy.cli.flags import DEFAULT_COLUMNS, Format, Gamma, LogFlags, Sources
from offpolicy.cli.output import emit


def annotate(
    logs: Sources,
    /,
    *,
    out: str,
    policy: str | None = None,
    target: str | None = None,
    gamma: Gamma = 1.0,
    format: Format = "table",
    columns: LogFlags = DEFAULT_COLUMNS,
) -> None:
    """Write the log with its returns, first visits and weights.

    Args:
        out: The file to write.
        policy: The policy table to take ratios and weights for.
        target: In its place, a column of the policy's probability of the logged action.
    """
    from offpolicy.cli.policies import one_policy
    from offpolicy.cli.written import write_logs
    from offpolicy.commands.annotate import annotated_rows
    from offpolicy.tabular.options import require_output

    scanned = columns.scan(logs)
    source = one_policy(scanned, policy, target)
    require_output(out, [scanned, source])
    emit(write_logs({out: annotated_rows(scanned, source, gamma)}, gamma), format)
