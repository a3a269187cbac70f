"""`offpolicy values`."""

from typing import Annotated

from cyclopts import Parameter

import offpolicy as op
from offpolicy.cli.flags import (
    DEFAULT_COLUMNS,
    NO_POLICIES,
    Format,
    Gamma,
    LogFlags,
    PolicyFlags,
    Sources,
    passed_on,
)
from offpolicy.cli.output import emit


def values(
    logs: Sources,
    /,
    *,
    method: str | None = None,
    of: str = "state",
    gamma: Gamma = None,
    visit: str | None = None,
    weighting: str | None = None,
    drop_truncated: bool = False,
    alpha: str | None = None,
    n: int | None = None,
    lambda_: Annotated[float | None, Parameter(name="--lambda")] = None,
    traces: str | None = None,
    offline: bool = False,
    initial: str | None = None,
    curve: int | None = None,
    reference: str | None = None,
    out: str | None = None,
    format: Format = "table",
    policies: PolicyFlags = NO_POLICIES,
    columns: LogFlags = DEFAULT_COLUMNS,
) -> None:
    """Estimate the value of each state, or of each state and action.

    The values are those of the policy that is given, or else the logger's.

    Args:
        method: mc, batch-mc, batch-td, or online: mc-incremental, td, n-step or td-lambda. By
            default mc, or with --feature batch-td on a fitted Q.
        of: state or action.
        visit: first or every, for Monte Carlo.
        weighting: weighted or ordinary importance sampling, for Monte Carlo.
        drop_truncated: Let Monte Carlo leave out incomplete returns, however many there are.
        alpha: A constant step size, or 1/n.
        n: The steps before n-step TD bootstraps; 4 by default.
        lambda_: The decay of the traces of td-lambda; 0.8 by default.
        traces: accumulating or replacing.
        offline: Let td-lambda apply an episode's updates only at its end.
        initial: An earlier table to resume from, or a first guess for every value.
        curve: Record a learning curve, with this many episodes between its points.
        reference: A table of true values, to give the curve an error.
        out: A file to write the table to.
    """
    options = passed_on(locals())
    from offpolicy.cli.policies import one_policy

    scanned = columns.scan(logs)
    options |= {"initial": number_or_path(initial), "curve": False if curve is None else curve}
    emit(op.values(scanned, one_policy(scanned, vars(policies)), **options), format)


def number_or_path(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text
