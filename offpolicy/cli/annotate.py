"""`offpolicy annotate`."""

from offpolicy.cli.flags import (
    DEFAULT_COLUMNS,
    NO_POLICIES,
    Format,
    Gamma,
    LogFlags,
    PolicyFlags,
    Sources,
)
from offpolicy.cli.output import emit


def annotate(
    logs: Sources,
    /,
    *,
    out: str,
    gamma: Gamma = None,
    gamma_per: str | None = None,
    format: Format = "table",
    policies: PolicyFlags = NO_POLICIES,
    columns: LogFlags = DEFAULT_COLUMNS,
) -> None:
    """Write the log with its returns, first visits and weights.

    Args:
        out: The file to write.
        gamma_per: The span of --time that gamma applies to, such as 1d, in place of a step.
    """
    from offpolicy.cli.policies import one_policy
    from offpolicy.cli.written import write_logs
    from offpolicy.commands.annotate import annotated_rows
    from offpolicy.evaluation.options import discount_of
    from offpolicy.files.writing import require_output

    scanned = columns.scan(logs)
    source = one_policy(scanned, vars(policies))
    require_output(out, [scanned, source])
    gamma = discount_of(scanned, gamma, "return", gamma_per)
    emit(write_logs({out: annotated_rows(scanned, source, gamma, gamma_per)}, gamma), format)
