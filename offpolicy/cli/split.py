"""`offpolicy split`."""

from pathlib import Path

import offpolicy as op
from offpolicy.cli.flags import DEFAULT_COLUMNS, Format, LogFlags, Sources
from offpolicy.cli.output import emit
from offpolicy.errors import OptionError


def split(
    logs: Sources,
    /,
    *,
    train: str,
    test: str,
    holdout: float = 0.3,
    seed: int = 0,
    cluster: list[str] | None = None,
    format: Format = "table",
    columns: LogFlags = DEFAULT_COLUMNS,
) -> None:
    """Hold out whole episodes, to test a learned policy on.

    Args:
        train: The file for the episodes to learn from.
        test: The file for the episodes that are held out.
        holdout: The share to hold out.
        seed: Another seed gives another split.
        cluster: A column whose episodes stay on one side, such as the user.
    """
    from offpolicy.cli.written import write_logs
    from offpolicy.commands.log_rows import rows_with
    from offpolicy.files.writing import require_output

    scanned = columns.scan(logs)
    for out in (train, test):
        require_output(out, [scanned])
    if Path(train).resolve() == Path(test).resolve():
        raise OptionError("--train and --test name the same file. Give each its own.")
    sides = op.split(scanned, holdout, seed=seed, cluster=cluster)
    rows = [rows_with(side, [], lambda _: [], "Splitting") for side in sides]
    emit(write_logs(dict(zip((train, test), rows, strict=True))), format)
