"""`offpolicy simulate`."""

import offpolicy as op
from offpolicy.cli.flags import Format, passed_on
from offpolicy.cli.output import emit


def simulate(
    model: str,
    /,
    *,
    episodes: int,
    out: str,
    policy: str | None = None,
    seed: int | None = None,
    start: str | None = None,
    exploring_starts: bool = False,
    max_steps: int | None = None,
    gamma: float | None = None,
    format: Format = "table",
) -> None:
    """Run a policy on a model, and write a log with propensities.

    Args:
        model: A model table, or the name of a built-in model (see solve --help).
        episodes: How many episodes to run.
        out: The file to write the log to.
        policy: A table, or the name of a built-in model's policy; uniform by default.
        seed: The same seed gives the same log. Without one, a seed is drawn and shown.
        start: A table of states and their probability, or one state, its parts joined by commas.
        exploring_starts: Begin with a uniform action, and without --start in a uniform state.
        max_steps: Cut episodes off here, and mark them truncated.
        gamma: The discount for each step; by default the model's own, or 1. The log records it.
    """
    emit(op.simulate(**passed_on(locals())), format)
