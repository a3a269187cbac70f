"""`offpolicy evaluate`."""

from typing import Annotated

from cyclopts import Parameter

from offpolicy.cli.flags import DEFAULT_COLUMNS, Format, LogFlags, Sources
from offpolicy.errors import OptionError


def evaluate(
    logs: Sources,
    /,
    *,
    policy: list[str] | None = None,
    format: Format = "table",
    columns: LogFlags = DEFAULT_COLUMNS,
) -> None:
    """Estimate what policies would have earned.

    Args:
        policy: A policy table, as FILE or NAME=FILE; repeat for several.
    """
    print(logs, policy, columns)
