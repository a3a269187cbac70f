"""`offpolicy convert`."""

from typing import Annotated, Literal

from cyclopts import Parameter

import offpolicy as op
from offpolicy.cli.flags import Format
from offpolicy.cli.output import emit


def convert(
    source: list[str],
    /,
    *,
    from_: Annotated[
        Literal["rllib", "vw", "dsjson", "minari", "d4rl", "reagent"], Parameter(name="--from")
    ],
    out: str,
    format: Format = "table",
) -> None:
    """Rewrite another tool's log as a standard log.

    Args:
        source: Files, folders or globs.
        from_: RLlib's JSON or Parquet, Vowpal Wabbit's text, or its DSJSON; a Minari data set,
            D4RL's HDF5, or ReAgent's tables.
        out: The Parquet file to write.
    """
    emit(op.convert(source, from_, out), format)
