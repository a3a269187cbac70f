"""`offpolicy evaluate`."""

from typing import Annotated

from cyclopts import Parameter

import offpolicy as op
from offpolicy.cli.flags import (
    DEFAULT_COLUMNS,
    Format,
    Gamma,
    LogFlags,
    Sources,
    Tables,
    Targets,
    passed_on,
)
from offpolicy.cli.output import emit


def evaluate(
    logs: Sources,
    /,
    *,
    policy: Tables = None,
    target: Targets = None,
    gamma: Gamma = 1.0,
    estimators: Annotated[list[str] | None, Parameter(name="--estimator")] = None,
    confidence: float = 0.95,
    by: list[str] | None = None,
    cluster: list[str] | None = None,
    q_hat: list[str] | None = None,
    v_hat: list[str] | None = None,
    clip: float | None = None,
    report: str | None = None,
    scheduler: str | None = None,
    format: Format = "table",
    columns: LogFlags = DEFAULT_COLUMNS,
) -> None:
    """Estimate what policies would have earned.

    Args:
        estimators: ois, wis, pdis, wpdis, dr, wdr, model or magic; repeat for several.
        confidence: The level of the intervals.
        by: A column whose values each get their own result; repeat for several.
        cluster: A column that groups episodes which are not independent, such as the user.
        q_hat: A column of your prediction for the logged action, as COLUMN or NAME=COLUMN.
        v_hat: A column of that prediction's mean under the policy, as COLUMN or NAME=COLUMN.
        clip: A cap on the weights. The intervals widen by what it removes.
        report: An HTML file to write, with the decision, the evidence and its limits.
        scheduler: The address of a Dask scheduler, whose workers are to read the log.
    """
    options = passed_on(locals(), "policy", "target", "report", "scheduler")
    from offpolicy.cli.policies import typed_columns, typed_policies
    from offpolicy.parallel import connected

    if report is not None:
        from offpolicy.report.page import require_report_path

        require_report_path(report, [logs, columns.behavior])
    scanned = columns.scan(logs)
    policies = typed_policies(scanned, policy, target)
    with connected(scheduler) as executor:
        options |= {
            "q_hat": typed_columns("--q-hat", q_hat),
            "v_hat": typed_columns("--v-hat", v_hat),
        }
        result = op.evaluate(scanned, policies, executor=executor, **options)
        if report is not None:
            inputs = {"Cluster": cluster, "Q-hat": q_hat, "V-hat": v_hat, "Clip": clip}
            op.write_report(
                result, report, logs=scanned, policies=policies, inputs=inputs, executor=executor
            )
    emit(result, format)
